//! A snapshot's directory, and the lock that tells whether it is in use.
//!
//! | Entry | Content |
//! |---|---|
//! | `lock` | Whoever uses the snapshot has a shared lock on this. To take from it needs the only lock |
//! | `about` | What it is for |
//! | `manifest` | What was copied. It is written last, so a snapshot without one has never had a job |
//! | `released` | It exists once no process of the job is left |
//! | `fetched` | The results that someone has fetched |
//! | `tree/`, `slot-*/`, `task-*/` | Its *areas*: the copy, a sweep's further copies, and each task's results |

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::about::{About, Readiness};
use crate::base::{AtPath, KEPT_FOR, Shelf, Spool, SpoolError, age_of, hostname, now_ms, stored};
use crate::tree::{Manifest, remove_tree};

pub(super) const TREE: &str = "tree";
pub(crate) const SLOT_PREFIX: &str = "slot-";
pub(crate) const TASK_PREFIX: &str = "task-";

/// The content of the file `about`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) about: About,
    /// Several machines may share the home that the snapshot is in.
    pub(super) hostname: String,
    pub(super) created_ms: u64,
}

#[derive(Debug)]
pub struct Snapshot {
    pub(super) path: PathBuf,
    pub(super) label: Label,
    lock: File,
}

impl Snapshot {
    /// Makes an empty snapshot, which is in use until this is dropped.
    pub(super) fn create(
        spool: &Spool,
        shelf: Shelf,
        name: &str,
        about: About,
    ) -> Result<Self, SpoolError> {
        let path = spool.create(shelf, name)?;
        let label = Label {
            about,
            hostname: hostname(),
            created_ms: now_ms(),
        };
        let lock_path = path.join("lock");
        let lock_and_label = || {
            let lock = File::create_new(&lock_path).at(&lock_path)?;
            lock.lock_shared().at(&lock_path)?;
            stored::write(&path.join("about"), &label)?;
            Ok(lock)
        };
        match lock_and_label() {
            Ok(lock) => Ok(Self { path, label, lock }),
            Err(error) => {
                let _ = fs::remove_dir_all(&path);
                Err(error)
            }
        }
    }

    /// Opens the snapshot at `path`, without holding it.
    pub(super) fn open(path: &Path) -> Result<Self, SpoolError> {
        let label = stored::read(&path.join("about"))?;
        let label = label.ok_or(io::ErrorKind::NotFound.into()).at(path)?;
        let lock_path = path.join("lock");
        // Over NFS, the two kinds of lock need the two kinds of access.
        let lock = File::options().read(true).write(true).open(&lock_path);
        Ok(Self {
            path: path.into(),
            label,
            lock: lock.at(&lock_path)?,
        })
    }

    /// Opens the snapshot at `path`, which is in use until this is dropped.
    pub fn hold(path: &Path) -> Result<Self, SpoolError> {
        let snapshot = Self::open(path)?;
        snapshot.lock.lock_shared().at(path)?;
        Ok(snapshot)
    }

    /// Takes the only lock, unless the snapshot is in use. Where that is unknown, it counts as so.
    pub(super) fn try_to_own(&self) -> bool {
        self.lock.try_lock().is_ok()
    }

    pub(super) fn is_in_use(&self) -> bool {
        match self.lock.try_lock() {
            Ok(()) => self.lock.unlock().is_err(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_)) => true,
        }
    }

    /// Says that no process of the job is left, so that later jobs may take the copied files.
    pub fn release(&self) {
        // If this fails, the files are only kept for longer.
        let _ = File::create(self.path.join("released"));
    }

    /// Whether the job is known to be over. The lock alone does not tell, since ranks outlive
    /// their caller's link for a while.
    pub(super) fn is_released(&self) -> bool {
        self.path.join("released").exists() || self.is_old()
    }

    /// Whether the snapshot has not been built, released or fetched from for long.
    pub(super) fn is_old(&self) -> bool {
        age_of(&self.path) > KEPT_FOR
    }

    pub(crate) fn about(&self) -> &About {
        &self.label.about
    }

    pub(super) fn tree(&self) -> PathBuf {
        self.path.join(TREE)
    }

    pub(crate) fn readiness(&self) -> Readiness {
        Readiness {
            snapshot: self.path.clone().into(),
            tree: self.tree().into(),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        !matches!(self.path.join("manifest").try_exists(), Ok(false))
    }

    /// What was copied. If that cannot be read it is empty, so that every file counts as a result.
    pub(super) fn manifest(&self) -> Manifest {
        let manifest = stored::read(&self.path.join("manifest"));
        manifest.ok().flatten().unwrap_or_default()
    }

    pub(super) fn complete(&self, manifest: &Manifest) -> Result<(), SpoolError> {
        stored::write(&self.path.join("manifest"), manifest)
    }

    /// The names of the areas.
    pub(super) fn areas(&self) -> Result<Vec<String>, SpoolError> {
        let mut areas = Vec::new();
        for entry in fs::read_dir(&self.path).at(&self.path)? {
            let name = entry.at(&self.path)?.file_name();
            let name = name.to_string_lossy();
            if name == TREE || name.starts_with(SLOT_PREFIX) || name.starts_with(TASK_PREFIX) {
                areas.push(name.into_owned());
            }
        }
        areas.sort();
        Ok(areas)
    }

    /// Removes the snapshot with all that is in it.
    pub(super) fn remove(&self) -> Result<(), SpoolError> {
        // Without its manifest, what a failure leaves of the snapshot is removed later.
        let _ = fs::remove_file(self.path.join("manifest"));
        remove_tree(&self.path)
    }
}
