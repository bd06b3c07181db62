//! A shell that stops the ranks if the supervisor is killed, as by `pkill -9 rollcall` or for lack of memory.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::ladder::StopPlan;
use crate::signals::Signal;

/// It reads the groups until its input ends. Its arguments are the first signal, the seconds until the kill, and the
/// variable by which it finds the groups that ranks have made.
/// It takes over the ranks' pipes, or one that prints while it checkpoints would die of SIGPIPE.
const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r change ids; do
    if [ "$change" = + ]; then groups="$groups $ids"; else groups=$ids; fi
done
for group in $groups; do for output in "/proc/$group/fd/1" "/proc/$group/fd/2"; do
    if [ -p "$output" ]; then { cat <&3 & } 3<"$output"; fi
done; done
mark=$3
tell() {
    signal=$1
    for file in $(grep -lF "$mark" /proc/[0-9]*/environ); do
        stat=$(cat "${file%environ}stat") && set -- ${stat##*) } && case " $groups " in *" $3 "*) ;; *) groups="$groups $3" ;; esac
    done
    for group in $groups; do kill "-$signal" "-$group" && found=1; done
}
left=$2; tell "$1"; tell CONT
while [ "$found" ] && [ "$left" -gt 0 ]; do sleep 1; left=$((left - 1)); found=; tell 0; done
[ -z "$found" ] || tell KILL"#;

pub(super) struct Guard(Child, String);

impl Guard {
    pub(super) fn start(stop: StopPlan) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        let (signal, seconds) = (
            stop.checkpoint.unwrap_or(Signal::TERM).0,
            stop.length().as_secs(),
        );
        let mark = format!("{:032x}", fastrand::u128(..));
        command
            .args([
                "-c",
                SCRIPT,
                "guard",
                &signal.to_string(),
                &seconds.to_string(),
                &mark,
            ])
            .env_clear()
            .current_dir("/");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(|shell| Self(shell, mark))
    }

    /// The variable that each rank must get.
    pub(super) fn mark(&self) -> (&'static str, &str) {
        ("ROLLCALL_GUARD", &self.1)
    }

    pub(super) fn id(&self) -> i32 {
        self.0.id() as i32
    }

    fn tell(&mut self, line: &str) {
        self.0
            .stdin
            .iter_mut()
            .for_each(|input| _ = input.write_all(line.as_bytes()));
    }

    pub(super) fn add(&mut self, group: i32) {
        self.tell(&format!("+ {group}\n"));
    }

    /// The id of a group that has ended may be given to another.
    pub(super) fn keep_only(&mut self, groups: &[i32]) {
        self.tell(&format!(
            "={}\n",
            groups
                .iter()
                .map(|group| format!(" {group}"))
                .collect::<String>()
        ));
    }

    pub(super) fn dismiss(mut self) {
        self.keep_only(&[]);
        let _ = self.0.wait();
    }
}
