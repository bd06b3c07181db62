//! Lists all that is in a directory, without following links.

use std::fs::{self, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::manifest::{Item, Stamp};
use crate::base::{AtPath, SpoolError, TreePath};

pub(crate) struct Found {
    pub(crate) path: TreePath,
    pub(crate) file_type: FileType,
    pub(crate) stamp: Stamp,
}

impl Found {
    /// Whether this entry of the tree at `root` is what `item` says.
    pub(crate) fn is(&self, item: &Item, root: &Path) -> bool {
        match item {
            Item::Directory { .. } => self.file_type.is_dir(),
            Item::File(file) => self.file_type.is_file() && self.stamp == file.stamp,
            Item::Link { target } => {
                let found = fs::read_link(self.path.under(root));
                found.is_ok_and(|found| found.as_os_str().as_bytes() == **target)
            }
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
    /// does not exist is no error. The files for which `is_passed_over` holds are not looked at.
    pub(crate) fn of(
        root: &Path,
        starts: &[TreePath],
        is_passed_over: impl Fn(&TreePath) -> bool,
    ) -> Self {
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
            if let Err(cause) =
                walk.add_entries(&path, &directory, &is_passed_over, &mut directories)
            {
                walk.add_error(&path, cause);
            }
        }
        walk
    }

    fn add_entries(
        &mut self,
        path: &Path,
        directory: &TreePath,
        is_passed_over: impl Fn(&TreePath) -> bool,
        unread: &mut Vec<TreePath>,
    ) -> io::Result<()> {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let path = directory.join(&entry.file_name());
            if entry.file_type().is_ok_and(|it| it.is_file()) && is_passed_over(&path) {
                continue;
            }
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
