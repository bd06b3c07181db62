//! The lock by which the callers of a directory take turns.
//!
//! A turn takes two locks, which the kernel ends with their holder, also after kill -9:
//!
//! - `flock` on the file `lock`. Release 0.1.0 takes only this one. On GPFS it binds only the
//!   callers on one machine.
//! - A byte-range lock on the file `lock.fcntl`, which binds all machines there too.
//!
//! The files are separate because NFS and SMB turn `flock` into a byte-range lock, so that the two
//! locks on one file would block each other. The byte-range lock is that of an open file
//! description. The classic kind belongs to the process, and ends when any thread closes the file.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, F_UNLCK, F_WRLCK, SEEK_SET, c_int, c_short};

use super::holder::Holder;
use super::plain_file::{self, PlainFile};
use crate::claims::StoreError;
use crate::store::timing::CONTENTION;

pub(super) const FLOCK_FILE: &str = "lock";
const RANGE_LOCK_FILE: &str = "lock.fcntl";
/// Every user of the store must be able to open the files for writing.
const MODE: u32 = 0o666;

/// A caller's turn, which ends when this is dropped.
#[derive(Debug)]
pub(super) struct Turn {
    flocked: File,
    range_locked: File,
}

impl Turn {
    /// Waits for a turn at the store in `directory`.
    pub(super) fn take(directory: &Path, patience: Duration) -> Result<Self, StoreError> {
        let start = Instant::now();
        let path = directory.join(FLOCK_FILE);
        let range_path = directory.join(RANGE_LOCK_FILE);
        let lock = open_for_flock(&path).map_err(failure_of(&path))?;

        loop {
            if try_flock(&lock.file).map_err(failure_of(&path))? {
                let range_lock = try_range_lock(&range_path);
                if let Ok(Some(range_locked)) = range_lock {
                    return Ok(Self {
                        flocked: lock.file,
                        range_locked,
                    });
                }
                // A caller that kept one lock while it waits would pass for the holder.
                lock.file.unlock().map_err(failure_of(&path))?;
                range_lock.map_err(failure_of(&range_path))?;
            }
            if start.elapsed() >= patience {
                return Err(StoreError::Locked {
                    path,
                    waited: patience,
                    holder: describe_holder(&lock, &range_path),
                });
            }
            std::thread::sleep(CONTENTION.delay_after(start.elapsed()));
        }
    }
}

impl Drop for Turn {
    /// To close the files would not end the locks, if a child that was forked meanwhile has them.
    fn drop(&mut self) {
        let unlock = whole_file(F_UNLCK);
        let _ = fcntl(&self.range_locked, FcntlArg::F_OFD_SETLK(&unlock));
        let _ = self.flocked.unlock();
    }
}

fn failure_of(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |cause| StoreError::Io(PathBuf::from(path), cause)
}

fn open_or_create(path: &Path) -> io::Result<PlainFile> {
    match PlainFile::open_to_write(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {}
        opened => return opened,
    }
    match plain_file::create(path, MODE) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
        _ => PlainFile::open_to_write(path),
    }
}

/// On a local file system, `flock` also works on a file that the caller may only read.
fn open_for_flock(path: &Path) -> io::Result<PlainFile> {
    open_or_create(path).or_else(|cause| PlainFile::open(path).map_err(|_| cause))
}

fn try_flock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Returns the locked file, or `None` if another caller has the lock.
fn try_range_lock(path: &Path) -> io::Result<Option<File>> {
    let lock = open_or_create(path)?;
    match fcntl(&lock.file, FcntlArg::F_OFD_SETLK(&whole_file(F_WRLCK))) {
        Ok(_) => {
            Holder::note_this_process(&lock);
            Ok(Some(lock.file))
        }
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
        // gVisor has long lacked this kind of lock. There `flock` is all that callers have.
        Err(Errno::EINVAL) => Ok(Some(lock.file)),
        Err(errno) => Err(errno.into()),
    }
}

fn whole_file(kind: c_int) -> libc::flock {
    libc::flock {
        l_type: kind as c_short,
        l_whence: SEEK_SET as c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

fn describe_holder(lock: &PlainFile, range_path: &Path) -> String {
    let holder = noted_holder(range_path).or_else(|| Holder::of_local_flock(&lock.metadata));
    match holder {
        Some(holder) => holder.to_string(),
        None => "a process that has left no name, perhaps on another machine".into(),
    }
}

/// The holder of the byte-range lock, by its note. A note outlasts its turn, so it counts only
/// while the file is locked.
fn noted_holder(path: &Path) -> Option<Holder> {
    let lock = PlainFile::open(path).ok()?;
    let mut obstacle = whole_file(F_WRLCK);
    fcntl(&lock.file, FcntlArg::F_OFD_GETLK(&mut obstacle)).ok()?;
    if c_int::from(obstacle.l_type) == F_UNLCK {
        return None;
    }
    lock.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn refusal(directory: &Path) -> String {
        let refused = Turn::take(directory, Duration::ZERO).unwrap_err();
        refused.to_string()
    }

    /// Takes the lock as release 0.1.0 does.
    fn try_flock_alone(directory: &Path) -> Option<File> {
        let lock = open_or_create(&directory.join("lock")).unwrap();
        lock.file.try_lock().is_ok().then_some(lock.file)
    }

    fn this_process() -> String {
        let user = crate::os::user::name(rustix::process::geteuid().as_raw());
        format!("held by process {} of the user {user}", std::process::id())
    }

    #[test]
    fn a_turn_keeps_out_other_threads_and_callers_that_only_flock() {
        let store = tempfile::tempdir().unwrap();
        let turn = Turn::take(store.path(), Duration::ZERO).unwrap();
        assert!(try_flock_alone(store.path()).is_none());
        assert!(refusal(store.path()).contains(&this_process()));

        // The refused caller has opened and closed both files, which must not end a lock.
        let range_path = store.path().join(RANGE_LOCK_FILE);
        assert!(try_range_lock(&range_path).unwrap().is_none());

        drop(turn);
        Turn::take(store.path(), Duration::ZERO).unwrap();
    }

    #[test]
    fn a_caller_that_only_flocks_is_waited_for_and_named_despite_an_old_note() {
        let store = tempfile::tempdir().unwrap();
        let note = r#"{"version": 1, "pid": 1, "uid": 0, "hostname": "gone"}"#;
        fs::write(store.path().join(RANGE_LOCK_FILE), note).unwrap();

        let _lock = try_flock_alone(store.path()).unwrap();
        let message = refusal(store.path());
        assert!(message.contains(&this_process()), "{message}");
    }

    /// Of a turn on another machine, GPFS shows only the byte-range lock.
    #[test]
    fn a_holder_whose_flock_does_not_show_is_waited_for_and_named() {
        let store = tempfile::tempdir().unwrap();
        let range_path = store.path().join(RANGE_LOCK_FILE);
        let _lock = try_range_lock(&range_path).unwrap().unwrap();
        let note = r#"{"version": 1, "pid": 4711, "uid": 0, "hostname": "login2"}"#;
        fs::write(range_path, note).unwrap();

        let message = refusal(store.path());
        let expected = "it is held by process 4711 of the user root on login2";
        assert!(message.ends_with(expected), "{message}");
        assert!(try_flock_alone(store.path()).is_some());
    }

    #[test]
    fn a_private_file_that_is_linked_in_as_the_lock_is_not_written_to() {
        let store = tempfile::tempdir().unwrap();
        let thesis = store.path().join("thesis");
        plain_file::create(&thesis, 0o644).unwrap();
        fs::hard_link(&thesis, store.path().join(RANGE_LOCK_FILE)).unwrap();

        Turn::take(store.path(), Duration::ZERO).unwrap();
        assert_eq!(fs::read(thesis).unwrap(), b"");
    }
}
