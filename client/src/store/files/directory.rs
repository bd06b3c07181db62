//! The files in a store's directory, one at a time. Every function here blocks.
//!
//! | File | Holds |
//! |---|---|
//! | `claim-ID.json` | A claim, which was last renewed at the file's time |
//! | `confirmed-ID.json` | The nodes that hold that claim themselves, since the file's time |
//! | `drain-ID.json` | A drain |
//!
//! A record belongs to the owner of its file. A confirmation has a file of its own so that a claim
//! is never rewritten: a file that is replaced can escape a caller who is listing the directory.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rollcall_support::file::write_atomically;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lock::{FLOCK_FILE, Turn};
use super::plain_file::{self, PlainFile, modified_s};
use crate::claims::StoreError;
use crate::claims::records::{Claim, Confirmation, Drain, VERSION};
use crate::os::user;

const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// The wait for the lock ends this long before the deadline, so that the caller learns who has it.
const TIME_TO_NAME_HOLDER: Duration = Duration::from_secs(1);

/// What a file of the store is, by its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Claim,
    Confirmation,
    Drain,
}

impl Kind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Claim => "claim-",
            Self::Confirmation => "confirmed-",
            Self::Drain => "drain-",
        }
    }

    /// The kind and the id in a file's name, if it is that of a record.
    pub(super) fn and_id_of(name: &str) -> Option<(Self, &str)> {
        let stem = name.strip_suffix(".json")?;
        [Self::Claim, Self::Confirmation, Self::Drain]
            .into_iter()
            .find_map(|kind| Some((kind, stem.strip_prefix(kind.prefix())?)))
    }
}

/// A claim with its open file. The claim may have expired.
pub(super) struct ClaimFile {
    pub(super) claim: Claim,
    pub(super) file: PlainFile,
}

impl ClaimFile {
    pub(super) fn read(path: &Path, id: &str) -> io::Result<Option<Self>> {
        let Some((mut claim, file)) = read_record::<Claim>(path)? else {
            return Ok(None);
        };
        claim.id = id.to_owned();
        claim.uid = file.metadata.uid();
        Ok(Some(Self { claim, file }))
    }

    pub(super) fn renewed_s(&self) -> f64 {
        modified_s(&self.file.metadata)
    }
}

#[derive(Serialize, Deserialize)]
struct ConfirmationRecord {
    version: u32,
    on_nodes: BTreeSet<String>,
}

/// A directory that exists, for the length of one operation.
#[derive(Clone)]
pub(super) struct Directory {
    pub(super) path: PathBuf,
    owner_uid: u32,
    /// How long the caller waits for the operation, from `start`.
    patience: Duration,
    start: Instant,
}

impl Directory {
    pub(super) fn open(path: &Path, patience: Duration) -> Result<Self, StoreError> {
        let start = Instant::now();
        let metadata = path
            .metadata()
            .map_err(|cause| StoreError::Io(path.into(), cause))?;
        Ok(Self {
            path: path.into(),
            owner_uid: metadata.uid(),
            patience,
            start,
        })
    }

    /// Whether the caller has stopped waiting.
    pub(super) fn is_overdue(&self) -> bool {
        self.start.elapsed() > self.patience
    }

    pub(super) fn path_of(&self, kind: Kind, id: &str) -> PathBuf {
        self.path.join(format!("{}{id}.json", kind.prefix()))
    }

    pub(super) fn lock(&self) -> Result<Turn, StoreError> {
        let patience = self.patience.saturating_sub(TIME_TO_NAME_HOLDER);
        Turn::take(&self.path, patience.min(LOCK_PATIENCE))
    }

    /// The time by the file system's clock, so that users' machines need not agree on the time. A
    /// caller who may not touch the lock's file gets `None`.
    pub(super) fn own_time_s(&self) -> Result<Option<f64>, StoreError> {
        let path = self.path.join(FLOCK_FILE);
        match PlainFile::open_to_write(&path) {
            Ok(lock) if lock.is_safe_to_change() => Ok(lock.touch().ok()),
            Err(cause) if is_out_of_descriptors(&cause) => Err(StoreError::Io(path, cause)),
            Ok(_) | Err(_) => Ok(None),
        }
    }

    /// The time by the file system's clock, or else by this machine's.
    pub(super) fn now_s(&self) -> Result<f64, StoreError> {
        Ok(self.own_time_s()?.unwrap_or_else(system_time_s))
    }

    pub(super) fn claim(&self, id: &str) -> Result<Option<ClaimFile>, StoreError> {
        let path = self.path_of(Kind::Claim, id);
        ClaimFile::read(&path, id).map_err(|cause| StoreError::Io(path, cause))
    }

    /// The confirmation that the owner of `claim` has left. A claim without one counts in full, so
    /// a file that cannot be read is safely ignored.
    pub(super) fn confirmation_of(&self, claim: &Claim) -> Option<Confirmation> {
        let path = self.path_of(Kind::Confirmation, &claim.id);
        let (record, file) = read_record::<ConfirmationRecord>(&path).ok()??;
        if file.metadata.uid() != claim.uid {
            return None;
        }
        Some(Confirmation {
            at_unix_s: modified_s(&file.metadata),
            on_nodes: record.on_nodes,
        })
    }

    /// Replaces the confirmation of the claim `id`. A reader who sees none, or a part of one, errs
    /// on the safe side. So this needs no lock, and does not wait for the disk.
    pub(super) fn confirm(&self, id: &str, on_nodes: BTreeSet<String>) -> Result<(), StoreError> {
        let path = self.path_of(Kind::Confirmation, id);
        self.remove(&path)?;
        let record = ConfirmationRecord {
            version: VERSION,
            on_nodes,
        };
        let write = || plain_file::create(&path, 0o644)?.write_all(&serde_json::to_vec(&record)?);
        write().map_err(|cause| StoreError::Io(path.clone(), cause))
    }

    pub(super) fn write_claim(&self, claim: &Claim) -> Result<(), StoreError> {
        write_record(self.path_of(Kind::Claim, &claim.id), claim, None)
    }

    /// Creates or replaces a drain. If root does that, the file still goes to the drain's owner.
    pub(super) fn write_drain(&self, drain: &Drain) -> Result<(), StoreError> {
        write_record(self.path_of(Kind::Drain, &drain.id), drain, Some(drain.uid))
    }

    /// Removes a claim, even one that cannot be read, and says whether there was one.
    pub(super) fn remove_claim(&self, id: &str) -> Result<bool, StoreError> {
        let existed = self.remove(&self.path_of(Kind::Claim, id))?;
        // A confirmation means nothing without its claim, and a later sweep removes it.
        self.remove_if_allowed(&self.path_of(Kind::Confirmation, id));
        Ok(existed)
    }

    /// Removes a file, and says whether there was one.
    pub(super) fn remove(&self, path: &Path) -> Result<bool, StoreError> {
        let failure = |cause| StoreError::Io(path.into(), cause);
        let Some(metadata) = if_present(path.symlink_metadata()).map_err(failure)? else {
            return Ok(false);
        };
        self.check_may_change(metadata.uid())?;
        let removed = if_present(fs::remove_file(path)).map_err(failure)?;
        Ok(removed.is_some())
    }

    /// Removes a file that nobody needs. This looks up no user, since a sweep may meet many files.
    pub(super) fn remove_if_allowed(&self, path: &Path) {
        let is_allowed = |metadata: Metadata| self.may_change(metadata.uid());
        if path.symlink_metadata().is_ok_and(is_allowed) {
            let _ = fs::remove_file(path);
        }
    }

    /// Checks that this process may change a file that belongs to the user `file_uid`.
    pub(super) fn check_may_change(&self, file_uid: u32) -> Result<(), StoreError> {
        if self.may_change(file_uid) {
            Ok(())
        } else {
            Err(StoreError::NotOwner(user::name(file_uid)))
        }
    }

    fn may_change(&self, file_uid: u32) -> bool {
        let uid = rustix::process::geteuid();
        uid.is_root() || uid.as_raw() == file_uid || uid.as_raw() == self.owner_uid
    }
}

pub(super) fn read_drain(path: &Path, id: &str) -> io::Result<Option<Drain>> {
    let Some((mut drain, file)) = read_record::<Drain>(path)? else {
        return Ok(None);
    };
    drain.id = id.to_owned();
    drain.uid = file.metadata.uid();
    Ok(Some(drain))
}

pub(super) fn system_time_s() -> f64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed();
    since_1970.unwrap_or_default().as_secs_f64()
}

/// Reads the record at `path`, or returns `None` if there is no such file.
fn read_record<T: DeserializeOwned>(path: &Path) -> io::Result<Option<(T, PlainFile)>> {
    let read = || {
        let file = PlainFile::open(path)?;
        Ok((file.parse()?, file))
    };
    match if_present(read()) {
        // Over NFS, another machine has removed or replaced the file while it was open.
        Err(cause) if cause.kind() == ErrorKind::StaleNetworkFileHandle => if_present(read()),
        outcome => outcome,
    }
}

/// Writes a record so that it appears whole, or not at all.
fn write_record(
    path: PathBuf,
    record: &impl Serialize,
    owner_uid: Option<u32>,
) -> Result<(), StoreError> {
    let write = || write_atomically(&path, &serde_json::to_vec(record)?, owner_uid);
    write().map_err(|cause| StoreError::Io(path.clone(), cause))
}

/// Turns the failure for a file that does not exist into `None`.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

pub(super) fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::MFILE | Errno::NFILE)
    )
}
