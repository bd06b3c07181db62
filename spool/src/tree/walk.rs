//! Lists all that is in a directory, without following links.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::base::{SpoolError, TreePath};

pub(crate) struct Found {
    pub(crate) path: TreePath,
    pub(crate) metadata: Metadata,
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
            match entry.metadata() {
                Ok(metadata) => self.add(directory.join(&entry.file_name()), metadata, unread),
                Err(cause) => self.add_error(&entry.path(), cause),
            }
        }
        Ok(())
    }

    fn add(&mut self, path: TreePath, metadata: Metadata, unread: &mut Vec<TreePath>) {
        if metadata.is_dir() {
            unread.push(path.clone());
        }
        self.found.push(Found { path, metadata });
    }

    /// A job that still runs may remove files at any time.
    fn add_error(&mut self, path: &Path, cause: io::Error) {
        if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            let path = path.into();
            self.errors.push(SpoolError::File { path, cause });
        }
    }
}
