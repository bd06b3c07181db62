//! A runtime on a thread of its own, in a program that may know nothing of Rust.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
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

impl Worker {
    pub(super) fn start() -> Result<Self, Error> {
        let ((keep, dropped), (tell, told)) = (oneshot::channel::<()>(), mpsc::channel());
        let work = move || {
            // In a C program, a write to a peer that has gone would be fatal. Threads that start from here inherit this.
            let _ = SigSet::from(Signal::SIGPIPE).thread_block();
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = tell.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(dropped);
                    runtime.shutdown_timeout(LOOK_EVERY);
                }
                Err(error) => _ = tell.send(Err(error)),
            }
        };
        let thread =
            std::thread::Builder::new().name("rollcall".into()).spawn(work).map_err(Error::System)?;
        let runtime = told.recv().map_err(io::Error::other).flatten().map_err(Error::System)?;
        Ok(Self { runtime, process: std::process::id(), thread: Some((keep, thread)) })
    }

    /// Whether its thread is in this process.
    pub(super) fn check(&self) -> Result<(), Error> {
        let forked =
            || Error::Usage("the cluster was opened before a fork; open it again in this process".into());
        (self.process == std::process::id()).then_some(()).ok_or_else(forked)
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.runtime.spawn(work).abort_handle()
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<T, Error> {
        let (send, answer) = mpsc::sync_channel(1);
        let task = self.spawn(async move { _ = send.send(work.await) });
        loop {
            match answer.recv_timeout(LOOK_EVERY) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Timeout) if !is_interrupted() => {}
                Err(RecvTimeoutError::Timeout) => {
                    task.abort();
                    return Err(Error::Interrupted);
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::System(io::Error::other("it crashed, which is a bug")));
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((keep, thread)) = self.thread.take() else { return };
        if self.check().is_err() {
            // The thread that these lead to is the parent's.
            return std::mem::forget((keep, thread));
        }
        drop(keep);
        let _ = thread.join();
    }
}
