//! All snapshots of a user: which one a new snapshot is built from, and which are removed.

use std::cmp::Reverse;
use std::fs;

use super::about::{About, ListedSnapshot};
use super::directory::Snapshot;
use super::results::{Area, leftovers, survey_whole};
use crate::base::{KEPT_FOR, Shelf, Spool, SpoolError, age_of, hostname};
use crate::tree::Manifest;

/// An earlier snapshot, from which a new one takes files.
pub(crate) struct Donor {
    pub(super) snapshot: Snapshot,
    pub(super) manifest: Manifest,
    /// Whether its job is over and its lock is ours, so that its files can be moved. Otherwise they
    /// must be copied, and may change meanwhile.
    pub(super) is_idle: bool,
}

/// Finds the snapshots from which one for `about` is best built, and tidies the others up.
///
/// Those are the project's newest idle snapshot, and its newest one if that is busy.
pub(crate) fn find_donors(spool: &Spool, shelf: Shelf, about: &About) -> Vec<Donor> {
    let mut donors = Vec::<Donor>::new();
    for snapshot in newest_first(spool, shelf).unwrap_or_default() {
        if !snapshot.is_complete() {
            if snapshot.try_to_own() {
                let _ = snapshot.remove();
            }
            continue;
        }
        let is_of_project = is_same_project(snapshot.about(), about);
        let is_idle =
            (is_of_project || snapshot.is_old()) && snapshot.is_released() && snapshot.try_to_own();
        let is_needed = donors.last().is_none_or(|last| is_idle && !last.is_idle);
        if is_of_project && is_needed {
            let manifest = snapshot.manifest();
            donors.push(Donor {
                snapshot,
                manifest,
                is_idle,
            });
        } else if is_idle {
            strip(&snapshot);
        }
    }
    donors
}

fn is_same_project(one: &About, other: &About) -> bool {
    let are_copies = one.outside.is_none() && other.outside.is_none();
    are_copies && one.project == other.project && one.node == other.node
}

/// Removes a snapshot whose lock is ours, but for the results that nobody has fetched.
pub(super) fn strip(snapshot: &Snapshot) {
    let Ok(areas) = survey_whole(snapshot, &snapshot.manifest()) else {
        return;
    };
    if !areas.iter().any(Area::may_hold_results) {
        let _ = snapshot.remove();
        return;
    }
    for area in areas {
        area.strip();
    }
}

/// The snapshots on a shelf that this release can read.
fn newest_first(spool: &Spool, shelf: Shelf) -> Result<Vec<Snapshot>, SpoolError> {
    let mut snapshots = Vec::new();
    for path in spool.all_on(shelf)? {
        match Snapshot::open(&path) {
            Ok(snapshot) => snapshots.push(snapshot),
            // Only a directory that was abandoned at its very start is empty but for its lock.
            Err(_) if age_of(&path) > KEPT_FOR && !path.join("about").exists() => {
                let _ = fs::remove_file(path.join("lock"));
                let _ = fs::remove_dir(&path);
            }
            Err(_) => {}
        }
    }
    snapshots.sort_by_key(|snapshot| Reverse(snapshot.label.created_ms));
    Ok(snapshots)
}

/// The snapshots that have had a job. The leftovers are counted only if `counts_leftovers`, and
/// only of those that are not in use.
pub(crate) fn list(
    spool: &Spool,
    counts_leftovers: bool,
) -> Result<Vec<ListedSnapshot>, SpoolError> {
    let own_hostname = hostname();
    let mut listed = Vec::new();
    for snapshot in newest_first(spool, Shelf::Snapshots)? {
        let leads_elsewhere =
            snapshot.about().outside.is_some() && snapshot.label.hostname != own_hostname;
        if leads_elsewhere || !snapshot.is_complete() {
            continue;
        }
        let is_in_use = snapshot.is_in_use();
        let counted =
            (counts_leftovers && !is_in_use).then(|| leftovers(&snapshot, &snapshot.manifest()));
        let name = snapshot.path.file_name().unwrap_or_default();
        listed.push(ListedSnapshot {
            name: name.to_string_lossy().into(),
            is_in_use,
            // Another job may have just removed the snapshot.
            leftovers: counted.and_then(Result::ok).unwrap_or_default(),
            created_ms: snapshot.label.created_ms,
            about: snapshot.label.about,
        });
    }
    Ok(listed)
}

/// Removes the snapshots of a job, with their results.
pub(crate) fn forget(spool: &Spool, job_id: &str) -> Result<(), SpoolError> {
    for snapshot in newest_first(spool, Shelf::Snapshots)? {
        if snapshot.about().job_id != job_id {
            continue;
        }
        if !snapshot.try_to_own() {
            let cause = std::io::Error::other("a job or a fetch still uses it");
            let path = snapshot.path;
            return Err(SpoolError::File { path, cause });
        }
        snapshot.remove()?;
    }
    Ok(())
}
