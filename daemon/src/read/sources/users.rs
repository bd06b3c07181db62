//! Who is logged in, from utmp or, on systems that have dropped it, from systemd-logind's records.

use std::ops::Range;
use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::{Session, Users};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::text;
use crate::read::source::{Needs, ReadRequest, Source};

pub(crate) const UTMP: [&str; 2] = ["run/utmp", "var/run/utmp"];
pub(crate) const LOGIND: &str = "run/systemd/sessions";

const USER_PROCESS: i16 = 7;
const LINE: Range<usize> = 8..40;
pub(crate) const USER: Range<usize> = 44..76;
pub(crate) const HOST: Range<usize> = 76..332;

/// glibc's record has 400 bytes on the 64-bit architectures that never shared the file with 32-bit programs.
pub(crate) fn record_bytes(file_bytes: usize) -> usize {
    let native = if cfg!(any(
        target_arch = "aarch64",
        target_arch = "s390x",
        target_arch = "loongarch64"
    )) {
        400
    } else {
        384
    };
    [native, 384, 400]
        .into_iter()
        .find(|size| file_bytes.is_multiple_of(*size))
        .unwrap_or(native)
}

#[derive(Default)]
pub(crate) struct Reader {
    /// When the screens were first seen to be off.
    dark_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Elsewhere,
    TextConsole,
    Desktop,
}

impl Source for Reader {
    type Value = Users;
    const NAME: &'static str = "users";
    const NEEDED_BY: Needs = &[(&[Section::Users], max_age::SAMPLE)];

    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        (request.settings.console_idle.is_some() && request.sections.contains(Section::Status))
            .then_some(max_age::SECOND)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        users: &mut Users,
    ) -> Result<(), ReadError> {
        let mut logins = from_logind(files);
        if logins.as_ref().is_none_or(Vec::is_empty) {
            let recorded = from_utmp(files, UTMP[0])
                .or_else(|error| from_utmp(files, UTMP[1]).map_err(|_| error));
            logins = Some(recorded.or_else(|error| logins.ok_or(error))?);
        }
        let mut logins = logins.unwrap_or_default();
        for (session, _) in &mut logins {
            let device = session
                .line
                .as_ref()
                .filter(|line| !line.contains(".."))
                .map(|line| format!("dev/{line}"));
            session.idle_s = device
                .and_then(|device| files.metadata(&device).ok()?.accessed().ok())
                .map(|at| at.elapsed().map_or(0, |idle| idle.as_secs()));
        }
        let at_console = || {
            logins
                .iter()
                .filter(|(_, place)| *place != Place::Elsewhere)
        };
        // A desktop reads its keys past the terminal. All that tells of its user's absence is a dark screen.
        let is_dark =
            at_console().any(|(_, place)| *place == Place::Desktop) && screens_are_off(files);
        self.dark_since = is_dark.then(|| self.dark_since.unwrap_or_else(Instant::now));
        let idle = |(session, place): &(Session, Place)| match place {
            Place::Desktop => self.dark_since.map(|since| since.elapsed().as_secs()),
            _ => session.idle_s,
        };
        users.at_console = Some(at_console().next().is_some());
        users.console_idle_s = at_console().map(idle).min().flatten();
        users.sessions = logins.into_iter().map(|(session, _)| session).collect();
        Ok(())
    }
}

fn is_virtual_terminal(line: &str) -> bool {
    line == "console"
        || line
            .strip_prefix("tty")
            .is_some_and(|number| number.parse::<u8>().is_ok())
}

fn from_utmp(files: &mut Files, path: &str) -> Result<Vec<(Session, Place)>, ReadError> {
    let (is_live, content) = (files.is_live(), files.read(path)?);
    let login = |record: &[u8]| {
        let field = |range: Range<usize>| {
            record[range]
                .split(|byte| *byte == 0)
                .next()
                .filter(|field| !field.is_empty())
                .map(text)
        };
        let pid = Pid::from_raw(i32::from_ne_bytes(*record[4..].first_chunk()?).max(0));
        // A crash leaves records behind.
        let has_ended =
            || is_live && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
        if i16::from_ne_bytes(*record.first_chunk()?) != USER_PROCESS || has_ended() {
            return None;
        }
        let (line, from) = (field(LINE), field(HOST));
        let place = match (
            line.as_deref().unwrap_or_default(),
            from.as_deref().unwrap_or_default(),
        ) {
            (line, _) if line.starts_with([':']) || line.starts_with("seat") => Place::Desktop,
            (line, from)
                if is_virtual_terminal(line) && (from.starts_with(':') || from == line) =>
            {
                Place::Desktop
            }
            (line, _) if is_virtual_terminal(line) => Place::TextConsole,
            _ => Place::Elsewhere,
        };
        let seconds = match record.len() {
            384 => u32::from_ne_bytes(*record[340..].first_chunk()?).into(),
            _ => u64::from_ne_bytes(*record[344..].first_chunk()?),
        };
        Some((
            Session::with(|s| {
                (s.user, s.line, s.from, s.login_unix_s) =
                    (field(USER), line, from, Some(seconds).filter(|at| *at > 0))
            }),
            place,
        ))
    };
    Ok(content
        .chunks_exact(record_bytes(content.len()))
        .filter_map(login)
        .collect())
}

/// `None` without logind.
fn from_logind(files: &mut Files) -> Option<Vec<(Session, Place)>> {
    // Beside each record lies a FIFO, `ID.ref`.
    let names = files.list(LOGIND, |name| !name.contains('.')).ok()?;
    let login = |name: &String| {
        let record = files.text(&format!("{LOGIND}/{name}"))?;
        let field = |key: &str| {
            record
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
        };
        if !matches!(field("CLASS")?, "user" | "user-early") || field("STATE") == Some("closing") {
            return None;
        }
        let place = match (field("SEAT"), field("TYPE")) {
            (None, _) => Place::Elsewhere,
            (Some(_), Some("x11" | "wayland" | "mir")) => Place::Desktop,
            (Some(_), _) => Place::TextConsole,
        };
        let session = Session::with(|session| {
            [session.user, session.line, session.from] = [
                field("USER"),
                field("TTY").or(field("DISPLAY")),
                field("REMOTE_HOST"),
            ]
            .map(|text| text.map(str::to_owned));
            session.login_unix_s = field("REALTIME")
                .and_then(|us| us.parse::<u64>().ok())
                .map(|us| us / 1_000_000);
        });
        Some((session, place))
    };
    Some(names.iter().filter_map(login).collect())
}

/// Whether there are screens, and all of them are powered down.
fn screens_are_off(files: &mut Files) -> bool {
    let connectors = files
        .list("sys/class/drm", |name| name.contains('-'))
        .unwrap_or_default();
    let is_off = |connector: &String| {
        files
            .text(&format!("sys/class/drm/{connector}/status"))
            .filter(|status| *status == "connected")?;
        Some(
            files
                .text(&format!("sys/class/drm/{connector}/dpms"))
                .is_some_and(|power| power != "On"),
        )
    };
    connectors
        .iter()
        .filter_map(is_off)
        .reduce(|a, b| a && b)
        .unwrap_or(false)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::fs::{File, FileTimes};
    use std::time::SystemTime;

    use super::*;
    use crate::fixture::Tree;

    pub(crate) fn record(kind: i16, user: &str, line: &str, host: &str) -> Vec<u8> {
        let mut record = vec![0; 384];
        let fields = [
            (0, &kind.to_ne_bytes()[..]),
            (LINE.start, line.as_bytes()),
            (USER.start, user.as_bytes()),
            (HOST.start, host.as_bytes()),
            (340, &1000_u32.to_ne_bytes()),
        ];
        fields
            .into_iter()
            .for_each(|(start, bytes)| record[start..start + bytes.len()].copy_from_slice(bytes));
        record
    }

    fn last_key(tree: &Tree, terminal: &str, seconds_ago: u64) {
        tree.write(terminal, "");
        let times =
            FileTimes::new().set_accessed(SystemTime::now() - Duration::from_secs(seconds_ago));
        File::open(tree.root().join(terminal))
            .unwrap()
            .set_times(times)
            .unwrap();
    }

    #[test]
    fn the_console_is_as_idle_as_its_own_terminals() {
        let tree = Tree::new(&[]);
        let remote = [
            record(7, "bo", "pts/0", "192.0.2.1"),
            record(8, "gone", "tty2", ""),
            record(6, "LOGIN", "tty3", ""),
        ]
        .concat();
        tree.write(UTMP[1], &remote);
        last_key(&tree, "dev/pts/0", 0);
        let users = tree.read::<Reader>().unwrap();
        assert_eq!(
            (users.at_console, users.console_idle_s, users.sessions.len()),
            (Some(false), None, 1)
        );
        assert_eq!(
            (
                users.sessions[0].from.as_deref(),
                users.sessions[0].login_unix_s
            ),
            (Some("192.0.2.1"), Some(1000))
        );

        tree.write(UTMP[1], [remote, record(7, "ana", "tty1", "")].concat());
        last_key(&tree, "dev/tty1", 7200);
        assert_eq!(
            tree.read::<Reader>().unwrap().console_idle_s.unwrap() / 3600,
            2
        );
    }

    #[test]
    fn a_desktop_is_idle_only_while_its_screens_are_off() {
        let tree = Tree::new(&[
            (
                "run/systemd/sessions/2",
                "USER=ana\nCLASS=user\nTYPE=wayland\nSEAT=seat0\nTTY=tty2\n",
            ),
            (
                "run/systemd/sessions/c1",
                "USER=gdm\nCLASS=greeter\nSEAT=seat0\n",
            ),
            ("sys/class/drm/card0-DP-1/status", "connected\n"),
            ("sys/class/drm/card0-DP-1/dpms", "On\n"),
        ]);
        last_key(&tree, "dev/tty2", 7200);
        let users = tree.read::<Reader>().unwrap();
        assert_eq!(
            (users.at_console, users.console_idle_s, users.sessions.len()),
            (Some(true), None, 1)
        );
        tree.write("sys/class/drm/card0-DP-1/dpms", "Off\n");
        assert_eq!(
            tree.read::<Reader>().unwrap().console_idle_s.unwrap() / 60,
            0
        );
        let mut reader = Reader {
            dark_since: Instant::now().checked_sub(Duration::from_secs(5)),
        };
        assert!(
            tree.read_with(&mut reader, tree.settings())
                .unwrap()
                .console_idle_s
                >= Some(5)
        );
    }

    #[test]
    fn with_no_records_nobody_is_known_to_be_absent() {
        assert!(Tree::new(&[]).read::<Reader>().unwrap_err().is_absent());
    }
}
