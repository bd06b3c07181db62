//! The folder of logs: each task's output, and the journal.
//!
//! A thread writes them, so that a slow disk holds up no heartbeat. It writes a task's output before
//! its line in the journal, and nothing after a failure. So a task that is recorded has its logs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use rollcall_launcher::CommandOutput;
use rollcall_support::os::error_text;
use tokio::sync::oneshot;

use super::journal::{self, JournalError, Keys, Successes};
use crate::sweep_event::TaskAttempt;

const JOURNAL: &str = "tasks.jsonl";
/// The extensions of standard output and standard error.
const EXTENSIONS: [&str; 2] = ["out", "err"];
/// Thousands of tasks may run, and a process often has only 1,024 descriptors.
const MAX_OPEN_FILES: usize = 128;
/// No task starts while so many have ended and are not recorded yet.
const MAX_UNRECORDED: usize = 1000;

/// Why a folder of logs cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum LogsError {
    #[error("{}: {}", .0.display(), error_text(.1))]
    Io(PathBuf, io::Error),
    #[error("{}: {}", .0.display(), .1)]
    Journal(PathBuf, JournalError),
    #[error("{}: another sweep is writing to it", .0.display())]
    InUse(PathBuf),
    #[error(
        "{}: it holds the logs of an earlier sweep; give --resume to go on with that, or name \
         another folder",
        .0.display()
    )]
    HasLogs(PathBuf),
}

/// The way to the thread that writes the folder.
pub(super) struct Logs {
    folder_id: u32,
    items: mpsc::Sender<Item>,
    shared: Arc<Shared>,
    /// It is dropped once the thread has let go of the folder.
    finished: oneshot::Receiver<()>,
}

#[derive(Default)]
struct Shared {
    unrecorded: AtomicUsize,
    failure: OnceLock<LogsError>,
}

enum Item {
    Output(u64, CommandOutput),
    Ended(TaskAttempt),
}

struct Writer {
    folder: PathBuf,
    journal: File,
    keys: Keys,
    /// Whether any task may find files of an earlier attempt under its number.
    is_resumed: bool,
    /// The tasks that run, and whose attempt has written something.
    tasks_with_output: HashSet<u64>,
    /// Some of their files, by task and extension.
    open_files: HashMap<(u64, &'static str), File>,
}

impl Logs {
    /// Takes the folder for this sweep, and reads what has succeeded there. This blocks.
    pub(super) fn open(
        folder: &Path,
        keys: Keys,
        resumes: bool,
    ) -> Result<(Self, Successes), LogsError> {
        let folder_error = |cause| LogsError::Io(folder.into(), cause);
        let path = folder.join(JOURNAL);
        let journal_error = |cause| LogsError::Io(path.clone(), cause);

        fs::create_dir_all(folder).map_err(folder_error)?;
        let mut options = File::options();
        let opened = options.read(true).append(true).create(true).open(&path);
        let mut journal = opened.map_err(journal_error)?;
        let metadata = journal.metadata().map_err(journal_error)?;
        if !metadata.is_file() {
            return Err(journal_error(io::Error::other("it is not a file")));
        }
        // On a file system without locks, the folder is written without one.
        if let Err(TryLockError::WouldBlock) = journal.try_lock() {
            return Err(LogsError::InUse(folder.into()));
        }
        let has_logs = metadata.len() > 0 || has_output_files(folder).map_err(folder_error)?;
        if has_logs && !resumes {
            return Err(LogsError::HasLogs(folder.into()));
        }

        let recorded = journal::read(BufReader::new(&journal), keys.clone());
        let recorded = recorded.map_err(|cause| LogsError::Journal(path.clone(), cause))?;
        journal
            .set_len(recorded.whole_bytes)
            .map_err(journal_error)?;
        if recorded.lacks_line_feed {
            journal.write_all(b"\n").map_err(journal_error)?;
        }

        let writer = Writer {
            folder: folder.into(),
            journal,
            keys,
            is_resumed: has_logs,
            tasks_with_output: HashSet::new(),
            open_files: HashMap::new(),
        };
        let logs = Self::start(writer, id_of(folder, &metadata)).map_err(folder_error)?;
        Ok((logs, recorded.successes))
    }

    fn start(writer: Writer, folder_id: u32) -> io::Result<Self> {
        let (items, to_write) = mpsc::channel();
        let (is_writing, finished) = oneshot::channel();
        let shared = Arc::new(Shared::default());
        let threads_shared = Arc::clone(&shared);
        std::thread::Builder::new()
            .name("logs".into())
            .spawn(move || {
                writer.write_all(to_write, &threads_shared);
                drop(is_writing);
            })?;
        Ok(Self {
            folder_id,
            items,
            shared,
            finished,
        })
    }

    /// A number that is the same for all sweeps that write to this folder.
    pub(super) fn folder_id(&self) -> u32 {
        self.folder_id
    }

    pub(super) fn write(&self, task: u64, output: CommandOutput) {
        let _ = self.items.send(Item::Output(task, output));
    }

    pub(super) fn record(&self, attempt: TaskAttempt) {
        self.shared.unrecorded.fetch_add(1, Ordering::Relaxed);
        let _ = self.items.send(Item::Ended(attempt));
    }

    pub(super) fn is_behind(&self) -> bool {
        self.shared.unrecorded.load(Ordering::Relaxed) >= MAX_UNRECORDED
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.shared.failure.get().map(ToString::to_string)
    }

    /// Waits until all has been written and the folder is free, and gives the failure, if any.
    pub(super) async fn close(self) -> Option<String> {
        drop(self.items);
        let _ = self.finished.await;
        self.shared.failure.get().map(ToString::to_string)
    }
}

fn id_of(folder: &Path, journal: &fs::Metadata) -> u32 {
    let mut hasher = DefaultHasher::new();
    (folder.canonicalize().ok(), journal.ino()).hash(&mut hasher);
    hasher.finish() as u32
}

fn has_output_files(folder: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if let Some((number, extension)) = name.to_string_lossy().split_once('.')
            && number.parse::<u64>().is_ok()
            && EXTENSIONS.contains(&extension)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Writer {
    fn write_all(mut self, items: mpsc::Receiver<Item>, shared: &Shared) {
        for item in items {
            if let Item::Ended(_) = item {
                shared.unrecorded.fetch_sub(1, Ordering::Relaxed);
            }
            if shared.failure.get().is_some() {
                continue;
            }
            let written = match &item {
                Item::Output(task, output) => self.write_output(*task, output),
                Item::Ended(attempt) => self.record(attempt),
            };
            if let Err(error) = written {
                let _ = shared.failure.set(error);
            }
        }
    }

    fn write_output(&mut self, task: u64, output: &CommandOutput) -> Result<(), LogsError> {
        if self.tasks_with_output.insert(task) {
            keep_earlier_files(&self.folder, task)?;
        }
        if self.open_files.len() >= MAX_OPEN_FILES {
            self.open_files.clear();
        }
        let extension = EXTENSIONS[usize::from(output.is_error())];
        let path = self.folder.join(format!("{task}.{extension}"));
        let error = |cause| LogsError::Io(path.clone(), cause);
        let file = match self.open_files.entry((task, extension)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let opened = File::options().append(true).create(true).open(&path);
                entry.insert(opened.map_err(error)?)
            }
        };
        file.write_all(output.bytes()).map_err(error)
    }

    fn record(&mut self, attempt: &TaskAttempt) -> Result<(), LogsError> {
        for extension in EXTENSIONS {
            self.open_files.remove(&(attempt.task, extension));
        }
        let was_silent = !self.tasks_with_output.remove(&attempt.task);
        // The files of an earlier attempt must not pass for this one's.
        if was_silent && (self.is_resumed || attempt.attempt > 1) {
            keep_earlier_files(&self.folder, attempt.task)?;
        }
        let written =
            journal::line_of(attempt, &self.keys).and_then(|line| self.journal.write_all(&line));
        written.map_err(|cause| LogsError::Io(self.folder.join(JOURNAL), cause))
    }
}

/// Renames a task's `N.out` and `N.err`, if there are such, to `N.out.K` and `N.err.K` with the first
/// K that is free.
fn keep_earlier_files(folder: &Path, task: u64) -> Result<(), LogsError> {
    let paths = EXTENSIONS.map(|extension| folder.join(format!("{task}.{extension}")));
    if !paths.iter().any(|path| path.exists()) {
        return Ok(());
    }
    let numbered = |path: &Path, number: u64| path.with_added_extension(number.to_string());
    let is_free = |number: &u64| paths.iter().all(|path| !numbered(path, *number).exists());
    let number = (1..).find(is_free).unwrap_or_default();
    for path in &paths {
        match fs::rename(path, numbered(path, number)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                return Err(LogsError::Io(path.clone(), cause));
            }
            _ => {}
        }
    }
    Ok(())
}
