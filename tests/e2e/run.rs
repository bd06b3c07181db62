//! `rollcall run` on this machine: what ranks get, their input and output, and how they end.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rollcall_testbed::{Finished, finish, finish_with_input};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{json, rollcall_command};

/// A directory to run jobs in, with claims of its own.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn prepare(&self, mut command: Command) -> Command {
        command
            .env("ROLLCALL_STATE_DIR", self.0.path().join("claims"))
            .env("PATH", "/usr/bin:/bin");
        command.env("ROLLCALL_SSH", "/no/ssh").current_dir(&self.0);
        command
    }

    pub fn command(&self, verb: &str, flags: &str) -> Command {
        let mut command = self.prepare(rollcall_command());
        command
            .args([verb, "--oversubscribe", "--report", "report"])
            .args(flags.split_whitespace())
            .arg("--");
        command
    }

    pub fn job(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("run", flags);
        command.args(["sh", "-c", script]);
        command
    }

    /// `run` in the script stands for `rollcall run`.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        let run = format!(
            "run() {{ '{}' run --oversubscribe \"$@\"; }}",
            env!("CARGO_BIN_EXE_rollcall")
        );
        command.env_clear().args([
            "--norc",
            "-o",
            "pipefail",
            "-c",
            &format!("{run}; {script}"),
        ]);
        self.prepare(command)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    pub fn report(&self) -> Value {
        json(&self.read("report"))
    }

    pub fn outcomes(&self) -> Vec<String> {
        let ranks = self.report()["ranks"].as_array().unwrap().clone();
        ranks
            .iter()
            .map(|rank| format!("{} {}", rank["outcome"].as_str().unwrap(), rank["code"]))
            .collect()
    }
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn arguments_arrive_byte_for_byte_and_a_lone_ranks_output_is_untouched() {
    let words = [
        &b""[..],
        b"a b",
        b"$(x) '\"\\ *\n",
        b"\xff\xfe",
        b"--report",
    ]
    .map(OsStr::from_bytes);
    let desk = Desk::new();
    let output = desk
        .command("run", "")
        .args(["printf", "%s|"])
        .args(words)
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"|a b|$(x) '\"\\ *\n|\xff\xfe|--report|");
    assert_eq!(
        (output.stderr.len(), desk.outcomes()),
        (0, vec!["exited 0".into()])
    );
}

#[test]
fn each_rank_knows_its_place_and_the_claim_lasts_as_long_as_the_job() {
    let desk = Desk::new();
    let script = "echo $ROLLCALL_RANK/$ROLLCALL_SIZE $RANK/$WORLD_SIZE $ROLLCALL_LOCAL_RANK $LOCAL_RANK $ROLLCALL_SHARE \
                  $ROLLCALL_ATTEMPT $MASTER_ADDR $A $(ls claims | grep -c claim-); test $MASTER_PORT -gt 1023";
    let output = finish(&mut desk.job("-n 2 --tag-output -e A=b=c", script)).success();
    assert_eq!(
        sorted(&output),
        [
            "[0] 0/2 0/2 0 0 0.5 1 127.0.0.1 b=c 1",
            "[1] 1/2 1/2 1 1 0.5 1 127.0.0.1 b=c 1"
        ]
    );
    assert_eq!(
        fs::read_dir(desk.0.path().join("claims")).unwrap().count(),
        1
    );
}

#[test]
fn lines_stay_whole_however_they_are_written_and_read() {
    let script = "for i in $(seq 40); do head -c 30000 /dev/zero | tr '\\0' $RANK; echo $RANK; echo e$RANK >&2; done; printf end";
    let output = finish(
        Desk::new()
            .shell("run -n 4 -- sh -c \"$0\" 2>&1 | cat")
            .arg(script),
    )
    .success();
    let count = |line: &str| output.lines().filter(|own| *own == line).count();
    for rank in ["0", "1", "2", "3"] {
        assert_eq!(
            (count(&rank.repeat(30_001)), count(&format!("e{rank}"))),
            (40, 40)
        );
    }
    assert_eq!((count("end"), output.lines().count()), (4, 324));
}

#[test]
fn input_goes_to_rank_0_alone_and_a_file_is_read_again_by_a_retry() {
    let (desk, input) = (Desk::new(), vec![b'x'; 3_000_000]);
    let output = finish_with_input(&mut desk.job("-n 2 --tag-output", "wc -c"), &input).success();
    assert_eq!(sorted(&output), ["[0] 3000000", "[1] 0"]);
    let mut twice = desk.job(
        "--retry-on 75",
        "wc -c; test $ROLLCALL_ATTEMPT = 2 || exit 75",
    );
    assert_eq!(
        finish_with_input(&mut twice, &input).success(),
        "3000000\n3000000\n"
    );
    assert_eq!(
        finish(&mut desk.shell("yes | run -- head -1; true")).success(),
        "y\n"
    );
}

#[test]
fn a_reader_that_has_had_enough_ends_the_job_quietly_and_a_full_disk_does_not() {
    let Finished {
        code,
        stdout,
        stderr,
    } = finish(&mut Desk::new().shell("run -n 2 --retry-on any -- yes | head -1"));
    assert_eq!((code, &*stdout, &*stderr), (Some(141), "y\n", ""));
    let full = finish(&mut Desk::new().shell("run -- echo hello >/dev/full")).failure(1);
    assert!(
        full.contains("output could not be written: No space left"),
        "{full}"
    );
}

#[test]
fn a_job_that_ran_keeps_its_exit_code_even_one_of_ours() {
    for code in [1, 125, 127, 255] {
        let desk = Desk::new();
        let said = finish(&mut desk.job("--retries 2", &format!("exit {code}"))).failure(code);
        assert!(
            said.ends_with(&format!(": ran and exited with code {code}\n")),
            "{said}"
        );
        assert_eq!(desk.outcomes(), [format!("exited {code}")]);
        assert_eq!(
            (&desk.report()["attempts"], &desk.report()["error"]),
            (&json!(1), &Value::Null)
        );
    }
}

#[test]
fn the_first_rank_to_fail_gives_the_code_and_stops_the_rest_unless_they_may_go_on() {
    let desk = Desk::new();
    let said =
        finish(&mut desk.job("-n 3", "test $RANK != 1 || kill -SEGV $$; sleep 600")).failure(139);
    assert_eq!(
        desk.outcomes(),
        ["cancelled null", "signalled 139", "cancelled null"]
    );
    assert!(
        said.contains("killed by SIGSEGV\nrollcall: ranks 0,2 on ")
            && said.ends_with("since rank 1 failed\n"),
        "{said}"
    );
    let later = "if [ $RANK = 0 ]; then echo $$ >first; exit 3; fi
                 until [ -s first ] && ! kill -0 $(cat first); do sleep 0.05; done; exit 4";
    finish(&mut desk.job("-n 2 --keep-going", later)).failure(3);
    assert_eq!(desk.outcomes(), ["exited 3", "exited 4"]);
}

#[test]
fn what_never_started_says_why_in_one_line_and_is_not_retried() {
    let desk = Desk::new();
    let files = "echo >closed; printf '#!/no/python\\n' >script; printf '\\177ELF\\0' >alien; chmod +x script alien";
    finish(&mut desk.shell(files)).success();
    for (flags, program, code, cause) in [
        ("", "mistyped", 127, "no_program"),
        ("", "./closed", 126, "no_permission"),
        ("", "./script", 126, "bad_interpreter"),
        ("", "./alien", 126, "bad_interpreter"),
        ("--chdir nowhere", "true", 126, "no_directory"),
    ] {
        let flags = format!("-n 3 --retries 2 --retry-on any --keep-going {flags}");
        let said = finish(desk.command("run", &flags).arg(program)).failure(code);
        assert!(
            said.starts_with("rollcall: ranks 0-2 on ") && said.lines().count() == 1,
            "{said}"
        );
        assert_eq!(desk.outcomes(), vec![format!("not_launched {code}"); 3]);
        assert_eq!(desk.report()["ranks"][2]["cause"], cause);
    }
}

#[test]
fn ranks_for_which_no_descriptor_is_left_never_started() {
    let desk = Desk::new();
    let said = finish(&mut desk.shell("ulimit -n 100; run -n 90 --report report -- sleep 600"))
        .failure(126);
    assert!(
        said.contains("never started: sleep: out of resources: too many open files"),
        "{said}"
    );
    assert_eq!(desk.outcomes()[0], "cancelled null");
}

#[test]
fn a_failure_of_ours_exits_125_and_the_report_says_which() {
    let desk = Desk::new();
    for (flags, code) in [
        ("--no-such-flag", "usage"),
        ("--mem 9P", "never"),
        ("-e UNSET", "usage"),
        ("-w 127.0.0.1:1024", "not_now"),
    ] {
        finish(&mut desk.job(flags, "true")).failure(125);
        assert_eq!(
            (&desk.report()["error"]["code"], &desk.report()["ranks"]),
            (&json!(code), &json!([])),
            "{flags}"
        );
    }
    finish(&mut desk.shell("run --report no/such -- touch ran")).failure(125);
    assert!(!desk.0.path().join("ran").exists());
}

#[test]
fn a_jobs_own_failure_is_retried_as_often_as_asked() {
    let desk = Desk::new();
    let ended = finish(&mut desk.job(
        "--retry-on any --retries 1",
        "echo $ROLLCALL_ATTEMPT; exit 9",
    ));
    assert_eq!(
        (ended.code, &*ended.stdout, &desk.report()["attempts"]),
        (Some(9), "1\n2\n", &json!(2))
    );
}

#[test]
fn a_retry_reads_a_pipe_from_its_start_or_does_not_happen() {
    let job = "run --retry-on 75 -- sh -c 'wc -c; test $ROLLCALL_ATTEMPT = 2 || exit 75'";
    let with =
        |bytes: u32| finish(&mut Desk::new().shell(&format!("head -c {bytes} /dev/zero | {job}")));
    assert_eq!(with(1_000_000).success(), "1000000\n1000000\n");
    assert!(
        with(70_000_000)
            .failure(75)
            .contains("what it has read from a pipe is gone")
    );
}
