//! Runs the reads that are due together on one helper thread.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_support::helper_threads::{self, NamedWork, Work};
use rollcall_support::lock;
use tokio::sync::Notify;

type Queue = Mutex<VecDeque<NamedWork>>;

/// Reads that are due together. One thread does them in turn, which costs less than waking a
/// thread for each.
pub(crate) struct ReadBatch {
    /// The reads that have not begun. Most samples have none, so it is allocated with the first.
    queue: Option<Arc<Queue>>,
    finished: Arc<Notify>,
}

impl ReadBatch {
    /// How long a slow read may hold up the others.
    pub(super) const MAX_HOLD_UP: Duration = Duration::from_millis(10);

    /// An empty batch. `finished` is notified whenever a thread has no more reads to do.
    pub(super) fn new(finished: &Arc<Notify>) -> Self {
        Self {
            queue: None,
            finished: Arc::clone(finished),
        }
    }

    pub(super) fn add(&mut self, name: &'static str, work: Work) {
        let queue = self.queue.get_or_insert_default();
        lock(queue).push_back(NamedWork { name, work });
    }

    /// Starts the reads. If no thread can be had they are dropped, which their slots report.
    pub(super) fn start(&self) {
        let Some(queue) = &self.queue else { return };

        let threads_queue = Arc::clone(queue);
        let finished = Arc::clone(&self.finished);
        let read_all = move || {
            while let Some(read) = take_next(&threads_queue) {
                read.run_here();
            }
            finished.notify_waiters();
        };
        if helper_threads::run("reads", Box::new(read_all)).is_err() {
            lock(queue).clear();
        }
    }

    /// Gives each read that has not begun a thread of its own.
    pub(super) fn fan_out(&mut self) {
        let Some(queue) = self.queue.take() else {
            return;
        };
        let waiting = std::mem::take(&mut *lock(&queue));
        for NamedWork { name, work } in waiting {
            let finished = Arc::clone(&self.finished);
            let read = move || {
                work();
                finished.notify_waiters();
            };
            let _ = helper_threads::run(name, Box::new(read));
        }
    }
}

/// The lock is released on return, so that it is not held during the read.
fn take_next(queue: &Queue) -> Option<NamedWork> {
    lock(queue).pop_front()
}

impl Drop for ReadBatch {
    /// If the client has gone, nobody is left to notice a read that holds up the others.
    fn drop(&mut self) {
        self.fan_out();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::thread::{self, ThreadId};

    use super::*;

    /// A read that reports its thread, and then hangs until `release`, if there is one, is closed.
    fn read(report: &Sender<ThreadId>, release: Option<Receiver<()>>) -> Work {
        let report = report.clone();
        Box::new(move || {
            report.send(thread::current().id()).unwrap();
            if let Some(release) = release {
                let _ = release.recv();
            }
        })
    }

    #[test]
    fn reads_share_a_thread_and_those_behind_one_that_hangs_get_their_own() {
        let (report, threads) = mpsc::channel();
        let (keep_hanging, release) = mpsc::channel();
        let mut batch = ReadBatch::new(&Arc::default());
        batch.add("quick", read(&report, None));
        batch.add("hanging", read(&report, Some(release)));
        batch.add("held up", read(&report, None));

        batch.start();
        let first = threads.recv().unwrap();
        let second = threads.recv().unwrap();
        assert_eq!(second, first);

        drop(batch);
        let third = threads.recv_timeout(Duration::from_secs(30)).unwrap();
        assert_ne!(third, first);
        drop(keep_hanging);
    }
}
