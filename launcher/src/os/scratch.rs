//! A temporary directory that does not outlast a kill.

use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::guard::{Guard, GuardPlan};

/// A temporary directory, which is removed when this is dropped. If this process is killed instead,
/// it is removed once no process has its path in a variable.
#[derive(Debug)]
pub struct ScratchDirectory {
    directory: TempDir,
    guard: Option<Guard>,
}

impl ScratchDirectory {
    /// Makes an empty directory.
    pub fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            // Open MPI 5 takes no rankfile whose path has a hyphen.
            .prefix("rollcall_")
            .rand_bytes(12)
            .tempdir()?;
        let name = directory.path().file_name().unwrap_or_default();
        let guard = Guard::start(&GuardPlan {
            mark: &name.to_string_lossy(),
            scratch: Some(directory.path()),
            ..GuardPlan::default()
        })?;
        let guard = Some(guard);
        Ok(Self { directory, guard })
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        if let Some(guard) = self.guard.take() {
            guard.dismiss();
        }
    }
}
