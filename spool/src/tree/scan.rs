//! Finds the files of the user's working directory that a job gets.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ignore::WalkBuilder;
use rollcall_schemas::text::Bytes;

use super::manifest::{FileItem, Item, Manifest, Stamp, UNKNOWN_HASH};
use crate::base::{AtPath, SpoolError, TreePath};

const MAX_ENTRIES: usize = 200_000;
/// How many parts a refusal names.
const NAMED_PARTS: usize = 5;
/// Two changes of a file within this time may leave the same times, on the coarsest file system.
const TIME_GRANULARITY: Duration = Duration::from_secs(2);

/// Lists what is in `root`, without what git would ignore, and without `spool`. No file is read, so
/// no hash is known.
pub(crate) fn scan(root: &Path, spool: &Path, limit: Bytes) -> Result<Manifest, SpoolError> {
    let now = SystemTime::now();
    let mut manifest = Manifest::new();
    for entry in walker(root, spool).build() {
        let entry = entry.map_err(|error| SpoolError::Unlisted(error.to_string()))?;
        // The rules after an unreadable line are missing, and may have kept secrets out.
        if let Some(error) = entry.error().filter(|error| has_unread_rules(error)) {
            return Err(SpoolError::Unlisted(error.to_string()));
        }
        let path = entry.path().strip_prefix(root).ok();
        let Some(Ok(path)) = path.map(TreePath::new).filter(|_| entry.depth() > 0) else {
            continue;
        };
        if let Some(item) = item_at(entry.path(), now)? {
            manifest.insert(path, item);
        }
        if manifest.len() > MAX_ENTRIES {
            return Err(SpoolError::TooManyFiles {
                limit: MAX_ENTRIES,
                largest: largest_parts(&manifest, |_| 1, |count| count.to_string()),
            });
        }
    }

    let size = Bytes(manifest.values().map(bytes_of).fold(0, u64::saturating_add));
    if size > limit {
        let largest = largest_parts(&manifest, bytes_of, |bytes| Bytes(bytes).to_string());
        return Err(SpoolError::TooLarge {
            size,
            limit,
            largest,
        });
    }
    Ok(manifest)
}

fn walker(root: &Path, spool: &Path) -> WalkBuilder {
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let spool = spool.canonicalize().ok();
    let mut walker = WalkBuilder::new(root);
    walker
        .hidden(false)
        .ignore(false)
        .add_custom_ignore_filename(".rollcallignore")
        // Outside a repository, the files above may be another's, such as the home's own.
        .require_git(in_repository)
        .parents(in_repository)
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && Some(entry.path()) != spool.as_deref()
        });
    walker
}

/// A pattern that is merely malformed does not count, since git passes over it too.
fn has_unread_rules(error: &ignore::Error) -> bool {
    match error {
        ignore::Error::Partial(errors) => errors.iter().any(has_unread_rules),
        other => other.is_io(),
    }
}

/// The item for an entry, unless that is a socket, a pipe or a device.
fn item_at(path: &Path, now: SystemTime) -> Result<Option<Item>, SpoolError> {
    let metadata = match path.symlink_metadata() {
        // An editor's or a build's temporary file may be gone already.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        other => other.at(path)?,
    };
    Ok(if metadata.is_dir() {
        Some(Item::directory(&metadata))
    } else if metadata.is_symlink() {
        let target = fs::read_link(path).at(path)?.into_os_string();
        let target = target.into_vec().into();
        Some(Item::Link { target })
    } else if metadata.is_file() {
        Some(Item::File(FileItem {
            stamp: Stamp::of(&metadata),
            hash: UNKNOWN_HASH,
            origin: origin_of(&metadata, now),
        }))
    } else {
        None
    })
}

/// A number that changes whenever the file does, even if its size and time are kept. A file that
/// was changed just before `now` has none, since another change could go unseen.
pub(crate) fn origin_of(metadata: &Metadata, now: SystemTime) -> Option<u64> {
    let changed = Duration::new(
        metadata.ctime().try_into().ok()?,
        metadata.ctime_nsec() as u32,
    );
    if changed + TIME_GRANULARITY > now.duration_since(UNIX_EPOCH).ok()? {
        return None;
    }
    // If another release hashes otherwise, the file is only read once more.
    let mut hasher = DefaultHasher::new();
    (
        metadata.ino(),
        metadata.len(),
        metadata.modified().ok(),
        changed,
    )
        .hash(&mut hasher);
    Some(hasher.finish())
}

fn bytes_of(item: &Item) -> u64 {
    match item {
        Item::File(file) => file.stamp.bytes,
        Item::Directory { .. } | Item::Link { .. } => 0,
    }
}

/// The entries at the top of the tree that weigh the most, as in `data (3 GiB), a.bin (1 GiB)`.
fn largest_parts(
    manifest: &Manifest,
    weigh: impl Fn(&Item) -> u64,
    show: impl Fn(u64) -> String,
) -> String {
    let mut weights = HashMap::<_, u64>::new();
    for (path, item) in manifest {
        let weight = weights.entry(path.as_path().iter().next()).or_default();
        *weight = weight.saturating_add(weigh(item));
    }
    let mut parts: Vec<_> = weights.into_iter().collect();
    parts.sort_by_key(|(name, weight)| (std::cmp::Reverse(*weight), *name));

    let mut texts = Vec::new();
    for (name, weight) in parts.into_iter().take(NAMED_PARTS) {
        let name = TreePath::default().join(name.unwrap_or_default());
        texts.push(format!("{name} ({})", show(weight)));
    }
    texts.join(", ")
}
