//! The list of what a tree holds.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

use crate::base::TreePath;

/// The entries are sorted by their paths, so a directory comes before all that is in it. The top of
/// the tree is not listed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) entries: Vec<Entry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) path: TreePath,
    pub(crate) item: Item,
}

pub(crate) type ContentHash = [u8; 32];

/// Stands for the hash of a file that has not been read yet.
pub(crate) const UNKNOWN_HASH: ContentHash = [0; 32];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Directory { mode: u32 },
    Link { target: ByteBuf },
    File(FileItem),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileItem {
    pub(crate) stamp: Stamp,
    #[serde(with = "serde_bytes")]
    pub(crate) hash: ContentHash,
    /// Tells whether the user's own file has changed since it was read; see `origin_of`.
    pub(crate) origin: Option<u64>,
    /// The [`identity_of`] the snapshot's own file, when that was last known to have this content.
    pub(crate) identity: u64,
}

/// What is kept of a file beside its content.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) bytes: u64,
    pub(crate) mode: u32,
    /// The time from 1970 to the last change of the content.
    pub(crate) modified: Duration,
}

impl Manifest {
    pub(crate) fn index_of(&self, path: &TreePath) -> Option<usize> {
        self.entries
            .binary_search_by(|entry| entry.path.cmp(path))
            .ok()
    }

    /// The indices, in this manifest and in `other`, of each path that both have.
    pub(crate) fn pair_with(&self, other: &Self) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        let mut others = other.entries.iter().enumerate().peekable();
        for (index, entry) in self.entries.iter().enumerate() {
            while others
                .next_if(|(_, other)| other.path < entry.path)
                .is_some()
            {}
            if let Some((other_index, _)) = others.next_if(|(_, other)| other.path == entry.path) {
                pairs.push((index, other_index));
            }
        }
        pairs
    }

    /// The path and the item of the entry with this index, if that is a file.
    pub(crate) fn file_at(&self, index: usize) -> Option<(&TreePath, &FileItem)> {
        match self.entries.get(index)? {
            Entry {
                path,
                item: Item::File(file),
            } => Some((path, file)),
            _ => None,
        }
    }
}

impl Stamp {
    /// The bits that make a program run as its owner or its group are not kept.
    const MODE_BITS: u32 = 0o777;

    pub(crate) fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
        Self {
            bytes: metadata.len(),
            mode: metadata.mode() & Self::MODE_BITS,
            modified: modified.duration_since(UNIX_EPOCH).unwrap_or_default(),
        }
    }

    /// Gives `file` this mode and time.
    pub(crate) fn apply_to(self, file: &File) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(self.mode & Self::MODE_BITS))?;
        if let Some(time) = UNIX_EPOCH.checked_add(self.modified) {
            file.set_modified(time)?;
        }
        Ok(())
    }
}

/// A number that changes whenever a file does, even if its size and its time are kept, as `cp -p`
/// keeps them. It also changes when the file only gets another name.
pub(crate) fn identity_of(metadata: &Metadata) -> u64 {
    let changed_ns = metadata
        .ctime()
        .wrapping_mul(1_000_000_000)
        .wrapping_add(metadata.ctime_nsec());
    metadata.ino().rotate_left(32) ^ changed_ns as u64
}

impl FileItem {
    /// Whether the file at `path`, which has this stamp and identity, is this one. It is read only if
    /// those leave a doubt.
    pub(crate) fn is_at(
        &self,
        path: impl FnOnce() -> PathBuf,
        stamp: Stamp,
        identity: u64,
    ) -> bool {
        let hash = || copy_and_hash(File::open(path())?, io::sink());
        self.stamp == stamp && (self.identity == identity || hash().is_ok_and(|it| it == self.hash))
    }

    /// Gives `file` this item's mode and time, and notes what it then has. Some file systems round
    /// the time.
    pub(crate) fn settle(&mut self, file: &File) -> io::Result<()> {
        self.stamp.apply_to(file)?;
        let metadata = file.metadata()?;
        self.stamp = Stamp::of(&metadata);
        self.identity = identity_of(&metadata);
        Ok(())
    }
}

impl Item {
    /// A directory stays open to its owner, who must fill it and remove it.
    pub(crate) fn directory(metadata: &Metadata) -> Self {
        let mode = metadata.mode() & Stamp::MODE_BITS | 0o700;
        Self::Directory { mode }
    }

    /// Makes a directory or a link at `path`. It does nothing for a file.
    pub(crate) fn create_unless_file(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Directory { mode } => {
                fs::create_dir(path)?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            Self::Link { target } => {
                std::os::unix::fs::symlink(std::ffi::OsStr::from_bytes(target), path)
            }
            Self::File(_) => Ok(()),
        }
    }
}

/// Copies all of `source`, and gives the hash of what it has copied.
pub(crate) fn copy_and_hash(
    mut source: impl Read,
    mut copy: impl Write,
) -> io::Result<ContentHash> {
    let mut hasher = Sha256::new();
    let mut buffer = [0; 64 << 10];
    while let count @ 1.. = source.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        copy.write_all(&buffer[..count])?;
    }
    Ok(hasher.finalize().into())
}
