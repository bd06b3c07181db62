//! Tells a snapshot's results from what was copied there, and from what has been fetched.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::about::Leftovers;
use super::directory::{SLOT_PREFIX, Snapshot, TREE};
use crate::base::{SpoolError, TreePath, stored};
use crate::tree::{Found, Item, Manifest, Stamp, Walk};

/// What Python and its tools write by themselves. It would make every job seem to leave results.
const CACHES: [&str; 4] = ["__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// The stamp and the identity that each result had when it was fetched, by its area and its path.
type FetchedResults = BTreeMap<(String, TreePath), (Stamp, u64)>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It is as the manifest's entry with this index says.
    Copied(usize),
    /// The job has made or changed this file or link, and nobody has fetched it since.
    Unfetched,
    Fetched,
    /// A cache, or something without content, such as a directory or a socket.
    Worthless,
}

/// What is in one area of a snapshot.
pub(super) struct Area {
    pub(super) name: String,
    pub(super) root: PathBuf,
    /// A directory comes before all that is in it.
    pub(super) entries: Vec<(Found, Kind)>,
    errors: Vec<SpoolError>,
}

/// A file or a link that a job has made or changed.
pub(crate) struct ResultFile {
    pub(crate) area: String,
    pub(crate) path: TreePath,
    pub(crate) whole_path: PathBuf,
    pub(crate) is_link: bool,
    stamp: Stamp,
    identity: u64,
}

impl Area {
    /// Sorts what is at `starts` in the area with this name.
    pub(super) fn survey(
        snapshot: &Snapshot,
        name: &str,
        manifest: &Manifest,
        starts: &[TreePath],
    ) -> Self {
        let root = match &snapshot.about().outside {
            Some(directory) => PathBuf::from(directory),
            None => snapshot.path.join(name),
        };
        let walk = Walk::of(&root, starts);
        let is_slot = name.starts_with(SLOT_PREFIX);
        let with_kind = |found| {
            let kind = kind_of(&found, &root, manifest, is_slot);
            (found, kind)
        };
        Self {
            name: name.into(),
            entries: walk.found.into_iter().map(with_kind).collect(),
            errors: walk.errors,
            root,
        }
    }

    fn note_fetched(&mut self, fetched: &FetchedResults) {
        for (found, kind) in &mut self.entries {
            if *kind == Kind::Unfetched
                && fetched.get(&(self.name.clone(), found.path.clone()))
                    == Some(&(found.stamp, found.identity))
            {
                *kind = Kind::Fetched;
            }
        }
    }

    /// Whether something may be lost if the area is removed.
    pub(super) fn may_hold_results(&self) -> bool {
        let mut kinds = self.entries.iter().map(|(_, kind)| *kind);
        !self.errors.is_empty() || kinds.any(|kind| kind == Kind::Unfetched)
    }

    /// Lets the owner change what is in each directory, which the job may have closed.
    pub(super) fn open_up(&self) {
        let _ = fs::set_permissions(&self.root, Permissions::from_mode(0o700));
        for (found, _) in &self.entries {
            found.open_up(&self.root);
        }
    }

    /// Removes all but the results that nobody has fetched. What cannot be removed stays.
    pub(super) fn strip(&self) {
        self.open_up();
        for (found, kind) in self.entries.iter().rev() {
            if *kind != Kind::Unfetched {
                let _ = found.remove_from(&self.root);
            }
        }
        let _ = fs::remove_dir(&self.root);
    }
}

fn kind_of(found: &Found, root: &Path, manifest: &Manifest, is_slot: bool) -> Kind {
    if let Some(index) = manifest.index_of(&found.path) {
        let is_copied = match &manifest.entries[index].item {
            // The file is the tree's too, and is read there if need be.
            Item::File(file) if is_slot && found.has_other_names => found.stamp == file.stamp,
            item => found.is(item, root),
        };
        if is_copied {
            return Kind::Copied(index);
        }
    }
    let mut names = found.path.as_path().iter();
    let is_cache = names.any(|name| CACHES.iter().any(|cache| name == *cache));
    if is_cache || !(found.file_type.is_file() || found.file_type.is_symlink()) {
        return Kind::Worthless;
    }
    Kind::Unfetched
}

fn fetched_results(snapshot: &Snapshot) -> FetchedResults {
    let fetched = stored::read(&snapshot.path.join("fetched"));
    fetched.ok().flatten().unwrap_or_default()
}

/// Sorts all that the snapshot holds. One that only leads to a directory outside holds nothing.
pub(super) fn survey_whole(
    snapshot: &Snapshot,
    manifest: &Manifest,
) -> Result<Vec<Area>, SpoolError> {
    if snapshot.about().outside.is_some() {
        return Ok(Vec::new());
    }
    let fetched = fetched_results(snapshot);
    let mut areas = Vec::new();
    for name in snapshot.areas()? {
        let mut area = Area::survey(snapshot, &name, manifest, &[TreePath::default()]);
        area.note_fetched(&fetched);
        areas.push(area);
    }
    Ok(areas)
}

/// Sums up the results that nobody has fetched.
pub(crate) fn leftovers(snapshot: &Snapshot, manifest: &Manifest) -> Result<Leftovers, SpoolError> {
    let areas = survey_whole(snapshot, manifest)?;
    let entries = areas.iter().flat_map(|area| &area.entries);
    let results = entries.filter(|(_, kind)| *kind == Kind::Unfetched);
    let results: Vec<&Found> = results.map(|(found, _)| found).collect();
    let largest = results.iter().max_by_key(|found| found.stamp.bytes);
    Ok(Leftovers {
        files: results.len() as u64,
        bytes: results.iter().map(|found| found.stamp.bytes).sum(),
        example: largest.map(|found| found.path.clone()),
    })
}

/// The results at `paths`, also those that were fetched before, and why some may be missing.
pub(crate) fn results_at(
    snapshot: &Snapshot,
    paths: &[TreePath],
) -> Result<(Vec<ResultFile>, Vec<SpoolError>), SpoolError> {
    let manifest = snapshot.manifest();
    let names = match snapshot.about().outside {
        Some(_) => vec![TREE.into()],
        None => snapshot.areas()?,
    };
    let mut results = Vec::new();
    let mut errors = Vec::new();
    for name in names {
        let area = Area::survey(snapshot, &name, &manifest, &outermost(paths));
        for (found, kind) in area.entries {
            if kind == Kind::Unfetched {
                results.push(ResultFile {
                    area: name.clone(),
                    whole_path: found.path.under(&area.root),
                    path: found.path,
                    is_link: found.file_type.is_symlink(),
                    stamp: found.stamp,
                    identity: found.identity,
                });
            }
        }
        errors.extend(area.errors);
        errors.extend(links_that_lead_away(&area.root, paths));
    }
    Ok((results, errors))
}

/// An error for each of `paths` that is a link to something which is not fetched.
fn links_that_lead_away(root: &Path, paths: &[TreePath]) -> Vec<SpoolError> {
    let real_root = root.canonicalize().unwrap_or_default();
    let is_fetched = |target: &Path| {
        let inside = target.strip_prefix(&real_root).ok().map(TreePath::new);
        matches!(inside, Some(Ok(inside)) if inside.is_within_any(paths))
    };
    let mut errors = Vec::new();
    for path in paths {
        let link = path.under(root);
        if link.is_symlink()
            && let Ok(target) = link.canonicalize()
            && !is_fetched(&target)
        {
            let cause = format!(
                "it is a link to {}, and no link is followed",
                target.display()
            );
            errors.push(SpoolError::File {
                path: path.as_path().into(),
                cause: std::io::Error::other(cause),
            });
        }
    }
    errors
}

/// Those of `paths` that lie inside no other.
pub(super) fn outermost(paths: &[TreePath]) -> Vec<TreePath> {
    let mut sorted = paths.to_vec();
    sorted.sort();
    let mut outermost = Vec::new();
    for path in sorted {
        if !path.is_within_any(&outermost) {
            outermost.push(path);
        }
    }
    outermost
}

/// Notes that `results` are safe elsewhere, as long as they stay as they are.
pub(crate) fn mark_fetched(snapshot: &Snapshot, results: Vec<ResultFile>) {
    let mut fetched = fetched_results(snapshot);
    for result in results {
        fetched.insert((result.area, result.path), (result.stamp, result.identity));
    }
    // If this fails, as on a full disk, the results are only kept for longer.
    let _ = stored::write(&snapshot.path.join("fetched"), &fetched);
}
