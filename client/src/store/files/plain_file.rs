//! One file of a store. Any other user may have put anything under its name, so no link is
//! followed, and nothing but a plain file is read.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::libc::{ELOOP, O_NOFOLLOW, O_NONBLOCK, S_IWOTH};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::claims::records::VERSION;

/// A claim on 100,000 nodes is smaller.
const MAX_MIB: u64 = 64;

/// What is wrong with a file that the system can read.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("it is not a plain file")]
    NotPlain,
    #[error("it is larger than the limit of {MAX_MIB} MiB")]
    TooLarge,
    #[error("it is damaged")]
    Damaged,
    #[error("it is in version {0} of the format, of a later release")]
    LaterVersion(u32),
}

impl From<Flaw> for io::Error {
    fn from(flaw: Flaw) -> Self {
        Self::new(ErrorKind::InvalidData, flaw)
    }
}

/// A record's version alone. It is read first, since another version may have other fields.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub(super) struct PlainFile {
    pub(super) file: File,
    /// As it was when the file was opened.
    pub(super) metadata: Metadata,
}

impl PlainFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true))
    }

    pub(super) fn open_to_write(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true).write(true))
    }

    fn open_with(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        // Without O_NONBLOCK, a named pipe would not open until it had a writer.
        let file = match options.custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path) {
            Err(cause) if cause.raw_os_error() == Some(ELOOP) => return Err(Flaw::NotPlain.into()),
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Flaw::NotPlain.into());
        }
        Ok(Self { file, metadata })
    }

    /// Whether the file can be changed without a look at what it holds.
    ///
    /// A second hard link is usually that of a backup, but another user may have linked a file of
    /// ours into the store. They gain nothing by that if they may write to the file themselves.
    pub(super) fn is_safe_to_change(&self) -> bool {
        self.metadata.nlink() <= 1 || self.metadata.mode() & S_IWOTH != 0
    }

    /// Sets the file's time to the present, and returns that. Over NFS, the server's clock decides.
    pub(super) fn touch(&self) -> io::Result<f64> {
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: now,
            last_modification: now,
        };
        futimens(&self.file, &times)?;
        Ok(modified_s(&self.file.metadata()?))
    }

    /// Reads the file as a JSON record of a version that this release knows.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> io::Result<T> {
        let max_bytes = MAX_MIB << 20;
        if self.metadata.len() > max_bytes {
            return Err(Flaw::TooLarge.into());
        }
        let mut bytes = Vec::new();
        (&self.file).take(max_bytes).read_to_end(&mut bytes)?;

        let Versioned { version } = serde_json::from_slice(&bytes).map_err(|_| Flaw::Damaged)?;
        if version > VERSION {
            return Err(Flaw::LaterVersion(version).into());
        }
        Ok(serde_json::from_slice(&bytes).map_err(|_| Flaw::Damaged)?)
    }
}

/// Creates a file that must not exist yet, with `mode` whatever the umask.
pub(super) fn create(path: &Path, mode: u32) -> io::Result<File> {
    let file = File::create_new(path)?;
    // vfat, and some CIFS and FUSE mounts, refuse this. There the mount's options set every mode.
    let _ = file.set_permissions(Permissions::from_mode(mode));
    Ok(file)
}

/// When a file was last changed, in seconds since 1970.
pub(super) fn modified_s(metadata: &Metadata) -> f64 {
    metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9
}
