//! Finds the files of the user's working directory that a job gets.

use std::collections::HashMap;
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rollcall_schemas::text::Bytes;

use super::ignore_rules::{GITS_FILE, IgnoreRules, OUR_FILE};
use super::manifest::{Entry, FileItem, Item, Manifest, Stamp, UNKNOWN_HASH, identity_of};
use crate::base::{AtPath, SpoolError, TreePath};

const MAX_ENTRIES: usize = 200_000;
/// How many parts a refusal names.
const NAMED_PARTS: usize = 5;
/// Two changes of a file within this time may leave the same times, on the coarsest file system.
const TIME_GRANULARITY: Duration = Duration::from_secs(2);

/// Lists what is in `root`, without what git would ignore, and without `spool`. No file is read, so
/// no hash is known.
pub(crate) fn scan(root: &Path, spool: &Path, limit: Bytes) -> Result<Manifest, SpoolError> {
    let mut scan = Scan {
        root,
        spool: spool.canonicalize().ok(),
        now: SystemTime::now(),
        manifest: Manifest::default(),
    };
    scan.add_directory(&TreePath::default(), &IgnoreRules::above(root)?)?;
    let mut manifest = scan.manifest;
    manifest
        .entries
        .sort_unstable_by(|one, other| one.path.cmp(&other.path));

    let size = Bytes(
        manifest
            .entries
            .iter()
            .map(|entry| bytes_of(&entry.item))
            .fold(0, u64::saturating_add),
    );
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

struct Scan<'a> {
    root: &'a Path,
    spool: Option<PathBuf>,
    now: SystemTime,
    manifest: Manifest,
}

impl Scan<'_> {
    fn add_directory(
        &mut self,
        directory: &TreePath,
        inherited: &IgnoreRules,
    ) -> Result<(), SpoolError> {
        let whole_path = directory.under(self.root);
        let entries = fs::read_dir(&whole_path).at(&whole_path)?;
        let entries: Vec<_> = entries.collect::<io::Result<_>>().at(&whole_path)?;
        let has_rules = |entry: &DirEntry| {
            [GITS_FILE, OUR_FILE]
                .iter()
                .any(|name| entry.file_name() == *name)
        };
        let own_rules = entries
            .iter()
            .any(has_rules)
            .then(|| inherited.with_those_in(&whole_path));
        let own_rules = own_rules.transpose()?;
        let rules = own_rules.as_ref().unwrap_or(inherited);

        for entry in entries {
            let path = directory.join(&entry.file_name());
            let item = match self.item_for(&entry, rules) {
                Ok(Some(item)) => item,
                Ok(None) => continue,
                // An editor's or a build's temporary file may be gone already.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => return Err(error).at(&entry.path()),
            };
            let to_enter = matches!(item, Item::Directory { .. }).then(|| path.clone());
            self.manifest.entries.push(Entry { path, item });
            if self.manifest.entries.len() > MAX_ENTRIES {
                return Err(SpoolError::TooManyFiles {
                    limit: MAX_ENTRIES,
                    largest: largest_parts(&self.manifest, |_| 1, |count| count.to_string()),
                });
            }
            if let Some(path) = to_enter {
                self.add_directory(&path, rules)?;
            }
        }
        Ok(())
    }

    /// The item for an entry, unless that is ignored, or is a socket, a pipe or a device.
    fn item_for(&self, entry: &DirEntry, rules: &IgnoreRules) -> io::Result<Option<Item>> {
        let path = entry.path();
        let kind = entry.file_type()?;
        let is_spool = kind.is_dir() && self.spool.as_ref() == Some(&path);
        if entry.file_name() == ".git" || is_spool || rules.ignore(&path, kind.is_dir()) {
            return Ok(None);
        }
        Ok(if kind.is_dir() {
            Some(Item::directory(&entry.metadata()?))
        } else if kind.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_vec().into();
            Some(Item::Link { target })
        } else if kind.is_file() {
            let metadata = entry.metadata()?;
            Some(Item::File(FileItem {
                stamp: Stamp::of(&metadata),
                hash: UNKNOWN_HASH,
                origin: origin_of(&metadata, self.now),
                identity: 0,
            }))
        } else {
            None
        })
    }
}

/// The identity of one of the user's files. A file that was changed just before `now` has none,
/// since another change could go unseen.
pub(crate) fn origin_of(metadata: &Metadata, now: SystemTime) -> Option<u64> {
    let changed = Duration::new(
        metadata.ctime().try_into().ok()?,
        metadata.ctime_nsec() as u32,
    );
    let is_settled = changed + TIME_GRANULARITY <= now.duration_since(UNIX_EPOCH).ok()?;
    is_settled.then(|| identity_of(metadata))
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
    for Entry { path, item } in &manifest.entries {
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
