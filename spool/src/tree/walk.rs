//! Lists all that is in a directory, without following links.

use std::fs::{self, FileType, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::manifest::{Item, Stamp, identity_of};
use crate::base::{AtPath, SpoolError, TreePath};

const MAX_REMOVAL_ROUNDS: usize = 32;

pub(crate) struct Found {
    pub(crate) path: TreePath,
    pub(crate) file_type: FileType,
    pub(crate) stamp: Stamp,
    pub(crate) identity: u64,
    pub(crate) has_other_names: bool,
}

impl Found {
    /// Whether this entry of the tree at `root` is what `item` says.
    pub(crate) fn is(&self, item: &Item, root: &Path) -> bool {
        match item {
            Item::Directory { .. } => self.file_type.is_dir(),
            Item::File(file) => {
                let path = || self.path.under(root);
                self.file_type.is_file() && file.is_at(path, self.stamp, self.identity)
            }
            Item::Link { target } => {
                let found = fs::read_link(self.path.under(root));
                found.is_ok_and(|found| found.as_os_str().as_bytes() == **target)
            }
        }
    }

    fn is_closed_directory(&self) -> bool {
        self.file_type.is_dir() && self.stamp.mode & 0o700 != 0o700
    }

    /// Lets the owner change what is in this directory, which a job may have closed.
    pub(crate) fn open_up(&self, root: &Path) {
        if self.is_closed_directory() {
            let mode = Permissions::from_mode(self.stamp.mode | 0o700);
            let _ = fs::set_permissions(self.path.under(root), mode);
        }
    }

    /// Removes this entry of the tree at `root`. A directory must be empty.
    pub(crate) fn remove_from(&self, root: &Path) -> Result<(), SpoolError> {
        let path = self.path.under(root);
        if self.file_type.is_dir() {
            fs::remove_dir(&path).at(&path)
        } else {
            fs::remove_file(&path).at(&path)
        }
    }
}

#[derive(Default)]
pub(crate) struct Walk {
    /// A directory comes before all that is in it. The top of the tree is not listed.
    pub(crate) found: Vec<Found>,
    /// Why some directories are missing from `found`, in part or in whole.
    pub(crate) errors: Vec<SpoolError>,
}

impl Walk {
    /// Lists `starts`, of which none may lie inside another, and all that is in them. One that
    /// does not exist is no error.
    pub(crate) fn of(root: &Path, starts: &[TreePath]) -> Self {
        let mut walk = Self::default();
        let mut directories = Vec::new();
        for start in starts {
            if *start == TreePath::default() {
                directories.push(start.clone());
                continue;
            }
            let path = start.under(root);
            match path.symlink_metadata() {
                Ok(metadata) => walk.add(start.clone(), metadata, &mut directories),
                Err(cause) => walk.add_error(&path, cause),
            }
        }
        while let Some(directory) = directories.pop() {
            let path = directory.under(root);
            if let Err(cause) = walk.add_entries(&path, &directory, &mut directories) {
                walk.add_error(&path, cause);
            }
        }
        walk
    }

    fn add_entries(
        &mut self,
        path: &Path,
        directory: &TreePath,
        unread: &mut Vec<TreePath>,
    ) -> io::Result<()> {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let path = directory.join(&entry.file_name());
            match entry.metadata() {
                Ok(metadata) => self.add(path, metadata, unread),
                Err(cause) => self.add_error(&entry.path(), cause),
            }
        }
        Ok(())
    }

    fn add(&mut self, path: TreePath, metadata: Metadata, unread: &mut Vec<TreePath>) {
        if metadata.is_dir() {
            unread.push(path.clone());
        }
        self.found.push(Found {
            path,
            file_type: metadata.file_type(),
            stamp: Stamp::of(&metadata),
            identity: identity_of(&metadata),
            has_other_names: metadata.nlink() > 1,
        });
    }

    /// A job that still runs may remove files at any time.
    fn add_error(&mut self, path: &Path, cause: io::Error) {
        if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            let path = path.into();
            self.errors.push(SpoolError::File { path, cause });
        }
    }
}

/// Removes a directory with all that is in it, whatever the modes of the directories inside.
pub(crate) fn remove_tree(root: &Path) -> Result<(), SpoolError> {
    let mut rounds = 0;
    loop {
        let Err(error) = fs::remove_dir_all(root).at(root) else {
            return Ok(());
        };
        // A directory that could not be read shows its entries only in the next round.
        let closed = Walk::of(root, &[TreePath::default()]).found;
        let closed: Vec<_> = closed
            .iter()
            .filter(|found| found.is_closed_directory())
            .collect();
        rounds += 1;
        if closed.is_empty() || rounds > MAX_REMOVAL_ROUNDS {
            return Err(error);
        }
        for directory in closed {
            directory.open_up(root);
        }
    }
}
