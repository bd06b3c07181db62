//! Reads a user's files without waiting for ever, since a home may lie on a mount that hangs.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::file::read_limited;
use crate::lock;

/// How long a file is waited for, unless the caller has a timeout of its own.
pub const USUAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A large file gets a second more for each so many bytes.
const SLOWEST_BYTES_PER_S: u64 = 1 << 20;

/// The paths on which a thread still hangs. They are not waited for again.
static HANGING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Does `work` on `path` in another thread. If that takes longer than `timeout`, the error is of the
/// kind `TimedOut`, and the thread is left behind.
pub fn access_within<T: Send + 'static>(
    path: &Path,
    timeout: Duration,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let timed_out = || {
        io::Error::new(
            ErrorKind::TimedOut,
            "it does not answer; its mount may hang",
        )
    };
    if lock(&HANGING).contains(path) {
        return Err(timed_out());
    }

    // This is not a channel, because waiting on one leaves memory with a C program's main thread.
    let handover = Arc::new((Mutex::new(None), Condvar::new()));
    let threads_handover = Arc::clone(&handover);
    let threads_path = path.to_owned();
    let thread = std::thread::Builder::new().spawn(move || {
        let outcome = work(&threads_path);
        let (slot, is_filled) = &*threads_handover;
        // Both changes are made under the slot's lock, so that no mark outlasts its thread.
        let mut slot = lock(slot);
        lock(&HANGING).remove(&threads_path);
        *slot = Some(outcome);
        is_filled.notify_one();
    })?;

    let (slot, is_filled) = &*handover;
    let (mut slot, _) = is_filled
        .wait_timeout_while(lock(slot), timeout, |slot| slot.is_none())
        .unwrap_or_else(PoisonError::into_inner);
    let Some(outcome) = slot.take() else {
        lock(&HANGING).insert(path.into());
        return Err(timed_out());
    };
    let _ = thread.join();
    outcome
}

/// Reads a file. A pipe in its place must deliver within the timeout too.
pub fn read_within(path: &Path, timeout: Duration) -> io::Result<Vec<u8>> {
    let bytes = access_within(path, timeout, Path::metadata)?.len();
    let time_to_read = Duration::from_secs((bytes / SLOWEST_BYTES_PER_S).min(60));
    access_within(path, timeout.saturating_add(time_to_read), read_limited)
}

/// Reads a file that the user has just named. That may be a pipe, which has no timeout.
pub fn read_named(path: &Path, timeout: Duration) -> io::Result<Vec<u8>> {
    if is_stream(path, timeout) {
        read_limited(path)
    } else {
        read_within(path, timeout)
    }
}

/// Whether `path` is standard input, a pipe or a device. Those may take as long as they like.
pub fn is_stream(path: &Path, timeout: Duration) -> bool {
    path.as_os_str() == "-"
        || access_within(path, timeout, Path::metadata).is_ok_and(|metadata| !metadata.is_file())
}
