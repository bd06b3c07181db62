//! Rights that a user's processes share through the bytes of an empty file.
//!
//! A process that has locked a byte has its right. The kernel ends the locks of a process that dies,
//! so nothing is left to clean up.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sha2::{Digest, Sha256};

/// A name of 12 characters that stands for `subject`.
pub(crate) fn short_id(subject: &str) -> String {
    let mut id = format!("{:x}", Sha256::digest(subject));
    id.truncate(12);
    id
}

pub(crate) fn open_lock_file(directory: &Path, id: &str) -> Option<File> {
    let path = directory.join(format!("{id}.lock"));
    OpenOptions::new().create(true).append(true).open(path).ok()
}

/// Waits a moment before a lock is tried again.
pub(crate) async fn pause() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(20..100))).await;
}

/// Locks the first of `bytes` that is free, and says which that is.
pub(crate) fn lock_any_byte(file: &File, mut bytes: Range<i64>) -> Option<i64> {
    bytes.find(|byte| lock_byte(file, *byte))
}

pub(crate) fn lock_byte(file: &File, byte: i64) -> bool {
    set_lock(file, libc::F_WRLCK, byte..byte + 1)
}

/// Locks or unlocks bytes without waiting, and says whether that worked. The lock belongs to the
/// open file and not to the process, so two permits of one process exclude each other too.
pub(crate) fn set_lock(file: &File, kind: i32, bytes: Range<i64>) -> bool {
    let lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
}
