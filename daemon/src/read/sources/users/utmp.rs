//! The logins in utmp, a file of binary records that utmp(5) describes.

use std::ops::Range;

use rollcall_schemas::model::Session;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::login::{Location, Login};
use crate::read::files::{Files, ReadError};
use crate::read::parse::text;

/// The places of the file, on newer and on older systems.
pub(crate) const UTMP: [&str; 2] = ["run/utmp", "var/run/utmp"];

/// The type of a record that stands for a user who is logged in.
const USER_PROCESS: i16 = 7;

/// The size of a record with 32-bit times, which 32-bit programs can share.
pub(super) const NARROW_RECORD_BYTES: usize = 384;
/// The size of a record with 64-bit times.
const WIDE_RECORD_BYTES: usize = 400;
/// glibc has wide records on the 64-bit architectures that never shared the file with 32-bit ones.
const HAS_WIDE_RECORDS: bool = cfg!(any(
    target_arch = "aarch64",
    target_arch = "s390x",
    target_arch = "loongarch64"
));

// Where each field lies in a record.
pub(super) const TYPE: Range<usize> = 0..2;
const PID: Range<usize> = 4..8;
pub(super) const LINE: Range<usize> = 8..40;
pub(crate) const USER: Range<usize> = 44..76;
pub(crate) const HOST: Range<usize> = 76..332;
pub(super) const NARROW_LOGIN_TIME: Range<usize> = 340..344;
const WIDE_LOGIN_TIME: Range<usize> = 344..352;

/// The size of the records in a file of this size. That is this machine's own, unless only the
/// other size divides the file, as in a capture from another architecture.
pub(crate) fn record_bytes(file_bytes: usize) -> usize {
    let native = if HAS_WIDE_RECORDS {
        WIDE_RECORD_BYTES
    } else {
        NARROW_RECORD_BYTES
    };
    [native, NARROW_RECORD_BYTES, WIDE_RECORD_BYTES]
        .into_iter()
        .find(|size| file_bytes.is_multiple_of(*size))
        .unwrap_or(native)
}

/// The logins in whichever place has the file. If neither has, the error names the newer place.
pub(super) fn read_logins(files: &mut Files) -> Result<Vec<Login>, ReadError> {
    let [newer_path, older_path] = UTMP;
    match read_file(files, newer_path) {
        Ok(logins) => Ok(logins),
        Err(error) => read_file(files, older_path).or(Err(error)),
    }
}

fn read_file(files: &mut Files, path: &str) -> Result<Vec<Login>, ReadError> {
    let is_live = files.is_live();
    let content = files.read(path)?;

    let mut logins = Vec::new();
    for record in content.chunks_exact(record_bytes(content.len())) {
        if i16::from_ne_bytes(number_field(record, TYPE)) != USER_PROCESS {
            continue;
        }
        // A crash leaves records behind.
        if is_live && has_ended(i32::from_ne_bytes(number_field(record, PID))) {
            continue;
        }
        logins.push(parse_login(record));
    }
    Ok(logins)
}

/// Whether the process is known to be gone. A record need not name one.
fn has_ended(pid: i32) -> bool {
    let pid = Pid::from_raw(pid.max(0));
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

fn parse_login(record: &[u8]) -> Login {
    let login_unix_s = if record.len() == NARROW_RECORD_BYTES {
        u32::from_ne_bytes(number_field(record, NARROW_LOGIN_TIME)).into()
    } else {
        u64::from_ne_bytes(number_field(record, WIDE_LOGIN_TIME))
    };
    let session = Session::with(|session| {
        session.user = text_field(record, USER);
        session.line = text_field(record, LINE);
        session.from = text_field(record, HOST);
        session.login_unix_s = (login_unix_s > 0).then_some(login_unix_s);
    });

    let line = session.line.as_deref().unwrap_or_default();
    let host = session.from.as_deref().unwrap_or_default();
    let location = location(line, host);
    Login { session, location }
}

/// Tells a login's location from its terminal and host.
///
/// Display managers differ. Some put a display such as `:0`, or a seat, in place of the terminal.
/// Others name the virtual terminal, and put the display or the terminal again in place of the
/// host.
fn location(line: &str, host: &str) -> Location {
    if line.starts_with(':') || line.starts_with("seat") {
        Location::Desktop
    } else if !is_virtual_terminal(line) {
        Location::Elsewhere
    } else if host.starts_with(':') || host == line {
        Location::Desktop
    } else {
        Location::TextConsole
    }
}

/// Whether `line` is like `tty2`, as opposed to a serial line (`ttyS0`) or a pseudo-terminal.
fn is_virtual_terminal(line: &str) -> bool {
    match line.strip_prefix("tty") {
        Some(number) => number.parse::<u8>().is_ok(),
        None => line == "console",
    }
}

/// The bytes of a number. `field` must be as long as the number's type.
fn number_field<const N: usize>(record: &[u8], field: Range<usize>) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&record[field]);
    bytes
}

/// The text in a field, unless it is empty. It ends at the first NUL, or fills the field.
fn text_field(record: &[u8], field: Range<usize>) -> Option<String> {
    let bytes = record[field].split(|byte| *byte == 0).next()?;
    (!bytes.is_empty()).then(|| text(bytes))
}
