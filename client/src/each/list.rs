//! The tasks that have yet to start. A thread reads them, a few hundred ahead of the need.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tokio::sync::mpsc;

use super::journal::Successes;
use super::task::Task;
use super::values::{MAX_VALUE_BYTES, Values};

/// So many tasks are passed from the thread at once, which spares it a wake-up for each.
const BATCH: usize = 256;

/// Why a task's values cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum ValueError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("a value is longer than the limit of {MAX_VALUE_BYTES} bytes")]
    TooLong,
    #[error("a value holds a NUL, which no argument can")]
    HasNul,
    #[error("the command has {{{needed}}}, but there is no such value; a task has {given}")]
    TooFew { needed: usize, given: usize },
}

/// The fault at which the list ends.
#[derive(Debug, thiserror::Error)]
#[error("task {task}: {cause}")]
pub(super) struct ListError {
    task: u64,
    cause: ValueError,
}

pub(super) struct TaskList {
    /// It is `None` once the list has been read to its end, or is given up.
    incoming: Option<mpsc::Receiver<Result<Task, ListError>>>,
    ready: VecDeque<Task>,
    /// The tasks that must not start again before a moment.
    delayed: Vec<(Instant, Task)>,
    received: u64,
    skipped: Arc<AtomicU64>,
    total: Option<u64>,
    is_given_up: bool,
}

impl TaskList {
    /// Starts to read `values`, and leaves out those that are among `successes`.
    pub(super) fn start(
        values: Values,
        values_needed: usize,
        mut successes: Option<Successes>,
    ) -> io::Result<Self> {
        let (sender, incoming) = mpsc::channel(BATCH);
        let skipped = Arc::new(AtomicU64::new(0));
        let threads_skipped = Arc::clone(&skipped);
        let rows = values.rows;
        let read_all = move || {
            for (number, row) in (1..).zip(rows) {
                let values = match check(row, values_needed) {
                    Ok(values) => values,
                    Err(cause) => {
                        let _ = sender.blocking_send(Err(ListError {
                            task: number,
                            cause,
                        }));
                        return;
                    }
                };
                if successes.as_mut().is_some_and(|done| done.take(&values)) {
                    threads_skipped.fetch_add(1, Ordering::Relaxed);
                    continue;
                }
                let task = Task {
                    number,
                    values,
                    attempts: 0,
                };
                if sender.blocking_send(Ok(task)).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("values".into())
            .spawn(read_all)?;
        Ok(Self {
            incoming: Some(incoming),
            ready: VecDeque::new(),
            delayed: Vec::new(),
            received: 0,
            skipped,
            total: values.count,
            is_given_up: false,
        })
    }

    pub(super) fn wants_more(&self) -> bool {
        self.incoming.is_some() && self.ready.len() < BATCH / 2
    }

    /// Waits for more tasks, or for the end of the list. It is safe to cancel this.
    pub(super) async fn receive(&mut self) -> Result<(), ListError> {
        let Some(incoming) = &mut self.incoming else {
            return Ok(());
        };
        let mut batch = Vec::new();
        if incoming.recv_many(&mut batch, BATCH).await == 0 {
            self.incoming = None;
            self.total = Some(self.received + self.skipped());
        }
        for item in batch {
            match item {
                Ok(task) => self.ready.push_back(task),
                Err(error) => {
                    self.incoming = None;
                    return Err(error);
                }
            }
            self.received += 1;
        }
        Ok(())
    }

    /// How many tasks could start now, as far as the list has been read.
    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn take(&mut self) -> Option<Task> {
        self.ready.pop_front()
    }

    /// Makes these tasks the next ones, in this order.
    pub(super) fn put_back(&mut self, tasks: impl DoubleEndedIterator<Item = Task>) {
        if !self.is_given_up {
            for task in tasks.rev() {
                self.ready.push_front(task);
            }
        }
    }

    pub(super) fn put_back_at(&mut self, moment: Instant, task: Task) {
        if !self.is_given_up {
            self.delayed.push((moment, task));
        }
    }

    /// Makes the delayed tasks ready whose time has come.
    pub(super) fn release_due(&mut self, now: Instant) {
        let due: Vec<_> = self.delayed.extract_if(.., |(at, _)| *at <= now).collect();
        self.put_back(due.into_iter().map(|(_, task)| task));
    }

    /// Lets no task start from now on.
    pub(super) fn give_up(&mut self) {
        self.is_given_up = true;
        self.incoming = None;
        self.ready.clear();
        self.delayed.clear();
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    /// Whether no task is ready, and none will be unless one is put back.
    pub(super) fn is_exhausted(&self) -> bool {
        self.incoming.is_none() && self.ready.is_empty() && self.delayed.is_empty()
    }

    pub(super) fn skipped(&self) -> u64 {
        self.skipped.load(Ordering::Relaxed)
    }

    pub(super) fn total(&self) -> Option<u64> {
        self.total
    }
}

fn check(row: io::Result<Vec<OsString>>, needed: usize) -> Result<Vec<OsString>, ValueError> {
    let values = row?;
    if values.len() < needed {
        let given = values.len();
        return Err(ValueError::TooFew { needed, given });
    }
    for value in &values {
        if value.len() > MAX_VALUE_BYTES {
            return Err(ValueError::TooLong);
        }
        if value.as_bytes().contains(&0) {
            return Err(ValueError::HasNul);
        }
    }
    Ok(values)
}
