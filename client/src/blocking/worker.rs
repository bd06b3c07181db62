//! A runtime on a thread of its own, in a program that may know nothing of Rust.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::Error;

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Worker {
    runtime: Handle,
    process: u32,
    /// The thread ends when the sender is dropped.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Signals are for the program's own threads; and in C, a write to a peer that has gone would be fatal. So this thread
/// blocks them, and all that start from it.
fn thread_without_signals<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let thread = std::thread::Builder::new()
        .name("rollcall".into())
        .spawn(work);
    let _ = before.and_then(|mask| mask.thread_set_mask());
    thread.map_err(Error::System)
}

fn crashed() -> Error {
    Error::System(io::Error::other("it crashed, which is a bug"))
}

impl Worker {
    pub(super) fn start() -> Result<Self, Error> {
        let (keep, dropped) = oneshot::channel::<()>();
        // Not here: that leaves memory with a C program's main thread, which valgrind reports.
        let building =
            thread_without_signals(|| Builder::new_current_thread().enable_all().build())?;
        let own = building
            .join()
            .map_err(|_| crashed())?
            .map_err(Error::System)?;
        let runtime = own.handle().clone();
        let thread = thread_without_signals(move || {
            let _ = own.block_on(dropped);
            own.shutdown_timeout(LOOK_EVERY);
        })?;
        Ok(Self {
            runtime,
            process: std::process::id(),
            thread: Some((keep, thread)),
        })
    }

    /// Whether its thread is in this process.
    pub(super) fn check(&self) -> Result<(), Error> {
        let forked = || {
            Error::Usage(
                "the cluster was opened before a fork; open it again in this process".into(),
            )
        };
        (self.process == std::process::id())
            .then_some(())
            .ok_or_else(forked)
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.runtime.spawn(work).abort_handle()
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<T, Error> {
        // Not a channel: to wait for one leaves memory with a C program's main thread, which valgrind reports.
        let answer = Arc::new((Mutex::new(None), Condvar::new()));
        let own = Arc::clone(&answer);
        let task = self.spawn(async move {
            let outcome = work.await;
            *own.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(outcome);
            own.1.notify_one();
        });
        loop {
            let has_ended = task.is_finished();
            let place = answer.0.lock().unwrap_or_else(PoisonError::into_inner);
            let waited = answer
                .1
                .wait_timeout_while(place, LOOK_EVERY, |outcome| outcome.is_none());
            if let Some(outcome) = waited.unwrap_or_else(PoisonError::into_inner).0.take() {
                return Ok(outcome);
            }
            if has_ended {
                return Err(crashed());
            }
            if is_interrupted() {
                task.abort();
                return Err(Error::Interrupted);
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((keep, thread)) = self.thread.take() else {
            return;
        };
        if self.check().is_err() {
            // The thread that these lead to is the parent's.
            return std::mem::forget((keep, thread));
        }
        drop(keep);
        let _ = thread.join();
    }
}
