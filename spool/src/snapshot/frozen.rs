//! The caller's own copy of its working directory, from which it feeds the nodes.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rollcall_schemas::text::Bytes;

use super::about::About;
use super::directory::Snapshot;
use super::draft::Draft;
use super::shelf::newest_first;
use crate::base::{AtPath, Shelf, Spool, SpoolError, TreePath};
use crate::tree::{Item, Manifest, Stamp, copy_and_hash, origin_of, scan};

/// The working directory as it was when the job was given.
#[derive(Debug)]
pub struct FrozenTree {
    snapshot: Snapshot,
    pub(crate) manifest: Manifest,
}

impl FrozenTree {
    /// Copies what has changed in `directory` since it was last frozen.
    pub fn of(
        directory: &Path,
        limit: Bytes,
        spool: &Spool,
        job_id: &str,
    ) -> Result<Self, SpoolError> {
        let root = directory.canonicalize().at(directory)?;
        let mut manifest = scan(&root, &spool.root, limit)?;
        let about = About {
            job_id: job_id.into(),
            project: root.clone().into(),
            ..About::default()
        };
        recall_hashes(&mut manifest, spool, &about);

        let (mut draft, missing) = Draft::begin(spool, Shelf::Frozen, job_id, about, manifest)?;
        for path in &missing {
            copy_into(&mut draft, &root, path)?;
        }
        let (snapshot, manifest) = draft.finish()?;
        // No job runs in this copy, so the lock alone tells whether it is needed.
        snapshot.release();
        Ok(Self { snapshot, manifest })
    }

    pub(crate) fn path_of(&self, path: &TreePath) -> PathBuf {
        path.under(&self.snapshot.tree())
    }
}

/// Gives each file that has not changed since the project was last frozen its hash of then.
fn recall_hashes(manifest: &mut Manifest, spool: &Spool, about: &About) {
    let snapshots = newest_first(spool, Shelf::Frozen).unwrap_or_default();
    let is_of_project = |it: &&Snapshot| it.about().project == about.project && it.is_complete();
    let Some(last) = snapshots.iter().find(is_of_project) else {
        return;
    };
    for (path, old) in last.manifest() {
        if let (Item::File(old), Some(Item::File(file))) = (old, manifest.get_mut(&path))
            && file.origin.is_some()
            && file.origin == old.origin
        {
            file.hash = old.hash;
        }
    }
}

/// The file's item then describes what was copied, even if the file has changed since the scan.
fn copy_into(draft: &mut Draft, root: &Path, path: &TreePath) -> Result<(), SpoolError> {
    let source_path = path.under(root);
    let source = match File::open(&source_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            draft.leave_out(path);
            return Ok(());
        }
        other => other.at(&source_path)?,
    };
    let metadata = source.metadata().at(&source_path)?;
    draft.fill(path, |copy, copy_path, item| {
        item.origin = origin_of(&metadata, SystemTime::now());
        item.stamp = Stamp::of(&metadata);
        // A file that grows without pause, such as a log, is copied up to where it was.
        let content = std::io::Read::take(&source, metadata.len());
        item.hash = copy_and_hash(content, copy).at(copy_path)?;
        Ok(())
    })
}
