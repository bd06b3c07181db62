//! A runtime on a thread of its own, in a program that may know nothing of Rust.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use rollcall_support::lock;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::error::Error;

/// How often a waiting call checks whether it is interrupted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the runtime waits for its blocking tasks when it ends.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(100);

/// Runs futures for callers that have no runtime. Dropping it ends its thread.
pub(super) struct Worker {
    runtime: Handle,
    /// The process that has the thread. A forked child has only a copy of this struct.
    process_id: u32,
    /// `None` only while the worker is dropped.
    thread: Option<RuntimeThread>,
}

struct RuntimeThread {
    /// The thread ends when this sender is dropped.
    keep_running: oneshot::Sender<()>,
    handle: JoinHandle<()>,
}

/// Hands one result from the runtime's thread to the caller's.
///
/// This is not a channel, because waiting on a channel leaves memory with a C program's main
/// thread, which valgrind reports.
struct Handover<T> {
    result: Mutex<Option<T>>,
    is_ready: Condvar,
}

impl Worker {
    pub(super) fn start() -> Result<Self, Error> {
        let runtime = build_runtime()?;
        let runtime_handle = runtime.handle().clone();
        let (keep_running, stop) = oneshot::channel::<()>();
        let handle = spawn_without_signals(move || {
            let _ = runtime.block_on(stop);
            runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        })?;
        Ok(Self {
            runtime: runtime_handle,
            process_id: std::process::id(),
            thread: Some(RuntimeThread {
                keep_running,
                handle,
            }),
        })
    }

    /// Whether this process is a fork of the one that has the worker's thread.
    pub(super) fn is_forked(&self) -> bool {
        self.process_id != std::process::id()
    }

    pub(super) fn refuse_if_forked(&self) -> Result<(), Error> {
        if self.is_forked() {
            let message = "the cluster was opened before a fork; open it again in this process";
            return Err(Error::Usage(message.into()));
        }
        Ok(())
    }

    /// Starts `work`, and does not wait for it.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.runtime.spawn(work).abort_handle()
    }

    /// Runs `work` and waits for it, unless `is_interrupted` says to give up.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<T, Error> {
        let handover = Arc::new(Handover {
            result: Mutex::new(None),
            is_ready: Condvar::new(),
        });
        let task = self.spawn({
            let handover = Arc::clone(&handover);
            async move { handover.put(work.await) }
        });

        loop {
            // A task that had finished before the wait, and has left no result, has panicked.
            let had_finished = task.is_finished();
            if let Some(result) = handover.take_within(POLL_INTERVAL) {
                return Ok(result);
            }
            if had_finished {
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
        let Some(thread) = self.thread.take() else {
            return;
        };
        if self.is_forked() {
            // The thread is the parent's, so it can be neither woken nor joined from here.
            std::mem::forget(thread);
            return;
        }
        drop(thread.keep_running);
        let _ = thread.handle.join();
    }
}

impl<T> Handover<T> {
    fn put(&self, result: T) {
        *lock(&self.result) = Some(result);
        self.is_ready.notify_one();
    }

    fn take_within(&self, timeout: Duration) -> Option<T> {
        let (mut result, _) = self
            .is_ready
            .wait_timeout_while(lock(&self.result), timeout, |result| result.is_none())
            .unwrap_or_else(PoisonError::into_inner);
        result.take()
    }
}

/// Builds the runtime on a short-lived thread. To build it here would leave memory with a C
/// program's main thread, which valgrind reports.
fn build_runtime() -> Result<Runtime, Error> {
    let builder = spawn_without_signals(|| Builder::new_current_thread().enable_all().build())?;
    let built = builder.join().map_err(|_| crashed())?;
    built.map_err(Error::System)
}

/// Starts a thread that blocks all signals, as then do the threads that it starts.
///
/// Signals are for the program's own threads. And in a C program, the `SIGPIPE` from a write to a
/// peer that has gone would be fatal.
fn spawn_without_signals<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let old_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let thread = std::thread::Builder::new()
        .name("rollcall".into())
        .spawn(work);
    if let Ok(old_mask) = old_mask {
        let _ = old_mask.thread_set_mask();
    }
    thread.map_err(Error::System)
}

fn crashed() -> Error {
    Error::System(io::Error::other("it crashed, which is a bug"))
}
