//! The one door to the file system. Paths are relative to the root, so every source works under `--root`.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Unavailable, UnavailableCode};
use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Errno;

use crate::read::recorder::Recorder;

/// /proc/cpuinfo of the largest machine that Linux supports is smaller.
const MAX_FILE_BYTES: usize = 16 << 20;
/// How long a kernel file that is missing is taken to be missing still.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// How long a directory is taken to stay on a local disk.
const LOCAL_FOR: Duration = Duration::from_secs(300);
/// The kernel fills a page with a file's records, unless the next does not fit. None is as long as this.
const LONGEST_RECORD: usize = 2048;
/// The magic numbers of procfs, sysfs, and cgroupfs 1 and 2. The kernel makes their files up from memory, so
/// reading them does not wait. A file that lxcfs has mounted over one in /proc is not among them.
const KERNEL_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x0027_e0eb, 0x6367_7270];
/// Those of ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs, which remember that a name is missing.
const LOCAL_FILE_SYSTEMS: [u32; 6] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0x0102_1994,
    0x794c_7630,
];

/// Why a source has no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("/{path}: {cause}")]
    Io { path: String, cause: io::Error },
    #[error("/{0}: not in the kernel's format")]
    Format(&'static str),
    #[error("the daemon could not open a file: {0}")]
    Starved(io::Error),
    #[error("/{0}: not a limit that can be understood")]
    Limit(String),
    #[error("the cgroup {0}, which the config names, does not exist")]
    NoCgroup(String),
    #[error("the daemon could not start a thread for it, or its reader crashed")]
    Lost,
    /// The pass must be done again on a helper thread.
    #[error("it would have to wait")]
    WouldBlock,
}

impl ReadError {
    fn io(path: &str, cause: io::Error) -> Self {
        Self::Io {
            path: path.trim_start_matches('/').into(),
            cause,
        }
    }

    pub(crate) fn gap(&self, source: &str) -> Unavailable {
        Unavailable::new(source, UnavailableCode::Failed, self.to_string())
    }

    /// "Not here", as opposed to "broken". A feature that is switched off counts as not here.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if
 matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::Unsupported))
    }
}

enum Kept {
    Open(File),
    Failed {
        errno: i32,
        at: Instant,
    },
    /// It is missing from a local disk.
    Awaited(Instant),
}

/// One source's descriptors and read buffer.
pub(crate) struct Files {
    root: PathBuf,
    recorder: Option<Arc<Recorder>>,
    buffer: Vec<u8>,
    kept: Vec<(String, Kept)>,
    /// Whether all that `reread` was asked for in the last pass could be kept.
    all_kept: bool,
    may_block: bool,
    /// Set if this pass could not open a file through a fault of ours.
    starved: Cell<Option<Errno>>,
}

impl Files {
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            recorder: None,
            buffer: Vec::new(),
            kept: Vec::new(),
            all_kept: false,
            may_block: false,
            starved: Cell::new(None),
        }
    }

    /// Copies all that is read to `recorder`.
    pub(crate) fn recorded_by(self, recorder: Option<Arc<Recorder>>) -> Self {
        Self { recorder, ..self }
    }

    /// Whether this is the running machine, so that system calls describe it too.
    pub(crate) fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Whether the last pass's `reread`s can be repeated without opening a file or leaving the kernel.
    pub(crate) fn cannot_block(&self) -> bool {
        let is_current =
            |kept: &Kept| !matches!(kept, Kept::Awaited(at) if at.elapsed() > LOCAL_FOR);
        self.all_kept && self.kept.iter().all(|(_, kept)| is_current(kept))
    }

    /// Makes the next pass one that may block.
    pub(crate) fn forget(&mut self) {
        self.all_kept = false;
    }

    /// Starts a pass. In one that may block, everything is opened afresh.
    pub(crate) fn begin(&mut self, may_block: bool) {
        self.may_block = may_block;
        if may_block {
            self.kept.clear();
            self.all_kept = true;
        }
    }

    /// Ends a pass. A source takes an optional file that it cannot open for one that is not there, which
    /// would be a wrong answer if we had run out of descriptors.
    pub(crate) fn end(&mut self) -> Result<(), ReadError> {
        self.starved
            .take()
            .map_or(Ok(()), |errno| Err(ReadError::Starved(errno.into())))
    }

    fn watch<T>(&self, opened: io::Result<T>) -> io::Result<T> {
        let errno = opened.as_ref().err().and_then(Errno::from_io_error);
        if matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) {
            self.starved.set(errno);
        }
        opened
    }

    fn open(&self, path: &str) -> io::Result<File> {
        self.watch(File::open(self.root.join(path)))
    }

    /// Whether this pass is on a helper thread.
    pub(crate) fn may_block(&self) -> bool {
        self.may_block
    }

    /// Frees the buffer of a source that is read seldom.
    pub(crate) fn shrink(&mut self) {
        self.buffer = Vec::new();
    }

    /// Reads a file that is read at every sample, through a kept descriptor.
    ///
    /// Only the kernel's own files are kept. Any other may be replaced by a rename, and may block.
    pub(crate) fn reread(&mut self, path: &str) -> Result<&[u8], ReadError> {
        let place = match self.kept.iter().position(|(known, _)| known == path) {
            Some(place) => place,
            None if !self.may_block => return Err(ReadError::WouldBlock),
            None => match self.open(path) {
                Ok(file) if is_on(&file, &KERNEL_FILE_SYSTEMS) => {
                    self.kept.push((path.into(), Kept::Open(file)));
                    self.kept.len() - 1
                }
                Ok(file) => {
                    self.all_kept = false;
                    return self.read_opened(path, file);
                }
                Err(cause) => return Err(self.remember(path, cause)),
            },
        };
        let outcome = match &mut self.kept[place].1 {
            Kept::Open(file) => fill(&mut self.buffer, LONGEST_RECORD, |space, offset| {
                file.read_at(space, offset)
            }),
            Kept::Awaited(_) => return Err(ReadError::WouldBlock),
            Kept::Failed { errno, at } => {
                // To look for a name in /proc or /sys does not wait either.
                if at.elapsed() > RETRY_AFTER {
                    let is_there =
                        *errno != Errno::NOENT.raw_os_error() || self.root.join(path).exists();
                    self.all_kept &= !is_there;
                    *at = Instant::now();
                }
                return Err(ReadError::io(path, io::Error::from_raw_os_error(*errno)));
            }
        };
        match outcome {
            Ok(length) => Ok(self.content(path, length)),
            Err(cause) => {
                self.kept.swap_remove(place);
                Err(self.remember(path, cause))
            }
        }
    }

    /// Whether a file that is seldom there is there now. If so, this pass may block, and can read it.
    ///
    /// While it is missing from a local disk, looking for it needs no helper thread.
    pub(crate) fn has_appeared(&mut self, path: &str) -> Result<bool, ReadError> {
        if !self.may_block && !self.kept.iter().any(|(known, _)| known == path) {
            return Err(ReadError::WouldBlock);
        }
        // The usual answer, for which no error need be built.
        if !self.may_block
            && statat(CWD, self.root.join(path), AtFlags::SYMLINK_NOFOLLOW).err()
                == Some(Errno::NOENT)
        {
            return Ok(false);
        }
        let whole = self.root.join(path);
        let missing = match whole
            .symlink_metadata()
            .map_err(|cause| ReadError::io(path, cause))
        {
            Err(error) if error.is_absent() => true,
            _ if !self.may_block => return Err(ReadError::WouldBlock),
            found => found
                .map(|_| false)
                .inspect_err(|_| self.all_kept = false)?,
        };
        if self.may_block {
            let directory = || {
                whole
                    .ancestors()
                    .skip(1)
                    .find_map(|above| File::open(above).ok())
            };
            if missing
                && self.is_live()
                && directory().is_some_and(|above| is_on(&above, &LOCAL_FILE_SYSTEMS))
            {
                self.kept.push((path.into(), Kept::Awaited(Instant::now())));
            } else {
                self.all_kept = false;
            }
        }
        Ok(!missing)
    }

    /// Notes a file that this kernel lacks, so that it does not cost a helper thread at every sample.
    fn remember(&mut self, path: &str, cause: io::Error) -> ReadError {
        let errno = cause.raw_os_error();
        let error = ReadError::io(path, cause);
        match errno {
            Some(errno) if error.is_absent() && self.is_live() => {
                self.kept.push((
                    path.into(),
                    Kept::Failed {
                        errno,
                        at: Instant::now(),
                    },
                ));
            }
            _ => self.all_kept = false,
        }
        error
    }

    /// Opens a file and reads it to its end.
    pub(crate) fn read(&mut self, path: &str) -> Result<&[u8], ReadError> {
        let file = self
            .open(path)
            .map_err(|cause| ReadError::io(path, cause))?;
        self.read_opened(path, file)
    }

    fn read_opened(&mut self, path: &str, mut file: File) -> Result<&[u8], ReadError> {
        let length = fill(&mut self.buffer, 0, |space, _| file.read(space))
            .map_err(|cause| ReadError::io(path, cause))?;
        Ok(self.content(path, length))
    }

    fn content(&self, path: &str, length: usize) -> &[u8] {
        let content = &self.buffer[..length];
        self.recorder
            .iter()
            .for_each(|recorder| recorder.file(path, content));
        content
    }

    /// Gives a capture the path and content of a file from which a replay learns what was found another way.
    pub(crate) fn record(&self, file: impl FnOnce() -> (String, String)) {
        if let Some(recorder) = &self.recorder {
            let (path, content) = file();
            recorder.file(&path, content.as_bytes());
        }
    }

    /// Whether both paths lead to the same thing.
    pub(crate) fn are_one(&self, path: &str, other: &str) -> bool {
        let identity = |path| {
            self.metadata(path)
                .map(|about| (about.dev(), about.ino()))
                .ok()
        };
        identity(path).is_some_and(|one| identity(other) == Some(one))
    }

    /// Whether `path` is a file of its own, and no link, pipe or directory.
    pub(crate) fn is_plain(&self, path: &str) -> bool {
        self.root
            .join(path)
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file())
    }

    /// The trimmed text of a file that a machine need not have.
    pub(crate) fn text(&mut self, path: &str) -> Option<&str> {
        str::from_utf8(self.read(path).ok()?)
            .ok()
            .map(|text| text.trim_matches(['\0', ' ', '\t', '\n']))
    }

    /// The number in a file that a machine need not have.
    pub(crate) fn number(&mut self, path: &str) -> Option<u64> {
        crate::read::parse::number(self.text(path)?.as_bytes())
    }

    /// The `wanted` names in a directory, sorted.
    pub(crate) fn list(
        &self,
        path: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, ReadError> {
        let entries = self
            .watch(fs::read_dir(self.root.join(path)))
            .map_err(|cause| ReadError::io(path, cause))?;
        let names = entries
            .map_while(Result::ok)
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| wanted(name)).collect();
        names.sort_unstable();
        if let Some(recorder) = &self.recorder {
            recorder.entry(path);
            names
                .iter()
                .for_each(|name| recorder.entry(&format!("{path}/{name}")));
        }
        Ok(names)
    }

    /// The numbers N of the entries `<prefix>N` in a directory, ascending.
    pub(crate) fn numbered(&self, path: &str, prefix: &str) -> Result<Vec<u32>, ReadError> {
        let number = |name: &str| name.strip_prefix(prefix)?.parse::<u32>().ok();
        let names = self.list(path, |name| number(name).is_some())?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| number(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn exists(&self, path: &str) -> bool {
        let exists = self.metadata(path).is_ok();
        self.recorder
            .iter()
            .filter(|_| exists)
            .for_each(|recorder| recorder.entry(path));
        exists
    }

    pub(crate) fn metadata(&self, path: &str) -> io::Result<fs::Metadata> {
        self.root.join(path).metadata()
    }
}

fn is_on(file: &File, file_systems: &[u32]) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|fs| file_systems.contains(&(fs.f_type as u32)))
}

/// Reads until the end, and gives the length. In /proc a short read is the end only if it has under `last_bytes`.
fn fill(
    buffer: &mut Vec<u8>,
    last_bytes: usize,
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut length = 0;
    loop {
        if length == buffer.len() {
            if length >= MAX_FILE_BYTES {
                *buffer = Vec::new();
                return Err(io::Error::other(format!(
                    "larger than the limit of {} MiB",
                    MAX_FILE_BYTES >> 20
                )));
            }
            buffer.resize((2 * length).max(1024), 0);
        }
        match read(&mut buffer[length..], length as u64) {
            Ok(0) => return Ok(length),
            Ok(count) if count < last_bytes && length + count < buffer.len() => {
                return Ok(length + count);
            }
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn kernel_files_are_kept_and_others_are_opened_each_time() {
        let mut live = Files::new(Path::new("/"));
        live.begin(true);
        assert!(live.reread("proc/stat").unwrap().starts_with(b"cpu "));
        assert!(live.reread("proc/no-such-file").unwrap_err().is_absent());
        assert!(live.reread("proc/stat").unwrap().starts_with(b"cpu "));
        assert!(live.cannot_block());

        let tree = Tree::new(&[("proc/stat", "one")]);
        let mut files = tree.files();
        assert_eq!(files.reread("proc/stat").unwrap(), b"one");
        assert!(!files.cannot_block());
    }

    #[test]
    fn a_file_that_appears_is_not_read_on_the_main_thread() {
        let tree = Tree::new(&[]);
        let (mut live, path) = (
            Files::new(Path::new("/")),
            format!("{}/drain", tree.root().display()),
        );
        live.begin(true);
        assert!(!live.has_appeared(&path).unwrap());
        tree.write("drain", "");
        live.begin(false);
        assert!(matches!(
            live.has_appeared(&path),
            Err(ReadError::WouldBlock)
        ));
        live.begin(true);
        assert!(live.has_appeared(&path).unwrap() && !live.cannot_block());
    }

    #[test]
    fn a_kernel_file_of_many_pages_is_read_whole_with_any_buffer() {
        let mut files = Files::new(Path::new("/"));
        files.begin(true);
        for path in [
            "proc/vmstat",
            "proc/meminfo",
            "proc/devices",
            "proc/diskstats",
        ]
        .repeat(2)
        {
            let Ok(expected) = fs::read(format!("/{path}")) else {
                continue;
            };
            let last_word = |text: &[u8]| {
                crate::read::parse::words(crate::read::parse::lines(text.trim_ascii()).last()?)
                    .next()
                    .map(<[u8]>::to_vec)
            };
            assert_eq!(
                last_word(files.reread(path).unwrap()),
                last_word(&expected),
                "{path}"
            );
        }
    }

    #[test]
    fn a_large_file_is_read_whole_and_an_endless_one_is_refused() {
        let large = "x".repeat(100_000);
        assert_eq!(
            Tree::new(&[("f", &large)]).files().read("f").unwrap().len(),
            large.len()
        );
        let error = Files::new(Path::new("/")).read("dev/zero").unwrap_err();
        assert_eq!(
            error.to_string(),
            "/dev/zero: larger than the limit of 16 MiB"
        );
    }
}
