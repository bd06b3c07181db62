//! Writes the job's output. That may block for ever, so it is done on threads that nobody has to
//! wait for.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use rollcall_support::lock;
use rollcall_support::text::printable;
use tokio::sync::oneshot;

use crate::os::blocking_file::BlockingFile;
use crate::pool::RequestSender;
use crate::wire::Request;
use crate::wire::task::{Output, TaskOrder};

/// Takes a terminal's cursor to the start of its line, and erases that line.
const CLEAR_LINE: &str = "\r\x1b[K";

/// This process's standard output and standard error. Clones share them.
#[derive(Debug, Clone)]
pub(super) struct Console {
    /// Indexed by [`Output`].
    queues: [mpsc::Sender<Item>; 2],
    /// Indexed by [`Output`].
    pub(super) are_terminals: [bool; 2],
    files: Arc<Files>,
}

enum Item {
    Bytes {
        output: Output,
        bytes: Vec<u8>,
        /// The task that is told when the bytes have been written. Our own lines have none.
        source: Option<RequestSender>,
    },
    /// Replaces the status line.
    Status(String),
    /// Asks for word once all that came before has been written.
    Flush(oneshot::Sender<()>),
}

/// What the writing threads share.
#[derive(Debug)]
struct Files {
    /// Indexed by [`Output`].
    files: [BlockingFile; 2],
    /// The first failure to write a task's output.
    failure: OnceLock<io::Error>,
    /// Indexed by [`Output`].
    are_terminals: [bool; 2],
    /// The line that stays below all output on a terminal. It is empty if there is none.
    status: Mutex<String>,
    /// Whether the terminal is raw, so that a line feed does not return its cursor.
    is_raw: AtomicBool,
}

impl Console {
    pub(super) fn open(out: impl AsFd, err: impl AsFd) -> io::Result<Self> {
        let out = BlockingFile::duplicate(out)?;
        let err = BlockingFile::duplicate(err)?;
        let are_terminals = [out.0.is_terminal(), err.0.is_terminal()];
        let are_one_file = identity(&out) == identity(&err);
        let files = Arc::new(Files {
            files: [out, err],
            failure: OnceLock::new(),
            are_terminals,
            status: Mutex::default(),
            is_raw: AtomicBool::new(false),
        });

        let out_queue = start_writer(&files)?;
        // Two writers of one file would cut into each other's lines.
        let err_queue = if are_one_file {
            out_queue.clone()
        } else {
            start_writer(&files)?
        };
        Ok(Self {
            queues: [out_queue, err_queue],
            are_terminals,
            files,
        })
    }

    pub(super) fn write(&self, output: Output, bytes: Vec<u8>, source: Option<RequestSender>) {
        let item = Item::Bytes {
            output,
            bytes,
            source,
        };
        let _ = self.queues[output as usize].send(item);
    }

    /// Prints a line of our own on standard error.
    pub(super) fn say(&self, line: &str) {
        let is_raw = self.files.is_raw.load(Ordering::Relaxed);
        let needs_return = is_raw && self.are_terminals[Output::Err as usize];
        let line_end = if needs_return { "\r\n" } else { "\n" };
        let line = format!("{}{line_end}", printable(line));
        self.write(Output::Err, line.into(), None);
    }

    pub(super) fn set_raw(&self, is_raw: bool) {
        self.files.is_raw.store(is_raw, Ordering::Relaxed);
    }

    /// Keeps `line` below all output, which must come in whole lines from now on. It does nothing
    /// unless standard error is a terminal.
    pub(super) fn show_status(&self, line: &str) {
        if self.are_terminals[Output::Err as usize] {
            let item = Item::Status(printable(line).into_owned());
            let _ = self.queues[Output::Err as usize].send(item);
        }
    }

    pub(super) async fn flush(&self) {
        for queue in &self.queues {
            let (sender, flushed) = oneshot::channel();
            let _ = queue.send(Item::Flush(sender));
            let _ = flushed.await;
        }
    }

    /// Whether some of the job's output could not be written, for whatever reason.
    pub(super) fn is_closed(&self) -> bool {
        self.files.failure.get().is_some()
    }

    /// The write error, if any. A closed pipe does not count as one.
    pub(super) fn failure(&self) -> Option<&io::Error> {
        let failure = self.files.failure.get();
        failure.filter(|error| error.kind() != ErrorKind::BrokenPipe)
    }
}

/// The device and the inode of a file.
fn identity(file: &BlockingFile) -> Option<(u64, u64)> {
    let metadata = file.0.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

fn start_writer(files: &Arc<Files>) -> io::Result<mpsc::Sender<Item>> {
    let (queue, items) = mpsc::channel();
    let files = Arc::clone(files);
    let write_all_items = move || {
        for item in items {
            files.write(item);
        }
    };
    std::thread::Builder::new()
        .name("output".into())
        .spawn(write_all_items)?;
    Ok(queue)
}

impl Files {
    fn draw_status(&self, line: &str) {
        let text = format!("{CLEAR_LINE}{line}");
        let _ = (&self.files[Output::Err as usize]).write_all(text.as_bytes());
    }

    fn write_above_status(&self, output: Output, bytes: &[u8]) -> io::Result<()> {
        let mut file = &self.files[output as usize];
        if !self.are_terminals[output as usize] {
            return file.write_all(bytes);
        }
        let status = lock(&self.status).clone();
        if status.is_empty() {
            return file.write_all(bytes);
        }
        self.draw_status("");
        let written = file.write_all(bytes);
        self.draw_status(&status);
        written
    }

    fn write(&self, item: Item) {
        match item {
            Item::Flush(sender) => {
                let _ = sender.send(());
            }
            Item::Status(line) => {
                let mut status = lock(&self.status);
                if *status != line {
                    self.draw_status(&line);
                    *status = line;
                }
            }
            Item::Bytes {
                output,
                bytes,
                source,
            } => {
                let written = self.write_above_status(output, &bytes);
                let Some(source) = source else { return };
                if let Err(error) = written {
                    let _ = self.failure.set(error);
                    source.send(Request::Task(TaskOrder::CloseOutput(output)));
                }
                source.send(Request::Task(TaskOrder::Written(bytes.len())));
            }
        }
    }
}
