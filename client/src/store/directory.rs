//! The files of a store. Any other user may have put anything there, so no link is followed, no
//! file of theirs is written, and a file's owner is taken from the file system.

use std::fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use rollcall_support::file::{is_draft, write_atomically};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::timing::CONTENTION;
use crate::claims::records::{Claim, Drain, SWEEP_AFTER_S, VERSION};
use crate::claims::{Ledger, StoreError};

const LOCK: &str = "lock";
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// A claim on 100,000 nodes is smaller.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 100_000;

#[derive(Clone)]
pub(super) struct Directory(PathBuf);

/// A caller's turn. To close the file would not end it, if a child that was forked meanwhile has
/// the file too.
pub(super) struct Turn(File);

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn open(path: &Path, writes: bool) -> io::Result<(File, Metadata)> {
    let file = OpenOptions::new()
        .read(true)
        .write(writes)
        .custom_flags(O_NOFOLLOW | O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    // A second name could be that of someone's own file.
    if metadata.is_file() && metadata.nlink() <= 1 {
        Ok((file, metadata))
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}

fn modified_s(metadata: &Metadata) -> f64 {
    metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9
}

/// Over NFS, "now" is the server's.
fn touch(file: &File) -> io::Result<f64> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    futimens(
        file,
        &Timestamps {
            last_access: now,
            last_modification: now,
        },
    )?;
    Ok(modified_s(&file.metadata()?))
}

fn parse<T: DeserializeOwned>(path: &Path) -> io::Result<(T, Metadata)> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let ((file, metadata), mut bytes) = (open(path, false)?, Vec::new());
    file.take(if metadata.len() > MAX_BYTES {
        0
    } else {
        MAX_BYTES
    })
    .read_to_end(&mut bytes)?;
    let damaged = |_| io::Error::other("it is damaged");
    match serde_json::from_slice::<Versioned>(&bytes)
        .map_err(damaged)?
        .version
    {
        ..=VERSION => Ok((serde_json::from_slice(&bytes).map_err(damaged)?, metadata)),
        later => Err(io::Error::other(format!(
            "it is in version {later} of the format, of a later release"
        ))),
    }
}

impl Directory {
    pub(super) fn new(path: &Path) -> Self {
        Self(path.into())
    }

    fn failure(&self, name: &str) -> impl Fn(io::Error) -> StoreError {
        let path = if name.is_empty() {
            self.0.clone()
        } else {
            self.0.join(name)
        };
        move |cause| StoreError::Io(path.clone(), cause)
    }

    /// The store's clock, so that users' machines need not agree on the time.
    pub(super) fn now_s(&self) -> f64 {
        let theirs = open(&self.0.join(LOCK), true).and_then(|(file, _)| touch(&file));
        theirs.unwrap_or_else(|_| {
            SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0.0, |since| since.as_secs_f64())
        })
    }

    /// The kernel ends the lock with its holder, also after kill -9.
    pub(super) fn lock(&self) -> Result<Turn, StoreError> {
        fs::create_dir_all(&self.0).map_err(self.failure(""))?;
        let (path, start) = (self.0.join(LOCK), Instant::now());
        let mut creation = File::create_new(&path)
            .map(|file| _ = file.set_permissions(Permissions::from_mode(0o666)));
        creation = creation.or_else(|cause| {
            if cause.kind() == ErrorKind::AlreadyExists {
                Ok(())
            } else {
                Err(cause)
            }
        });
        let opened = creation.and_then(|()| {
            open(&path, true).or_else(|cause| open(&path, false).map_err(|_| cause))
        });
        let (file, _) = opened.map_err(self.failure(LOCK))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Turn(file)),
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(CONTENTION.delay_after(start.elapsed()))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(self.failure(LOCK)(io::Error::other(
                        "others have kept it locked for 30 s",
                    )));
                }
                Err(TryLockError::Error(cause)) => return Err(self.failure(LOCK)(cause)),
            }
        }
    }

    pub(super) fn read(&self) -> Result<Ledger, StoreError> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Ledger::default());
            }
            entries => entries.map_err(self.failure(""))?,
        };
        let mut ledger = Ledger {
            now_s: self.now_s(),
            ..Ledger::default()
        };
        for (count, entry) in entries.enumerate() {
            let entry = entry.and_then(|entry| {
                if count < MAX_FILES {
                    Ok(entry)
                } else {
                    Err(io::Error::other(format!("it has over {MAX_FILES} files")))
                }
            });
            let name = entry
                .map_err(self.failure(""))?
                .file_name()
                .to_string_lossy()
                .into_owned();
            match self.add(&name, &mut ledger) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => ledger
                    .unreadable
                    .push(self.failure(&name)(cause).to_string()),
                _ => {}
            }
        }
        ledger
            .claims
            .sort_by(|a, b| a.granted_unix_s.total_cmp(&b.granted_unix_s));
        Ok(ledger)
    }

    fn add(&self, name: &str, ledger: &mut Ledger) -> io::Result<()> {
        let path = self.0.join(name);
        match name
            .strip_suffix(".json")
            .and_then(|stem| stem.split_once('-'))
        {
            Some(("claim", id)) => {
                let (mut claim, metadata): (Claim, _) = parse(&path)?;
                claim.expires_in_s = claim.seconds_left(modified_s(&metadata), ledger.now_s);
                (claim.id, claim.uid) = (id.into(), metadata.uid());
                match claim.expires_in_s {
                    left if left > 0.0 => ledger.claims.push(claim),
                    left if left < -SWEEP_AFTER_S => ledger.litter.push(name.into()),
                    _ => {}
                }
            }
            Some(("drain", id)) => {
                let (mut drain, metadata): (Drain, _) = parse(&path)?;
                (drain.id, drain.uid) = (id.into(), metadata.uid());
                ledger.drains.push(drain);
            }
            Some(_)
                if is_draft(name)
                    && ledger.now_s - modified_s(&path.symlink_metadata()?) > SWEEP_AFTER_S =>
            {
                ledger.litter.push(name.into())
            }
            _ => {}
        }
        Ok(())
    }

    /// Removes what has long expired, as far as it is ours to.
    pub(super) fn sweep(&self, ledger: &Ledger) {
        ledger.litter.iter().for_each(|name| _ = self.remove(name));
    }

    /// Also one that has expired and can still be renewed. With when it last was.
    pub(super) fn claim(&self, name: &str) -> Result<Option<(Claim, f64)>, StoreError> {
        match parse::<Claim>(&self.0.join(name)) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            parsed => {
                let (mut claim, metadata) = parsed.map_err(self.failure(name))?;
                claim.uid = metadata.uid();
                Ok(Some((claim, modified_s(&metadata))))
            }
        }
    }

    pub(super) fn may_change(&self, name: &str) -> Result<(), StoreError> {
        let owner = self
            .0
            .join(name)
            .symlink_metadata()
            .map_err(self.failure(name))?
            .uid();
        let (me, admin) = (
            rustix::process::geteuid().as_raw(),
            self.0.metadata().map_or(0, |directory| directory.uid()),
        );
        if [0, owner, admin].contains(&me) {
            Ok(())
        } else {
            Err(StoreError::NotOwner(crate::os::user::name(owner)))
        }
    }

    pub(super) fn remove(&self, name: &str) -> Result<(), StoreError> {
        match self
            .may_change(name)
            .and_then(|()| fs::remove_file(self.0.join(name)).map_err(self.failure(name)))
        {
            Err(StoreError::Io(_, cause)) if cause.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Says whether the claim is still there.
    pub(super) fn renew(&self, name: &str) -> Result<bool, StoreError> {
        match open(&self.0.join(name), true).and_then(|(file, _)| touch(&file)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|_| true).map_err(self.failure(name)),
        }
    }

    pub(super) fn create(&self, name: &str, record: &impl Serialize) -> Result<(), StoreError> {
        self.write(name, record, None)
    }

    /// Root leaves it its owner's.
    pub(super) fn replace(&self, name: &str, record: &impl Serialize) -> Result<(), StoreError> {
        self.write(
            name,
            record,
            self.0
                .join(name)
                .symlink_metadata()
                .ok()
                .map(|old| old.uid()),
        )
    }

    /// The file appears whole, or not at all.
    fn write(
        &self,
        name: &str,
        record: &impl Serialize,
        owner: Option<u32>,
    ) -> Result<(), StoreError> {
        serde_json::to_vec(record)
            .map_err(io::Error::from)
            .and_then(|content| write_atomically(&self.0.join(name), &content, owner))
            .map_err(self.failure(name))
    }
}
