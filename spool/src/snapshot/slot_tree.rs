//! The directory of one slot of a sweep, which keeps its tasks' results apart from those of others.
//!
//! Its files are hard links to the job's snapshot, except for those at the paths to fetch. After
//! each task, what the task has left at those paths is moved to an area of its own.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::directory::{SLOT_PREFIX, Snapshot, TASK_PREFIX};
use super::results::{Area, Kind, outermost};
use crate::base::{AtPath, SpoolError, TreePath};
use crate::tree::{Entry, Item, Manifest};

pub struct SlotTree {
    snapshot: Snapshot,
    manifest: Manifest,
    fetch_paths: Vec<TreePath>,
    area: String,
}

impl SlotTree {
    /// Makes a new slot's directory in the snapshot at `snapshot`.
    pub fn create(snapshot: &Path) -> Result<Self, SpoolError> {
        let snapshot = Snapshot::hold(snapshot)?;
        let slot = Self {
            manifest: snapshot.manifest(),
            fetch_paths: outermost(&snapshot.about().fetch_paths),
            area: format!("{SLOT_PREFIX}{:08x}", fastrand::u32(..)),
            snapshot,
        };
        let root = slot.root();
        fs::create_dir(&root).at(&root)?;
        for Entry { path, item } in &slot.manifest.entries {
            slot.make(path, item)?;
        }
        Ok(slot)
    }

    pub fn root(&self) -> PathBuf {
        self.snapshot.path.join(&self.area)
    }

    fn make(&self, path: &TreePath, item: &Item) -> Result<(), SpoolError> {
        let source = path.under(&self.snapshot.tree());
        let target = path.under(&self.root());
        let made = match item {
            Item::File(file) if path.is_within_any(&self.fetch_paths) => File::create_new(&target)
                .and_then(|mut copy| {
                    io::copy(&mut File::open(source)?, &mut copy)?;
                    file.stamp.apply_to(&copy)
                }),
            Item::File(_) => fs::hard_link(source, &target),
            other => other.create_unless_file(&target),
        };
        made.at(&target)
    }

    /// Moves away the results of a task that has ended, and restores what it has changed at the
    /// paths to fetch. If this fails, no further task may run here.
    pub fn put_results_aside(&self, task: u64, attempt: u32) -> Result<(), SpoolError> {
        let aside = self.snapshot.path.join(match attempt {
            ..=1 => format!("{TASK_PREFIX}{task}"),
            _ => format!("{TASK_PREFIX}{task}.{attempt}"),
        });
        // What lies beyond a link is not the slot's, and must stay where it is.
        let root = self.root();
        let is_own = |path: &&TreePath| {
            let mut directories = path.as_path().ancestors().skip(1);
            !directories.any(|directory| root.join(directory).is_symlink())
        };
        let own_paths: Vec<_> = self.fetch_paths.iter().filter(is_own).cloned().collect();
        let area = self.survey(&own_paths);
        area.open_up();
        for (found, kind) in area.entries.iter().rev() {
            match kind {
                Kind::Copied(_) => {}
                Kind::Unfetched | Kind::Fetched => {
                    let target = found.path.under(&aside);
                    fs::create_dir_all(target.parent().unwrap_or(&aside)).at(&target)?;
                    fs::rename(found.path.under(&area.root), &target).at(&target)?;
                }
                Kind::Worthless => found.remove_from(&area.root)?,
            }
        }

        for Entry { path, item } in &self.manifest.entries {
            if path.is_within_any(&own_paths) && path.under(&area.root).symlink_metadata().is_err()
            {
                self.make(path, item)?;
            }
        }
        Ok(())
    }

    /// Removes the slot's directory, but for the results that are left in it.
    pub fn clear(&self) {
        self.survey(&[TreePath::default()]).strip();
    }

    fn survey(&self, starts: &[TreePath]) -> Area {
        Area::survey(&self.snapshot, &self.area, &self.manifest, starts)
    }
}
