//! Who is logged in, and how long the person at the machine's own keyboard has been away.

mod login;
mod logind;
mod utmp;

use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::Users;

use self::login::{Location, Login};
pub(crate) use self::logind::LOGIND;
pub(crate) use self::utmp::{HOST, USER, UTMP, record_bytes};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// The directory that has an entry such as `card0-DP-1` for each connector of a screen.
const DRM: &str = "sys/class/drm";

#[derive(Default)]
pub(crate) struct Reader {
    /// When the screens of a desktop session were first seen to be off, if they still are.
    screens_off_since: Option<Instant>,
}

impl Source for Reader {
    type Value = Users;
    const NAME: &'static str = "users";
    const NEEDED_BY: Needs = &[(&[Section::Users], max_age::SAMPLE)];

    /// `status` needs the logins only if a person at the console closes the node.
    fn also_needed(request: &ReadRequest) -> Option<Duration> {
        let minds_console = request.settings.console_idle.is_some();
        let is_needed = minds_console && request.sections.contains(Section::Status);
        is_needed.then_some(max_age::SECOND)
    }

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        users: &mut Users,
    ) -> Result<(), ReadError> {
        let mut logins = read_logins(files)?;
        for Login { session, .. } in &mut logins {
            let line = session.line.as_deref();
            session.idle_s = line.and_then(|line| terminal_idle_s(files, line));
        }

        let has_desktop = logins
            .iter()
            .any(|login| login.location == Location::Desktop);
        if has_desktop && screens_are_off(files) {
            self.screens_off_since.get_or_insert_with(Instant::now);
        } else {
            self.screens_off_since = None;
        }

        // `None` is the least `Option`, so one login that may be active makes the time unknown.
        let at_console = logins
            .iter()
            .filter(|login| login.location != Location::Elsewhere);
        users.at_console = Some(at_console.clone().next().is_some());
        users.console_idle_s = at_console.map(|login| self.idle_s(login)).min().flatten();
        users.sessions = logins.into_iter().map(|login| login.session).collect();
        Ok(())
    }
}

impl Reader {
    /// How long a person has been away. A desktop does not read its keys through a terminal, so the
    /// only sign of absence there is that the screens are off.
    fn idle_s(&self, login: &Login) -> Option<u64> {
        match login.location {
            Location::Desktop => Some(self.screens_off_since?.elapsed().as_secs()),
            Location::TextConsole | Location::Elsewhere => login.session.idle_s,
        }
    }
}

/// The logins that logind knows, or else those in utmp. Newer systems have dropped utmp, and others
/// have no logind, or let logins bypass it.
fn read_logins(files: &mut Files) -> Result<Vec<Login>, ReadError> {
    match logind::read_logins(files) {
        Some(logins) if !logins.is_empty() => Ok(logins),
        Some(_) => Ok(utmp::read_logins(files).unwrap_or_default()),
        None => utmp::read_logins(files),
    }
}

/// The time since a key was last read from a terminal such as `pts/0`.
fn terminal_idle_s(files: &Files, line: &str) -> Option<u64> {
    // A record must not lead out of /dev.
    if line.contains("..") {
        return None;
    }
    let device = files.metadata(&format!("dev/{line}")).ok()?;
    let last_read_at = device.accessed().ok()?;
    Some(last_read_at.elapsed().unwrap_or_default().as_secs())
}

/// Whether there are screens, and all of them are powered down.
fn screens_are_off(files: &mut Files) -> bool {
    let connectors = files.list(DRM, |name| name.contains('-'));
    let mut any_on = false;
    let mut any_off = false;
    for connector in connectors.unwrap_or_default() {
        if files.text(&format!("{DRM}/{connector}/status")) != Some("connected") {
            continue;
        }
        match files.text(&format!("{DRM}/{connector}/dpms")) {
            Some("On") | None => any_on = true,
            Some(_) => any_off = true,
        }
    }
    any_off && !any_on
}

#[cfg(test)]
pub(crate) mod tests {
    use std::fs::{File, FileTimes};
    use std::ops::Range;
    use std::time::SystemTime;

    use super::utmp::{LINE, NARROW_LOGIN_TIME, NARROW_RECORD_BYTES, TYPE};
    use super::*;
    use crate::fixture::Tree;

    // The types of utmp's records.
    const LOGIN_PROCESS: i16 = 6;
    const USER_PROCESS: i16 = 7;
    const DEAD_PROCESS: i16 = 8;

    /// A record of utmp, for a login at the time 1000.
    pub(crate) fn record(kind: i16, user: &str, line: &str, host: &str) -> Vec<u8> {
        let mut record = vec![0; NARROW_RECORD_BYTES];
        set_field(&mut record, TYPE, &kind.to_ne_bytes());
        set_field(&mut record, LINE, line.as_bytes());
        set_field(&mut record, USER, user.as_bytes());
        set_field(&mut record, HOST, host.as_bytes());
        set_field(&mut record, NARROW_LOGIN_TIME, &1000_u32.to_ne_bytes());
        record
    }

    fn set_field(record: &mut [u8], field: Range<usize>, bytes: &[u8]) {
        record[field][..bytes.len()].copy_from_slice(bytes);
    }

    /// Adds a terminal whose last key was pressed this long ago.
    fn add_terminal(tree: &Tree, path: &str, idle_s: u64) {
        tree.write(path, "");
        let last_key_at = SystemTime::now() - Duration::from_secs(idle_s);
        let times = FileTimes::new().set_accessed(last_key_at);
        let terminal = File::open(tree.root().join(path)).unwrap();
        terminal.set_times(times).unwrap();
    }

    #[test]
    fn the_console_is_as_idle_as_its_own_terminals() {
        let tree = Tree::new(&[]);
        let mut records = vec![
            record(USER_PROCESS, "bo", "pts/0", "192.0.2.1"),
            record(DEAD_PROCESS, "gone", "tty2", ""),
            record(LOGIN_PROCESS, "LOGIN", "tty3", ""),
        ];
        tree.write("var/run/utmp", records.concat());
        add_terminal(&tree, "dev/pts/0", 0);

        let users = tree.read::<Reader>().unwrap();
        assert_eq!(users.at_console, Some(false));
        assert_eq!(users.console_idle_s, None);
        assert_eq!(users.sessions.len(), 1);
        assert_eq!(users.sessions[0].from.as_deref(), Some("192.0.2.1"));
        assert_eq!(users.sessions[0].login_unix_s, Some(1000));

        records.push(record(USER_PROCESS, "ana", "tty1", ""));
        tree.write("var/run/utmp", records.concat());
        add_terminal(&tree, "dev/tty1", 7200);

        let idle_hours = tree.read::<Reader>().unwrap().console_idle_s.unwrap() / 3600;
        assert_eq!(idle_hours, 2);
    }

    #[test]
    fn a_desktop_is_idle_only_while_its_screens_are_off() {
        let desktop = "USER=ana\nCLASS=user\nTYPE=wayland\nSEAT=seat0\nTTY=tty2\n";
        let login_screen = "USER=gdm\nCLASS=greeter\nSEAT=seat0\n";
        let tree = Tree::new(&[
            ("run/systemd/sessions/2", desktop),
            ("run/systemd/sessions/c1", login_screen),
            ("sys/class/drm/card0-DP-1/status", "connected\n"),
            ("sys/class/drm/card0-DP-1/dpms", "On\n"),
        ]);
        add_terminal(&tree, "dev/tty2", 7200);

        let users = tree.read::<Reader>().unwrap();
        assert_eq!(users.at_console, Some(true));
        assert_eq!(users.console_idle_s, None);
        assert_eq!(users.sessions.len(), 1);

        tree.write("sys/class/drm/card0-DP-1/dpms", "Off\n");
        let users = tree.read::<Reader>().unwrap();
        assert!(users.console_idle_s.unwrap() < 60);

        let mut reader = Reader {
            screens_off_since: Instant::now().checked_sub(Duration::from_secs(5)),
        };
        let users = tree.read_with(&mut reader, tree.settings()).unwrap();
        assert!(users.console_idle_s >= Some(5));
    }

    #[test]
    fn with_no_records_nobody_is_known_to_be_absent() {
        assert!(Tree::new(&[]).read::<Reader>().unwrap_err().is_absent());
    }
}
