//! Where a user's spool lies, and what the things in it are called.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rollcall_support::os::state_home;

use super::error::{AtPath, SpoolError};

/// How long the record of a job that has ended, and a snapshot that nobody uses, are kept.
pub(crate) const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

/// One user's spool on this machine.
#[derive(Debug, Clone)]
pub struct Spool {
    pub(crate) root: PathBuf,
}

/// A folder of the spool. It has a directory for each of its things.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shelf {
    /// The records and logs of detached jobs.
    Jobs,
    /// The trees in which jobs run.
    Snapshots,
    /// The trees that this machine sends to nodes.
    Frozen,
}

impl Spool {
    /// The spool in the user's home.
    pub fn usual() -> Result<Self, SpoolError> {
        let home = state_home().ok_or(SpoolError::NoHome)?;
        let root = home.join("rollcall/spool");
        Ok(Self::at(std::path::absolute(&root).at(&root)?))
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The directory of one thing on a shelf, whether or not it exists.
    pub(crate) fn path_of(&self, shelf: Shelf, name: &str) -> Result<PathBuf, SpoolError> {
        if !is_plain_name(name) {
            return Err(SpoolError::Garbled("a name that is no job's"));
        }
        Ok(self.shelf_path(shelf).join(name))
    }

    /// Makes the directory of a new thing. No other user can look into the spool.
    pub(crate) fn create(&self, shelf: Shelf, name: &str) -> Result<PathBuf, SpoolError> {
        let path = self.path_of(shelf, name)?;
        fs::create_dir_all(&self.root).at(&self.root)?;
        fs::set_permissions(&self.root, Permissions::from_mode(0o700)).at(&self.root)?;

        let shelf = self.shelf_path(shelf);
        fs::create_dir_all(&shelf).at(&shelf)?;
        DirBuilder::new().mode(0o700).create(&path).at(&path)?;
        Ok(path)
    }

    /// The directories of all things on a shelf.
    pub(crate) fn all_on(&self, shelf: Shelf) -> Result<Vec<PathBuf>, SpoolError> {
        let shelf = self.shelf_path(shelf);
        let entries = match fs::read_dir(&shelf) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.at(&shelf)?,
        };
        entries.map(|entry| Ok(entry.at(&shelf)?.path())).collect()
    }

    fn shelf_path(&self, shelf: Shelf) -> PathBuf {
        self.root.join(match shelf {
            Shelf::Jobs => "jobs",
            Shelf::Snapshots => "snapshots",
            Shelf::Frozen => "frozen",
        })
    }
}

/// An id that no other job of the user has. It has the form of a claim's.
pub fn new_job_id() -> String {
    format!("{:010x}", fastrand::u64(..1 << 40))
}

/// Whether `name` is safe as one part of a path, and in a command.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 64
        && name.chars().all(is_plain)
}

/// The time since the file was last changed. It is zero if that is unknown.
pub(crate) fn age_of(path: &Path) -> Duration {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_default())
}

/// The milliseconds since 1970.
pub(crate) fn now_ms() -> u64 {
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    time.unwrap_or_default().as_millis() as u64
}

pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
