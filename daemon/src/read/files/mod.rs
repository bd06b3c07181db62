//! All file access of the sources. Paths are relative to a root, so that every source works under
//! `--root`, and all that is read can be copied into a capture.
//!
//! One run of a source is a *pass*. A pass that may block runs on a helper thread, and opens its
//! files afresh. [`Files::reread`] keeps the kernel's files open, since reading those never waits.
//! If it could keep all that a source asked for, the next pass runs on the main thread. Where such
//! a pass would have to wait after all, it fails with [`ReadError::WouldBlock`], and is done again
//! on a helper thread.

mod buffer;
mod error;
mod file_system;

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Errno;

use self::buffer::Buffer;
pub(crate) use self::error::ReadError;
use self::error::means_absent;
use self::file_system::{is_kernel_file, is_local_path};
use super::parse;
use super::recorder::Recorder;

/// How long a kernel file that was absent is taken to be absent still.
const RECHECK_ABSENT_AFTER: Duration = Duration::from_secs(10);
/// How long a directory is taken to stay on a local file system.
const RECHECK_LOCAL_AFTER: Duration = Duration::from_secs(300);

/// What is kept about a path, so that the next pass need not block.
enum Kept {
    /// A kernel file that is held open.
    Open(File),
    /// A kernel file that this kernel lacks, or has switched off.
    Absent { errno: i32, checked_at: Instant },
    /// A file that is missing from a local file system, where looking for it again does not wait.
    MissingLocally { since: Instant },
}

/// One source's descriptors and read buffer.
pub(crate) struct Files {
    root: PathBuf,
    recorder: Option<Arc<Recorder>>,
    buffer: Buffer,
    /// Keyed by path. A source has so few that a list is the fastest to search.
    kept: Vec<(String, Kept)>,
    /// Whether `kept` covers all that the last pass asked to have kept.
    all_kept: bool,
    may_block: bool,
    /// Set if this pass could not open a file for lack of descriptors or memory.
    shortage: Cell<Option<Errno>>,
}

// What the sampler calls around a pass.
impl Files {
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            recorder: None,
            buffer: Buffer::default(),
            kept: Vec::new(),
            all_kept: false,
            may_block: false,
            shortage: Cell::new(None),
        }
    }

    /// Copies all that is read to `recorder`.
    pub(crate) fn recorded_by(self, recorder: Option<Arc<Recorder>>) -> Self {
        Self { recorder, ..self }
    }

    /// Whether the last pass's calls of [`Files::reread`] and [`Files::has_appeared`] can be
    /// repeated without waiting.
    pub(crate) fn cannot_block(&self) -> bool {
        let any_expired = self.kept.iter().any(|(_, kept)| match kept {
            Kept::MissingLocally { since } => since.elapsed() > RECHECK_LOCAL_AFTER,
            Kept::Open(_) | Kept::Absent { .. } => false,
        });
        self.all_kept && !any_expired
    }

    /// Makes the next pass one that may block.
    pub(crate) fn forget(&mut self) {
        self.all_kept = false;
    }

    /// Starts a pass. A pass that may block opens everything afresh.
    pub(crate) fn begin(&mut self, may_block: bool) {
        self.may_block = may_block;
        if may_block {
            self.kept.clear();
            self.all_kept = true;
        }
    }

    /// Ends a pass, and fails it if the daemon ran out of descriptors or memory. A source takes an
    /// optional file that it cannot open for one that is absent, so its value would then be wrong.
    pub(crate) fn end(&mut self) -> Result<(), ReadError> {
        match self.shortage.take() {
            Some(errno) => Err(ReadError::OutOfResources(errno.into())),
            None => Ok(()),
        }
    }

    /// Frees the buffer of a source that is seldom read.
    pub(crate) fn shrink(&mut self) {
        self.buffer = Buffer::default();
    }
}

// What a source calls at every sample.
impl Files {
    /// Whether this pass is on a helper thread.
    pub(crate) fn may_block(&self) -> bool {
        self.may_block
    }

    /// Reads a file that is read at every sample, through a kept descriptor.
    ///
    /// Only the kernel's own files are kept. Any other may be replaced by a rename, and may block.
    pub(crate) fn reread(&mut self, path: &str) -> Result<&[u8], ReadError> {
        if let Some(index) = self.index_of_kept(path) {
            return self.read_kept(path, index);
        }
        if !self.may_block {
            return Err(ReadError::WouldBlock);
        }

        let file = self
            .open(path)
            .map_err(|cause| self.remember_failure(path, cause))?;
        if is_kernel_file(&file) {
            self.kept.push((path.into(), Kept::Open(file)));
            self.read_kept(path, self.kept.len() - 1)
        } else {
            self.all_kept = false;
            self.read_opened(path, file)
        }
    }

    /// Whether a file that is seldom there exists. If it does, this pass may block, and can read
    /// it.
    ///
    /// While the file is missing from a local file system, looking for it needs no helper thread.
    pub(crate) fn has_appeared(&mut self, path: &str) -> Result<bool, ReadError> {
        if !self.may_block {
            if self.index_of_kept(path).is_some() && is_missing(&self.root.join(path)) {
                return Ok(false);
            }
            return Err(ReadError::WouldBlock);
        }

        let full_path = self.root.join(path);
        let exists = match full_path.symlink_metadata() {
            Ok(_) => true,
            Err(cause) if means_absent(&cause) => false,
            Err(cause) => {
                self.all_kept = false;
                return Err(ReadError::io(path, cause));
            }
        };
        if !exists && self.is_live() && is_local_path(&full_path) {
            let since = Instant::now();
            self.kept
                .push((path.into(), Kept::MissingLocally { since }));
        } else {
            self.all_kept = false;
        }
        Ok(exists)
    }

    fn index_of_kept(&self, path: &str) -> Option<usize> {
        self.kept.iter().position(|(known, _)| known == path)
    }

    fn read_kept(&mut self, path: &str, index: usize) -> Result<&[u8], ReadError> {
        let (_, kept) = &mut self.kept[index];
        match kept {
            Kept::Open(file) => match self.buffer.read_kernel_file(file) {
                Ok(()) => Ok(self.recorded_content(path)),
                Err(cause) => {
                    self.kept.swap_remove(index);
                    Err(self.remember_failure(path, cause))
                }
            },
            Kept::Absent { errno, checked_at } => {
                if checked_at.elapsed() > RECHECK_ABSENT_AFTER {
                    *checked_at = Instant::now();
                    // Looking for a name in /proc or /sys does not wait. Any error but a missing
                    // name can only be checked by opening the file, which the next pass then does.
                    let was_missing = *errno == Errno::NOENT.raw_os_error();
                    if !was_missing || self.root.join(path).exists() {
                        self.all_kept = false;
                    }
                }
                Err(ReadError::io(path, io::Error::from_raw_os_error(*errno)))
            }
            Kept::MissingLocally { .. } => Err(ReadError::WouldBlock),
        }
    }

    /// Turns `cause` into the error to report. A file that this kernel lacks is remembered, so that
    /// it does not cost a helper thread at every sample.
    fn remember_failure(&mut self, path: &str, cause: io::Error) -> ReadError {
        match cause.raw_os_error() {
            Some(errno) if means_absent(&cause) && self.is_live() => {
                let checked_at = Instant::now();
                self.kept
                    .push((path.into(), Kept::Absent { errno, checked_at }));
            }
            _ => self.all_kept = false,
        }
        ReadError::io(path, cause)
    }
}

// What a source calls in a pass that may block.
impl Files {
    /// Whether the root is that of the running machine, so that system calls describe it too.
    pub(crate) fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Closes the files that [`Files::reread`] has kept. The next pass may then block too.
    pub(crate) fn close_kept(&mut self) {
        self.kept.clear();
        self.all_kept = false;
    }

    /// Opens a file and reads it to its end.
    pub(crate) fn read(&mut self, path: &str) -> Result<&[u8], ReadError> {
        let file = self
            .open(path)
            .map_err(|cause| ReadError::io(path, cause))?;
        self.read_opened(path, file)
    }

    /// The trimmed text of a file that a machine need not have.
    pub(crate) fn text(&mut self, path: &str) -> Option<&str> {
        let content = self.read(path).ok()?;
        let text = str::from_utf8(content).ok()?;
        Some(text.trim_matches(['\0', ' ', '\t', '\n']))
    }

    /// The number in a file that a machine need not have.
    pub(crate) fn number(&mut self, path: &str) -> Option<u64> {
        parse::number(self.text(path)?.as_bytes())
    }

    /// The names in a directory for which `is_wanted` holds, sorted.
    pub(crate) fn list(
        &self,
        path: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, ReadError> {
        let entries = self
            .note_shortage(fs::read_dir(self.root.join(path)))
            .map_err(|cause| ReadError::io(path, cause))?;
        let mut names: Vec<String> = entries
            .map_while(Result::ok)
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| is_wanted(name))
            .collect();
        names.sort_unstable();

        if let Some(recorder) = &self.recorder {
            recorder.entry(path);
            for name in &names {
                recorder.entry(&format!("{path}/{name}"));
            }
        }
        Ok(names)
    }

    /// The numbers N of the entries `<prefix>N` in a directory, ascending.
    pub(crate) fn numbered(&self, path: &str, prefix: &str) -> Result<Vec<u32>, ReadError> {
        let names = self.list(path, |name| number_after(prefix, name).is_some())?;
        let mut numbers: Vec<u32> = names
            .iter()
            .filter_map(|name| number_after(prefix, name))
            .collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn exists(&self, path: &str) -> bool {
        let exists = self.metadata(path).is_ok();
        if exists && let Some(recorder) = &self.recorder {
            recorder.entry(path);
        }
        exists
    }

    /// The metadata of what `path` leads to. A capture does not record it.
    pub(crate) fn metadata(&self, path: &str) -> io::Result<fs::Metadata> {
        self.root.join(path).metadata()
    }

    /// Whether both paths lead to the same file or directory.
    pub(crate) fn is_same_file(&self, path: &str, other_path: &str) -> bool {
        let Ok(one) = self.metadata(path) else {
            return false;
        };
        self.metadata(other_path)
            .is_ok_and(|other| one.dev() == other.dev() && one.ino() == other.ino())
    }

    /// Whether `path` itself is a regular file, and not a link, a pipe or a directory.
    pub(crate) fn is_regular_file(&self, path: &str) -> bool {
        let metadata = self.root.join(path).symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.is_file())
    }

    /// The recorder, during a capture. A source that learns something without reading a file gives
    /// it a file from which a replay learns the same.
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    fn open(&self, path: &str) -> io::Result<File> {
        self.note_shortage(File::open(self.root.join(path)))
    }

    /// Passes `opened` through, and notes for [`Files::end`] if it failed for lack of resources.
    fn note_shortage<T>(&self, opened: io::Result<T>) -> io::Result<T> {
        let errno = opened.as_ref().err().and_then(Errno::from_io_error);
        if matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) {
            self.shortage.set(errno);
        }
        opened
    }

    fn read_opened(&mut self, path: &str, file: File) -> Result<&[u8], ReadError> {
        self.buffer
            .read_any_file(file)
            .map_err(|cause| ReadError::io(path, cause))?;
        Ok(self.recorded_content(path))
    }

    /// The content that has just been read from `path`. A capture gets a copy.
    fn recorded_content(&self, path: &str) -> &[u8] {
        let content = self.buffer.content();
        if let Some(recorder) = &self.recorder {
            recorder.file(path, content);
        }
        content
    }
}

/// Whether nothing has this name, not even a dangling link.
fn is_missing(path: &Path) -> bool {
    statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW).is_err_and(|errno| means_absent(&errno.into()))
}

fn number_after(prefix: &str, name: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// The running machine's files, in a pass that may block.
    fn live_files() -> Files {
        let mut files = Files::new(Path::new("/"));
        files.begin(true);
        files
    }

    fn first_word_of_last_line(text: &[u8]) -> Option<&[u8]> {
        let last_line = parse::lines(text.trim_ascii()).last()?;
        parse::words(last_line).next()
    }

    #[test]
    fn kernel_files_are_kept_and_others_are_opened_each_time() {
        let mut live = live_files();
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
        let path = format!("{}/drain", tree.root().display());
        let mut live = live_files();
        assert!(!live.has_appeared(&path).unwrap());

        tree.write("drain", "");
        live.begin(false);
        let on_main_thread = live.has_appeared(&path);
        assert!(matches!(on_main_thread, Err(ReadError::WouldBlock)));

        live.begin(true);
        assert!(live.has_appeared(&path).unwrap());
        assert!(!live.cannot_block());
    }

    #[test]
    fn a_kernel_file_of_many_pages_is_read_whole_with_any_buffer() {
        let paths = [
            "proc/vmstat",
            "proc/meminfo",
            "proc/devices",
            "proc/diskstats",
        ];
        let mut files = live_files();
        // The buffer grows during the first round, and has its full size in the second.
        for path in paths.repeat(2) {
            let Ok(expected) = fs::read(format!("/{path}")) else {
                continue;
            };
            assert_eq!(
                first_word_of_last_line(files.reread(path).unwrap()),
                first_word_of_last_line(&expected),
                "{path}"
            );
        }
    }

    #[test]
    fn a_large_file_is_read_whole_and_an_endless_one_is_refused() {
        let large = "x".repeat(100_000);
        let tree = Tree::new(&[("large", &large)]);
        assert_eq!(tree.files().read("large").unwrap().len(), large.len());

        let error = live_files().read("dev/zero").unwrap_err();
        assert_eq!(
            error.to_string(),
            "/dev/zero: larger than the limit of 16 MiB"
        );
    }
}
