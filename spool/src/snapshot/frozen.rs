//! The caller's own copy of its working directory, from which it feeds the nodes.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use rollcall_schemas::text::Bytes;

use super::about::About;
use super::directory::Snapshot;
use super::draft::Draft;
use super::shelf::find_donors;
use crate::base::{AtPath, Shelf, Spool, SpoolError, TreePath};
use crate::tree::{FileItem, Item, Manifest, Stamp, copy_and_hash, origin_of, scan};

const MAX_THREADS: usize = 4;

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
        let donors = find_donors(spool, Shelf::Frozen, &about);
        if let Some(newest) = donors.first() {
            recall_hashes(&mut manifest, &newest.manifest);
        }

        let (mut draft, missing) =
            Draft::begin(spool, Shelf::Frozen, job_id, about, manifest, donors)?;
        let mut vanished = Vec::new();
        for (index, copied) in missing.iter().zip(copy_all(&draft, &root, &missing)?) {
            match copied {
                Some(file) => draft.note_made(*index, file),
                None => vanished.push(*index),
            }
        }
        let (snapshot, manifest) = draft.finish(vanished)?;
        // No job runs in this copy, so the lock alone tells whether it is needed.
        snapshot.release();
        Ok(Self { snapshot, manifest })
    }

    /// Whether a job could start in this directory of the copy. A link may lead to one.
    pub fn may_have_directory(&self, path: &TreePath) -> bool {
        let whole_path = path.under(&self.snapshot.tree());
        whole_path.is_dir()
            || whole_path
                .ancestors()
                .any(|part| part.starts_with(self.snapshot.tree()) && part.is_symlink())
    }

    /// Opens one of the files. If that is not as it was frozen, the whole copy is dropped, so that
    /// the next job makes a new one.
    pub(crate) fn open(
        &self,
        path: &TreePath,
        item: &FileItem,
    ) -> Result<(File, PathBuf), SpoolError> {
        let path = path.under(&self.snapshot.tree());
        match File::open(&path) {
            Ok(file)
                if file
                    .metadata()
                    .is_ok_and(|found| Stamp::of(&found) == item.stamp) =>
            {
                Ok((file, path))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(&path),
            _ => {
                let _ = self.snapshot.remove();
                Err(io::Error::other(
                    "something has changed this copy; start the job again",
                ))
                .at(&path)
            }
        }
    }
}

/// Gives each file that has not changed since the project was last frozen its hash of then.
fn recall_hashes(manifest: &mut Manifest, last: &Manifest) {
    for (index, old_index) in manifest.pair_with(last) {
        if let Item::File(file) = &mut manifest.entries[index].item
            && let Item::File(old) = &last.entries[old_index].item
            && file.origin.is_some()
            && file.origin == old.origin
            && file.stamp.bytes == old.stamp.bytes
        {
            file.hash = old.hash;
        }
    }
}

/// Copies the files with these indices on a few threads, and gives their items in the same order.
fn copy_all(
    draft: &Draft,
    root: &Path,
    indices: &[usize],
) -> Result<Vec<Option<FileItem>>, SpoolError> {
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS);
    let copy_share = |share: &[usize]| -> Result<Vec<_>, SpoolError> {
        share
            .iter()
            .map(|index| copy(draft, root, *index))
            .collect()
    };
    thread::scope(|scope| {
        let mut copiers = Vec::new();
        for share in indices.chunks(indices.len().div_ceil(threads).max(1)) {
            copiers.push(
                thread::Builder::new()
                    .spawn_scoped(scope, || copy_share(share))
                    .at(root)?,
            );
        }
        let mut items = Vec::new();
        for copier in copiers {
            items.extend(copier.join().expect("copying does not panic")?);
        }
        Ok(items)
    })
}

/// The item describes what was copied, even if the file has changed since the scan. It is `None` if
/// the file is gone.
fn copy(draft: &Draft, root: &Path, index: usize) -> Result<Option<FileItem>, SpoolError> {
    let source_path = draft.path_at(index).under(root);
    let source = match File::open(&source_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.at(&source_path)?,
    };
    let metadata = source.metadata().at(&source_path)?;
    let made = draft.make_file(index, |copy, copy_path, item| {
        item.origin = origin_of(&metadata, SystemTime::now());
        item.stamp = Stamp::of(&metadata);
        // A file that grows without pause, such as a log, is copied up to where it was.
        item.hash = copy_and_hash(source.take(metadata.len()), copy).at(copy_path)?;
        Ok(())
    });
    made.map(Some)
}
