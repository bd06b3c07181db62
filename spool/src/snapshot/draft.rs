//! Builds a snapshot, with as few new files as it can.
//!
//! No two jobs share a file, not even by a hard link, since either could write to it. So the files
//! of a job that is over are moved, and those of a job that runs are copied.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::about::About;
use super::directory::{Snapshot, TREE};
use super::results::{Area, Kind, survey_whole};
use super::shelf::{Donor, find_donors, strip};
use crate::base::{AtPath, Shelf, Spool, SpoolError, TreePath};
use crate::tree::{ContentHash, FileItem, Item, Manifest, Stamp, UNKNOWN_HASH};

/// A snapshot that lacks some files. If this is dropped unfinished, the snapshot is removed.
pub(crate) struct Draft {
    /// It is `None` once the draft is finished.
    snapshot: Option<Snapshot>,
    tree: PathBuf,
    /// What the tree is to hold. The stamp of a file that is there is the one on the disk.
    manifest: Manifest,
    /// The entries that the tree has kept from its last job.
    kept: HashSet<TreePath>,
    /// Files on this machine, by their content.
    stock: HashMap<ContentHash, StockFile>,
}

struct StockFile {
    path: PathBuf,
    stamp: Stamp,
    may_move: bool,
}

impl Draft {
    /// Builds all of `manifest` that earlier snapshots have. It also gives the files that they
    /// lack, each of which must then be filled.
    pub(crate) fn begin(
        spool: &Spool,
        shelf: Shelf,
        name: &str,
        about: About,
        manifest: Manifest,
    ) -> Result<(Self, Vec<TreePath>), SpoolError> {
        let mut donors = find_donors(spool, shelf, &about);
        let snapshot = Snapshot::create(spool, shelf, name, about)?;
        let mut draft = Self {
            tree: snapshot.tree(),
            manifest,
            kept: HashSet::new(),
            stock: HashMap::new(),
            snapshot: Some(snapshot),
        };

        // The idle donor comes last, so that its files, which need no copying, are preferred.
        for donor in &donors {
            draft.draw_on(donor)?;
        }
        if !draft.tree.exists() {
            fs::create_dir(&draft.tree).at(&draft.tree)?;
        }
        let missing = draft.make_entries()?;
        if let Some(Donor::Idle(snapshot)) = donors.pop() {
            strip(&snapshot);
        }
        Ok((draft, missing))
    }

    fn draw_on(&mut self, donor: &Donor) -> Result<(), SpoolError> {
        let (Donor::Idle(snapshot) | Donor::Busy(snapshot)) = donor;
        let manifest = snapshot.manifest();
        let is_idle = matches!(donor, Donor::Idle(_));
        if is_idle
            && let Ok(areas) = survey_whole(snapshot, &manifest)
            && let [area] = &areas[..]
            && area.name == TREE
            && !area.may_hold_results()
        {
            return self.take_over(area, &manifest);
        }
        let tree = snapshot.tree();
        for (path, item) in manifest {
            if let Item::File(file) = item {
                self.add_to_stock(&file, path.under(&tree), is_idle);
            }
        }
        Ok(())
    }

    fn add_to_stock(&mut self, file: &FileItem, path: PathBuf, may_move: bool) {
        let stamp = file.stamp;
        let in_stock = StockFile {
            path,
            stamp,
            may_move,
        };
        self.stock.insert(file.hash, in_stock);
    }

    /// Takes a whole tree that holds no results, and clears it of all that is not wanted as it is.
    fn take_over(&mut self, area: &Area, old_manifest: &Manifest) -> Result<(), SpoolError> {
        fs::rename(&area.root, &self.tree).at(&self.tree)?;
        // A file that may have got another name waits in the old snapshot, which is removed later.
        let waiting_room = area.root.with_file_name("old-files");
        fs::create_dir(&waiting_room).at(&waiting_room)?;

        for (number, (found, kind)) in area.entries.iter().enumerate().rev() {
            let path = found.path.under(&self.tree);
            let old = old_manifest
                .get(&found.path)
                .filter(|_| *kind == Kind::Copied);
            let wanted = self.manifest.get(&found.path);
            let is_kept = match (old, wanted) {
                (_, Some(wanted @ Item::Directory { mode })) if found.metadata.is_dir() => {
                    if Item::directory(&found.metadata) != *wanted {
                        let mode = std::os::unix::fs::PermissionsExt::from_mode(*mode);
                        fs::set_permissions(&path, mode).at(&path)?;
                    }
                    true
                }
                (Some(Item::File(old)), Some(Item::File(wanted))) => {
                    old.hash == wanted.hash && old.stamp == wanted.stamp
                }
                (Some(link @ Item::Link { .. }), Some(wanted)) => link == wanted,
                _ => false,
            };

            match old {
                Some(Item::File(file)) if is_kept => self.add_to_stock(file, path, false),
                _ if is_kept => {}
                Some(Item::File(file)) => {
                    let aside = waiting_room.join(number.to_string());
                    fs::rename(&path, &aside).at(&path)?;
                    self.add_to_stock(file, aside, true);
                }
                _ if found.metadata.is_dir() => fs::remove_dir(&path).at(&path)?,
                _ => fs::remove_file(&path).at(&path)?,
            }
            if is_kept {
                self.kept.insert(found.path.clone());
            }
        }
        Ok(())
    }

    /// Makes the directories, the links, and the files that are in stock. It returns the other files.
    fn make_entries(&mut self) -> Result<Vec<TreePath>, SpoolError> {
        let mut missing = Vec::new();
        for (path, item) in &mut self.manifest {
            if self.kept.contains(path) {
                continue;
            }
            let whole_path = path.under(&self.tree);
            let Item::File(file) = item else {
                item.create_unless_file(&whole_path).at(&whole_path)?;
                continue;
            };
            let in_stock = self.stock.get_mut(&file.hash);
            let made = match in_stock.filter(|_| file.hash != UNKNOWN_HASH) {
                Some(in_stock) => in_stock.place(&whole_path, file.stamp).at(&whole_path)?,
                None => None,
            };
            match made {
                Some(stamp) => file.stamp = stamp,
                None => missing.push(path.clone()),
            }
        }
        Ok(missing)
    }

    /// Makes a file that is missing. `write` writes its content, and may correct its item.
    pub(crate) fn fill(
        &mut self,
        path: &TreePath,
        write: impl FnOnce(&File, &Path, &mut FileItem) -> Result<(), SpoolError>,
    ) -> Result<(), SpoolError> {
        let Some(Item::File(item)) = self.manifest.get_mut(path) else {
            return Err(SpoolError::Garbled("a file that is not in the manifest"));
        };
        let path = path.under(&self.tree);
        let file = File::create_new(&path).at(&path)?;
        write(&file, &path, item)?;
        item.stamp = item.stamp.apply_to(&file).at(&path)?;
        Ok(())
    }

    /// Leaves out a file that is missing.
    pub(super) fn leave_out(&mut self, path: &TreePath) {
        self.manifest.remove(path);
    }

    pub(crate) fn finish(mut self) -> Result<(Snapshot, Manifest), SpoolError> {
        let snapshot = self.snapshot.take().expect("only this takes the snapshot");
        if let Err(error) = snapshot.complete(&self.manifest) {
            self.snapshot = Some(snapshot);
            return Err(error);
        }
        Ok((snapshot, std::mem::take(&mut self.manifest)))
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
    /// Moves or copies this file to `path`, and gives its stamp there. It gives `None` if the file
    /// is gone or has been changed.
    fn place(&mut self, path: &Path, stamp: Stamp) -> io::Result<Option<Stamp>> {
        let is_intact = |metadata: io::Result<fs::Metadata>| {
            metadata.is_ok_and(|found| found.is_file() && Stamp::of(&found) == self.stamp)
        };
        if !is_intact(self.path.symlink_metadata()) {
            return Ok(None);
        }
        let Ok(mut source) = File::open(&self.path) else {
            return Ok(None);
        };

        if self.may_move {
            fs::rename(&self.path, path)?;
            // Further files with the same content are copied from this one.
            *self = Self {
                path: path.into(),
                stamp: stamp.apply_to(&source)?,
                may_move: false,
            };
            return Ok(Some(self.stamp));
        }
        let mut copy = File::create_new(path)?;
        io::copy(&mut source, &mut copy)?;
        if !is_intact(source.metadata()) {
            fs::remove_file(path)?;
            return Ok(None);
        }
        stamp.apply_to(&copy).map(Some)
    }
}
