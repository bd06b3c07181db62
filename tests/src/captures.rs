//! Finds other projects' test data, which the repository does not hold.

use std::io::Write;
use std::path::{Path, PathBuf};

/// The path of a folder in `$ROLLCALL_CAPTURES`.
///
/// If that variable is not set, this prints that the test is skipped, and returns `None`.
pub fn captures(folder: &str) -> Option<PathBuf> {
    let Some(captures) = std::env::var_os("ROLLCALL_CAPTURES") else {
        let notice = format!(
            "SKIPPED: a test on the captures of {folder}, since ROLLCALL_CAPTURES is not set\n"
        );
        // The test runner would hide what `eprintln!` prints.
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    };
    Some(Path::new(&captures).join(folder))
}
