//! Finds other projects' test data, which the repository does not hold.

use std::io::Write;
use std::path::{Path, PathBuf};

/// A folder of `$ROLLCALL_CAPTURES`. Without that variable, this says that the test is skipped.
pub fn captures(folder: &str) -> Option<PathBuf> {
    let Some(captures) = std::env::var_os("ROLLCALL_CAPTURES") else {
        // The test runner would hide what `eprintln!` prints.
        writeln!(
            std::io::stderr(),
            "SKIPPED: a test on the captures of {folder}, since ROLLCALL_CAPTURES is not set"
        )
        .unwrap();
        return None;
    };
    Some(Path::new(&captures).join(folder))
}
