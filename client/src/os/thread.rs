//! Runs blocking work on another thread.
//!
//! Tokio's blocking pool will not do. A runtime waits for that pool when it shuts down, and a read
//! from a hung mount never returns.

use std::io;
use std::time::Duration;

use rollcall_support::helper_threads;
use tokio::sync::oneshot;

/// A request's expressions are parsed and evaluated by recursion.
const STACK_BYTES: usize = 16 << 20;

/// Why work on a thread gave no result.
#[derive(Debug, thiserror::Error)]
pub enum ThreadError {
    /// The system has no thread to spare.
    #[error(transparent)]
    Spawn(#[from] io::Error),
    /// The work panicked.
    #[error("the work crashed")]
    Crashed,
}

/// Which thread does a piece of work.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Thread {
    /// One with a large stack, which ends with the work.
    New,
    /// One with a small stack, which then waits for more work until the process ends. A
    /// service uses it for its store, to save the cost of starting one.
    Reused,
}

impl Thread {
    /// Runs `work`. If the caller stops waiting, the thread runs on by itself.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ThreadError> {
        let (sender, receiver) = oneshot::channel();
        let work_and_report = move || {
            let _ = sender.send(work());
        };
        match self {
            Self::New => {
                let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
                builder.spawn(work_and_report)?;
            }
            Self::Reused => helper_threads::run("store", Box::new(work_and_report))?,
        }
        receiver.await.map_err(|_| ThreadError::Crashed)
    }
}

/// Runs `work` on a new thread. If the caller stops waiting, the thread runs on by itself.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ThreadError> {
    Thread::New.run(work).await
}

/// Like [`run_blocking`], but returns `None` if the work fails or takes longer than `timeout`.
pub(crate) async fn run_blocking_within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    match tokio::time::timeout(timeout, run_blocking(work)).await {
        Ok(Ok(result)) => Some(result),
        Ok(Err(_)) | Err(_) => None,
    }
}
