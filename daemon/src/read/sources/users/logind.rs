//! The logins that systemd-logind records, in a file of `KEY=value` lines for each session.

use rollcall_schemas::model::Session;

use super::login::{Location, Login};
use crate::read::files::Files;

/// The directory of the records.
pub(crate) const LOGIND: &str = "run/systemd/sessions";

/// The logins, or `None` on a system without logind.
pub(super) fn read_logins(files: &mut Files) -> Option<Vec<Login>> {
    // Beside each record lies a FIFO named `ID.ref`, and opening that would block.
    let session_ids = files.list(LOGIND, |name| !name.contains('.')).ok()?;
    let mut logins = Vec::new();
    for id in session_ids {
        if let Some(login) = files.text(&format!("{LOGIND}/{id}")).and_then(parse_login) {
            logins.push(login);
        }
    }
    Some(logins)
}

/// The login in a record. A session that is closing has none, nor has one that belongs to no
/// person, such as a login screen's.
fn parse_login(record: &str) -> Option<Login> {
    let is_person = matches!(field(record, "CLASS"), Some("user" | "user-early"));
    if !is_person || field(record, "STATE") == Some("closing") {
        return None;
    }

    let location = if field(record, "SEAT").is_none() {
        Location::Elsewhere
    } else if matches!(field(record, "TYPE"), Some("x11" | "wayland" | "mir")) {
        Location::Desktop
    } else {
        Location::TextConsole
    };
    let line = field(record, "TTY").or_else(|| field(record, "DISPLAY"));
    let login_unix_us = field(record, "REALTIME").and_then(|time| time.parse::<u64>().ok());

    let session = Session::with(|session| {
        session.user = field(record, "USER").map(str::to_owned);
        session.line = line.map(str::to_owned);
        session.from = field(record, "REMOTE_HOST").map(str::to_owned);
        session.login_unix_s = login_unix_us.map(|time_us| time_us / 1_000_000);
    });
    Some(Login { session, location })
}

fn field<'a>(record: &'a str, key: &str) -> Option<&'a str> {
    record
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
}
