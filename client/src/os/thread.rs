//! Runs blocking work on a thread of its own.
//!
//! Tokio's blocking pool will not do. A runtime waits for that pool when it shuts down, and a read
//! from a hung mount never returns.

use std::io;
use std::time::Duration;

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

/// Runs `work` on a new thread. If the caller stops waiting, the thread runs on by itself.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ThreadError> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let _ = sender.send(work());
        })?;
    receiver.await.map_err(|_| ThreadError::Crashed)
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
