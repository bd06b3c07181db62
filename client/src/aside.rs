//! Runs what may block for ever on a thread that nobody waits for.

use std::time::Duration;

/// `None` if `work` takes longer than `patience`, or no thread can be had.
pub(crate) async fn aside<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (send, answer) = tokio::sync::oneshot::channel();
    // A mapping's expressions are evaluated by recursion.
    std::thread::Builder::new()
        .stack_size(16 << 20)
        .spawn(move || _ = send.send(work()))
        .ok()?;
    tokio::time::timeout(patience, answer).await.ok()?.ok()
}
