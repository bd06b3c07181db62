//! Keeps a host's history of benchmarks, and its record of hardware, in the state directory. Many
//! hosts may share that.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind, Read};
use std::marker::PhantomData;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use rollcall_schemas::model::{Unavailable, UnavailableCode};
use rollcall_support::file::{is_draft, write_atomically};
use rollcall_support::os::{path_variable, state_home};
use rollcall_support::slow_file::{USUAL_TIMEOUT, access_within};
use rustix::fs::Access;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::baseline::{self, HardwareRecord};
use super::history::{self, Entry, History, unix_s};
use crate::config::Settings;

const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall";
const MAX_FILE_BYTES: u64 = 8 << 20;
/// So much of a host's name goes into its file's name, which then stays under 255 bytes.
const MAX_HOST_NAME_BYTES: usize = 70;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Longer than the wait for the lock, so that only a mount that hangs meets it.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(30);
/// A draft of this age was left by a writer that was killed. A younger one may be that of another
/// host, which is still writing it.
const DRAFT_MAX_AGE: Duration = Duration::from_secs(3600);

/// Why the history of a host's benchmarks could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    /// No state directory is named, and the usual ones do not apply.
    #[error("there is no state directory; name one with --state-dir")]
    NoDirectory,
    /// The system refused to read or write the file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The history's file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The file is not a history. It is set aside when the next result is stored.
    #[error("{}: damaged: not a history from line {line} on", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The history's file.
        path: PathBuf,
        /// The first line that could not be understood.
        line: usize,
    },
    /// The file has a later version of the format, and is left as it is.
    #[error("{}: written by a later release, in version {version} of the format", path.display())]
    #[non_exhaustive]
    LaterVersion {
        /// The history's file.
        path: PathBuf,
        /// The file's version.
        version: u32,
    },
    /// The thread that was to write the file ended early, as when the runtime shuts down.
    #[error("the writing was interrupted")]
    Interrupted,
}

impl HistoryError {
    fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io {
            path: path.into(),
            cause,
        }
    }
}

impl Settings {
    /// The directory in which this user's results of benchmarks are stored: `state_dir`, or else
    /// the usual place. There is no usual place under another `root`.
    pub fn state_directory(&self) -> Option<PathBuf> {
        state_directories(self).into_iter().next()
    }
}

/// The directories that are read. The first is also written.
fn state_directories(settings: &Settings) -> Vec<PathBuf> {
    let named = settings.state_dir.clone();
    if let Some(directory) = named.or_else(|| path_variable("ROLLCALL_STATE_DIR")) {
        return vec![directory];
    }
    // What was measured here says nothing of the machine whose files lie under another root.
    if settings.root != Path::new("/") {
        return Vec::new();
    }

    let may_write_system_directory = rustix::process::geteuid().is_root()
        || rustix::fs::access(SYSTEM_DIRECTORY, Access::WRITE_OK).is_ok();
    if !may_write_system_directory && let Some(state_home) = state_home() {
        return vec![state_home.join("rollcall"), SYSTEM_DIRECTORY.into()];
    }
    vec![SYSTEM_DIRECTORY.into()]
}

/// What one file holds. The default stands for a file that does not exist.
pub(crate) trait Record: Default + Serialize + DeserializeOwned + Send + 'static {
    /// What the file's name starts with.
    const NAME: &str;
    const VERSION: u32;
}

impl Record for History {
    const NAME: &str = "benchmarks";
    const VERSION: u32 = history::VERSION;
}

impl Record for HardwareRecord {
    const NAME: &str = "hardware";
    const VERSION: u32 = baseline::VERSION;
}

/// The files that hold one kind of this host's records.
pub(crate) struct Store<R> {
    /// All are read. The first is also written.
    paths: Vec<PathBuf>,
    record: PhantomData<R>,
}

impl<R: Record> Store<R> {
    pub(crate) fn of(settings: &Settings) -> Self {
        let name = file_name(R::NAME, rustix::system::uname().nodename().to_bytes());
        let directories = state_directories(settings);
        Self {
            paths: directories.iter().map(|path| path.join(&name)).collect(),
            record: PhantomData,
        }
    }

    /// Changes the record under a lock, and returns its file. This blocks.
    pub(crate) fn update(
        &self,
        change: impl FnOnce(&mut R) + Send + 'static,
    ) -> Result<&Path, HistoryError> {
        let path = self.paths.first().ok_or(HistoryError::NoDirectory)?;
        within(path, UPDATE_TIMEOUT, |path| update(path, change))?;
        Ok(path)
    }

    /// Whether one of the files that are only read exists. This blocks.
    pub(crate) fn has_record_of_others(&self) -> bool {
        self.paths.iter().skip(1).any(|path| path.exists())
    }

    /// The records that can be read. `trouble` gets the reason why one cannot. This blocks.
    pub(super) fn read_all(
        &self,
        cache: &mut RecordCache<R>,
        trouble: &mut Option<Unavailable>,
    ) -> Vec<Arc<R>> {
        let earlier = std::mem::take(cache);
        let mut records = Vec::new();
        for (index, path) in self.paths.iter().enumerate() {
            let content = if self.is_at_home(index) {
                within(path, USUAL_TIMEOUT, read_content)
            } else {
                read_content(path)
            };
            let record = match content {
                Ok(Some(content)) => cache.add(path, &content, &earlier),
                Ok(None) => Ok(Arc::default()),
                Err(error) => Err(error),
            };
            match record {
                Ok(record) => records.push(record),
                // A user with a directory of their own need not have access to the system's.
                Err(HistoryError::Io { .. }) if index > 0 => {}
                Err(error) => {
                    let code = UnavailableCode::Failed;
                    *trouble = Some(Unavailable::new(R::NAME, code, error.to_string()));
                }
            }
        }
        records
    }

    /// Leaves the file in the user's home, if there is one, out of what is read.
    pub(super) fn skip_home(&mut self) {
        if self.is_at_home(0) {
            self.paths.remove(0);
        }
    }

    /// Whether the file with this index lies in the user's home.
    fn is_at_home(&self, index: usize) -> bool {
        index == 0 && self.paths.len() > 1
    }
}

impl Store<History> {
    /// Adds a run to this host's history, and returns the history's file.
    pub(crate) async fn add_run(
        settings: Arc<Settings>,
        entry: Entry,
    ) -> Result<PathBuf, HistoryError> {
        let storing = tokio::task::spawn_blocking(move || {
            let store = Self::of(&settings);
            let path = store.update(move |history| history.add(&entry, unix_s()))?;
            Ok(path.to_owned())
        });
        storing.await.unwrap_or(Err(HistoryError::Interrupted))
    }
}

/// The records of the last reading. Their files seldom change, and to parse one costs far more than
/// to read it.
#[derive(Default)]
pub(super) struct RecordCache<R> {
    by_digest_of_content: BTreeMap<u64, Arc<R>>,
}

impl<R: Record> RecordCache<R> {
    /// Adds the record in `content`, which was read from `path`, and returns it. It is parsed only
    /// if `earlier` does not have it.
    fn add(&mut self, path: &Path, content: &[u8], earlier: &Self) -> Result<Arc<R>, HistoryError> {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(content);
        let record = match earlier.by_digest_of_content.get(&digest) {
            Some(record) => Arc::clone(record),
            None => Arc::new(parse(path, content)?),
        };
        self.by_digest_of_content
            .insert(digest, Arc::clone(&record));
        Ok(record)
    }
}

/// Does `work` on a history whose mount may hang.
fn within<T: Send + 'static>(
    path: &Path,
    timeout: Duration,
    work: impl FnOnce(&Path) -> Result<T, HistoryError> + Send + 'static,
) -> Result<T, HistoryError> {
    let outcome = access_within(path, timeout, |path| Ok(work(path)));
    outcome.map_err(|cause| HistoryError::io(path, cause))?
}

fn update<R: Record>(path: &Path, change: impl FnOnce(&mut R)) -> Result<(), HistoryError> {
    let io_error = |cause| HistoryError::io(path, cause);
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory).map_err(io_error)?;
    }
    let _lock = lock_file(&path.with_extension("lock")).map_err(io_error)?;

    let mut history = match read(path) {
        Ok(history) => history,
        Err(HistoryError::Damaged { .. }) => {
            set_aside(path).map_err(io_error)?;
            R::default()
        }
        Err(error) => return Err(error),
    };
    change(&mut history);
    remove_abandoned_drafts(path);
    write(path, &history).map_err(io_error)
}

/// Unusual bytes of the host's name are escaped, so that no name can lead to another directory.
fn file_name(kind: &str, host: &[u8]) -> String {
    let mut name = String::new();
    for &byte in host.iter().take(MAX_HOST_NAME_BYTES) {
        if byte.is_ascii_alphanumeric() || b".-_".contains(&byte) {
            name.push(char::from(byte));
        } else {
            name += &format!("%{byte:02x}");
        }
    }
    format!("{kind}-{name}.json")
}

fn read<R: Record>(path: &Path) -> Result<R, HistoryError> {
    match read_content(path)? {
        Some(content) => parse(path, &content),
        None => Ok(R::default()),
    }
}

fn parse<R: Record>(path: &Path, content: &[u8]) -> Result<R, HistoryError> {
    /// All that every version of the format has in common.
    #[derive(serde::Deserialize)]
    struct Header {
        version: u32,
    }

    let damaged = |error: serde_json::Error| HistoryError::Damaged {
        path: path.into(),
        line: error.line(),
    };
    let Header { version } = serde_json::from_slice(content).map_err(damaged)?;
    if version > R::VERSION {
        let path = path.into();
        return Err(HistoryError::LaterVersion { path, version });
    }
    serde_json::from_slice(content).map_err(damaged)
}

/// The bytes of a file, or `None` if it does not exist.
fn read_content(path: &Path) -> Result<Option<Vec<u8>>, HistoryError> {
    match read_bytes(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(cause) => Err(HistoryError::io(path, cause)),
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Without the flag, a FIFO in the file's place would block for ever.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open(path)?;
    // An empty buffer would grow from 32 bytes, with a read for each doubling.
    let expected_bytes = file.metadata()?.len().min(MAX_FILE_BYTES);
    let mut bytes = Vec::with_capacity(expected_bytes as usize);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The file belongs to its writer. Everyone may read it, so the daemon's user sees what root has
/// stored, and can replace that in a directory of its own.
fn write(path: &Path, record: &impl Record) -> io::Result<()> {
    write_atomically(path, &serde_json::to_vec_pretty(record)?, None)
}

fn set_aside(damaged: &Path) -> io::Result<()> {
    let unix_ms = (unix_s() * 1000.0) as u64;
    let aside = damaged.with_extension(format!("json.damaged-{unix_ms}"));
    fs::rename(damaged, &aside)?;
    tracing::warn!("a damaged history is set aside as {}", aside.display());
    Ok(())
}

/// Removes the drafts that killed writers have left beside the history at `path`.
fn remove_abandoned_drafts(path: &Path) {
    // This is the first release's draft. It is written under the lock that the caller holds.
    let _ = fs::remove_file(path.with_extension("new"));

    let Some(Ok(entries)) = path.parent().map(fs::read_dir) else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if is_draft(&name.to_string_lossy()) && age(&entry).is_some_and(|age| age > DRAFT_MAX_AGE) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn age(entry: &fs::DirEntry) -> Option<Duration> {
    entry.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Takes a lock that lasts until the file is closed, so the kernel ends it with its holder. On a
/// file system without locks, the history is written without one.
fn lock_file(path: &Path) -> io::Result<File> {
    let file = open_lock_file(path)?;
    let start = Instant::now();
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if start.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other("another process holds its lock"));
        }
        std::thread::sleep(LOCK_POLL_INTERVAL);
    }
    Ok(file)
}

fn open_lock_file(path: &Path) -> io::Result<File> {
    let mut read_only = OpenOptions::new();
    read_only.read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK);
    match read_only.clone().write(true).create(true).open(path) {
        Ok(file) => Ok(file),
        // A file that another user has made can still be locked through a read-only descriptor.
        Err(cause) => read_only.open(path).map_err(|_| cause),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use super::*;
    use crate::fixture::Tree;

    /// A store whose file is `h.json`.
    fn store_in(tree: &Tree) -> Store<History> {
        Store {
            record: PhantomData,
            paths: vec![tree.root().join("h.json")],
        }
    }

    fn has_file_with(tree: &Tree, content: &str) -> bool {
        let mut entries = fs::read_dir(tree.root()).unwrap();
        entries.any(|entry| fs::read_to_string(entry.unwrap().path()).unwrap() == content)
    }

    #[test]
    fn a_damaged_file_is_set_aside() {
        let damaged = r#"{"version": 1, "mach"#;
        let tree = Tree::new(&[("h.json", damaged)]);
        let store = store_in(&tree);
        let path = store.update(|_| {}).unwrap();

        assert_eq!(read::<History>(path).unwrap(), History::default());
        assert!(has_file_with(&tree, damaged));
    }

    #[test]
    fn a_file_of_a_later_version_is_left_alone() {
        let later = r#"{"version": 2}"#;
        let tree = Tree::new(&[("h.json", later)]);
        let error = store_in(&tree).update(|_| {}).unwrap_err();

        assert!(matches!(
            error,
            HistoryError::LaterVersion { version: 2, .. }
        ));
        assert!(has_file_with(&tree, later));
    }

    #[test]
    fn a_file_is_parsed_again_only_when_its_content_has_changed() {
        let history = |uuid: &str| {
            let results = r#"{"plugins": {}, "benchmarks": {}, "faults": {}}"#;
            format!(r#"{{"version": 1, "machines": [], "gpus": {{"{uuid}": {results}}}}}"#)
        };
        let tree = Tree::new(&[("h.json", &history("a"))]);
        let store = store_in(&tree);
        let mut cache = RecordCache::default();
        let mut read_one = || store.read_all(&mut cache, &mut None).pop();

        let first = read_one().unwrap();
        assert!(Arc::ptr_eq(&read_one().unwrap(), &first));

        fs::write(&store.paths[0], history("b")).unwrap();
        assert_ne!(read_one().unwrap(), first);
        fs::write(&store.paths[0], "damaged").unwrap();
        assert_eq!(read_one(), None);
        fs::remove_file(&store.paths[0]).unwrap();
        assert_eq!(*read_one().unwrap(), History::default());
    }

    #[test]
    fn everyone_may_read_the_history() {
        let tree = Tree::new(&[]);
        let store = store_in(&tree);
        let metadata = store.update(|_| {}).unwrap().metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o644);
    }

    #[test]
    fn drafts_of_killed_writers_are_removed_and_another_hosts_fresh_one_is_not() {
        let tree = Tree::new(&[
            ("h.new", "left by the first release"),
            (".draft-0000000000000001.json", "left by a crash"),
            (".draft-0000000000000002.json", "being written"),
            ("other.json", "another host's history"),
            (".draft-thesis.tex", "a user's own file"),
        ]);
        for name in [
            ".draft-0000000000000001.json",
            "other.json",
            ".draft-thesis.tex",
        ] {
            let file = File::open(tree.root().join(name)).unwrap();
            file.set_modified(SystemTime::now() - 2 * DRAFT_MAX_AGE)
                .unwrap();
        }
        store_in(&tree).update(|_| {}).unwrap();

        assert!(!has_file_with(&tree, "left by the first release"));
        assert!(!has_file_with(&tree, "left by a crash"));
        assert!(has_file_with(&tree, "being written"));
        assert!(has_file_with(&tree, "a user's own file"));
        assert!(has_file_with(&tree, "another host's history"));
    }

    #[test]
    fn a_host_name_is_no_path() {
        assert_eq!(
            file_name("benchmarks", b"../n1 a"),
            "benchmarks-..%2fn1%20a.json"
        );
    }
}
