//! Builds a snapshot, with as few new files as it can.
//!
//! No two jobs share a file, not even by a hard link, since either could write to it. So the files
//! of a job that is over are moved, and those of a job that runs are copied.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::about::About;
use super::directory::{Snapshot, TREE};
use super::results::{Kind, survey_whole};
use super::shelf::{Donor, strip};
use crate::base::{AtPath, Shelf, Spool, SpoolError, TreePath};
use crate::tree::{
    ContentHash, Entry, FileItem, Found, Item, Manifest, Stamp, UNKNOWN_HASH, identity_of,
};

/// A snapshot that lacks some files. If this is dropped unfinished, the snapshot is removed.
pub(crate) struct Draft {
    /// It is `None` once the draft is finished.
    snapshot: Option<Snapshot>,
    tree: PathBuf,
    /// What the tree is to hold. The stamp of a file that is there is the one on the disk.
    manifest: Manifest,
    /// For each of those entries, whether the tree has kept it from its last job.
    is_kept: Vec<bool>,
    /// The contents of the files that are not kept.
    needed: HashSet<ContentHash>,
    /// Files on this machine that have such a content.
    stock: HashMap<ContentHash, StockFile>,
}

struct StockFile {
    path: PathBuf,
    item: FileItem,
    may_move: bool,
}

/// How a tree without results differs from its manifest.
struct Wear {
    /// For each entry of the manifest, its identity if it is there as it was copied.
    identities: Vec<Option<u64>>,
    /// All else that is there. A directory comes before all that is in it.
    extras: Vec<Found>,
}

impl Draft {
    /// Builds all of `manifest` that the donors have. It also gives the indices of the files that
    /// they lack, each of which must then be made.
    pub(crate) fn begin(
        spool: &Spool,
        shelf: Shelf,
        name: &str,
        about: About,
        manifest: Manifest,
        mut donors: Vec<Donor>,
    ) -> Result<(Self, Vec<usize>), SpoolError> {
        let snapshot = Snapshot::create(spool, shelf, name, about)?;
        let mut draft = Self {
            tree: snapshot.tree(),
            is_kept: vec![false; manifest.entries.len()],
            manifest,
            needed: HashSet::new(),
            stock: HashMap::new(),
            snapshot: Some(snapshot),
        };

        let idle = donors.pop_if(|donor| donor.is_idle);
        let wear = idle.as_ref().and_then(|donor| Wear::of(donor, shelf));
        let is_taken_over = wear.is_some();
        match idle.as_ref().zip(wear) {
            Some((donor, wear)) => draft.take_over(donor, wear)?,
            None => {
                fs::create_dir(&draft.tree).at(&draft.tree)?;
                draft.note_needs();
            }
        }
        // The idle donor comes first, since its files need no copying.
        for donor in idle.iter().filter(|_| !is_taken_over).chain(&donors) {
            draft.take_stock_of(donor);
        }
        let missing = draft.make_entries()?;

        match idle {
            Some(donor) if is_taken_over => drop(donor.snapshot.remove()),
            Some(donor) => strip(&donor.snapshot),
            None => {}
        }
        Ok((draft, missing))
    }

    fn note_needs(&mut self) {
        for (entry, is_kept) in self.manifest.entries.iter().zip(&self.is_kept) {
            if let (Item::File(file), false) = (&entry.item, is_kept)
                && file.hash != UNKNOWN_HASH
            {
                self.needed.insert(file.hash);
            }
        }
    }

    fn take_stock_of(&mut self, donor: &Donor) {
        let tree = donor.snapshot.tree();
        for Entry { path, item } in &donor.manifest.entries {
            if let Item::File(file) = item
                && self.lacks(file)
            {
                self.add_to_stock(file, path.under(&tree), donor.is_idle);
            }
        }
    }

    fn lacks(&self, file: &FileItem) -> bool {
        self.needed.contains(&file.hash) && !self.stock.contains_key(&file.hash)
    }

    fn add_to_stock(&mut self, file: &FileItem, path: PathBuf, may_move: bool) {
        let item = *file;
        self.stock.insert(
            file.hash,
            StockFile {
                path,
                item,
                may_move,
            },
        );
    }

    /// Takes a donor's whole tree, and clears it of all that is not wanted as it is.
    fn take_over(&mut self, donor: &Donor, wear: Wear) -> Result<(), SpoolError> {
        fs::rename(donor.snapshot.tree(), &self.tree).at(&self.tree)?;
        for extra in wear.extras.iter().rev() {
            extra.remove_from(&self.tree)?;
        }

        let mut stays = vec![false; donor.manifest.entries.len()];
        for (old_index, index) in donor.manifest.pair_with(&self.manifest) {
            let old = &donor.manifest.entries[old_index].item;
            if let Some(identity) = wear.identities[old_index] {
                stays[old_index] = self.keep(old, identity, index)?;
            }
            self.is_kept[index] = stays[old_index];
        }
        self.note_needs();

        for (old_index, Entry { path, item }) in donor.manifest.entries.iter().enumerate().rev() {
            let whole_path = || path.under(&self.tree);
            match item {
                _ if wear.identities[old_index].is_none() => {}
                Item::File(file) if self.lacks(file) && stays[old_index] => {
                    self.add_to_stock(file, whole_path(), false);
                }
                _ if stays[old_index] => {}
                // A file that has got another name waits in the old snapshot, which goes later.
                Item::File(file) if self.lacks(file) => {
                    let aside = donor.snapshot.path.join(format!("old-{old_index}"));
                    fs::rename(whole_path(), &aside).at(&aside)?;
                    self.add_to_stock(file, aside, true);
                }
                Item::Directory { .. } => fs::remove_dir(whole_path()).at(&whole_path())?,
                _ => fs::remove_file(whole_path()).at(&whole_path())?,
            }
        }
        Ok(())
    }

    /// Returns whether `old`, which is in the tree, does for the entry with this index.
    fn keep(&mut self, old: &Item, identity: u64, index: usize) -> Result<bool, SpoolError> {
        let Entry { path, item } = &mut self.manifest.entries[index];
        Ok(match (old, item) {
            (Item::Directory { .. }, Item::Directory { mode }) => {
                let path = path.under(&self.tree);
                fs::set_permissions(&path, Permissions::from_mode(*mode)).at(&path)?;
                true
            }
            (Item::File(old), Item::File(wanted)) => {
                wanted.identity = identity;
                old.hash == wanted.hash && old.stamp == wanted.stamp
            }
            (old, wanted) => old == wanted,
        })
    }

    /// Makes the directories, the links, and the files that are in stock. It returns the other files.
    fn make_entries(&mut self) -> Result<Vec<usize>, SpoolError> {
        let mut missing = Vec::new();
        for (index, Entry { path, item }) in self.manifest.entries.iter_mut().enumerate() {
            if self.is_kept[index] {
                continue;
            }
            let path = path.under(&self.tree);
            let Item::File(file) = item else {
                item.create_unless_file(&path).at(&path)?;
                continue;
            };
            let is_made = match self.stock.get_mut(&file.hash) {
                Some(in_stock) => in_stock.place(&path, file).at(&path)?,
                None => false,
            };
            if !is_made {
                missing.push(index);
            }
        }
        Ok(missing)
    }

    /// The path of the entry with this index.
    pub(super) fn path_at(&self, index: usize) -> &TreePath {
        &self.manifest.entries[index].path
    }

    /// Makes a file that is missing, and gives its item for [`Draft::note_made`]. `write` writes its
    /// content, and may correct the item. Several threads may do this at once.
    pub(crate) fn make_file(
        &self,
        index: usize,
        write: impl FnOnce(&File, &Path, &mut FileItem) -> Result<(), SpoolError>,
    ) -> Result<FileItem, SpoolError> {
        let Some((path, &(mut item))) = self.manifest.file_at(index) else {
            return Err(SpoolError::Garbled("a file that is not in the manifest"));
        };
        let path = path.under(&self.tree);
        let file = File::create_new(&path).at(&path)?;
        write(&file, &path, &mut item)?;
        item.settle(&file).at(&path)?;
        Ok(item)
    }

    pub(crate) fn note_made(&mut self, index: usize, file: FileItem) {
        self.manifest.entries[index].item = Item::File(file);
    }

    /// Completes the snapshot, without the files whose indices are `left_out`.
    pub(crate) fn finish(
        mut self,
        mut left_out: Vec<usize>,
    ) -> Result<(Snapshot, Manifest), SpoolError> {
        let mut manifest = std::mem::take(&mut self.manifest);
        left_out.sort_unstable();
        for index in left_out.into_iter().rev() {
            manifest.entries.remove(index);
        }
        let snapshot = self.snapshot.take().expect("only this takes the snapshot");
        if let Err(error) = snapshot.complete(&manifest) {
            self.snapshot = Some(snapshot);
            return Err(error);
        }
        Ok((snapshot, manifest))
    }
}

impl Wear {
    /// It is `None` if the donor's tree cannot be taken over, since that may hold results.
    fn of(donor: &Donor, shelf: Shelf) -> Option<Self> {
        let count = donor.manifest.entries.len();
        // No job has run in a frozen tree, and each of its files is checked when it is sent.
        if shelf == Shelf::Frozen {
            let identity = |entry: &Entry| match entry.item {
                Item::File(file) => Some(file.identity),
                _ => Some(0),
            };
            return (count > 0 && donor.snapshot.tree().is_dir()).then(|| Self {
                identities: donor.manifest.entries.iter().map(identity).collect(),
                extras: Vec::new(),
            });
        }

        let areas = survey_whole(&donor.snapshot, &donor.manifest).ok()?;
        let [area] = <[_; 1]>::try_from(areas).ok()?;
        if area.name != TREE || area.may_hold_results() {
            return None;
        }
        area.open_up();
        let mut wear = Self {
            identities: vec![None; count],
            extras: Vec::new(),
        };
        for (found, kind) in area.entries {
            match kind {
                Kind::Copied(index) => wear.identities[index] = Some(found.identity),
                _ => wear.extras.push(found),
            }
        }
        Some(wear)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(snapshot) = &self.snapshot {
            let _ = snapshot.remove();
        }
    }
}

impl StockFile {
    /// Moves or copies this file to `path`, where it becomes `wanted`. It returns false if the file
    /// is gone or has been changed.
    fn place(&mut self, path: &Path, wanted: &mut FileItem) -> io::Result<bool> {
        let Some(found) = self.path.symlink_metadata().ok().filter(Metadata::is_file) else {
            return Ok(false);
        };
        let identity = identity_of(&found);
        let is_intact = self
            .item
            .is_at(|| self.path.clone(), Stamp::of(&found), identity);
        let (true, Ok(mut source)) = (is_intact, File::open(&self.path)) else {
            return Ok(false);
        };

        // A file cannot be moved out of a directory that its job has closed.
        if self.may_move && found.nlink() == 1 && fs::rename(&self.path, path).is_ok() {
            wanted.settle(&source)?;
            // Further files with the same content are copied from this one.
            *self = Self {
                path: path.into(),
                item: *wanted,
                may_move: false,
            };
            return Ok(true);
        }
        let mut copy = File::create_new(path)?;
        io::copy(&mut source, &mut copy)?;
        if identity_of(&source.metadata()?) != identity {
            fs::remove_file(path)?;
            return Ok(false);
        }
        wanted.settle(&copy)?;
        Ok(true)
    }
}
