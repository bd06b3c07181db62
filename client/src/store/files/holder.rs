//! Who holds a store's lock, for the message of a caller that has waited in vain.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::{FileExt, MetadataExt};

use procfs::LockType;
use procfs::process::Process;
use rollcall_support::text::excerpt;
use rustix::fs::{major, minor};
use serde::{Deserialize, Serialize};

use super::plain_file::PlainFile;
use crate::claims::records::VERSION;
use crate::os::user;

/// Each note is padded to this length, so that one write replaces the whole of the note before.
const NOTE_BYTES: usize = 256;
const MAX_HOSTNAME_CHARS: usize = 64;

/// A process that holds a lock.
#[derive(Serialize, Deserialize)]
pub(super) struct Holder {
    version: u32,
    pid: u32,
    uid: u32,
    hostname: String,
}

impl Holder {
    fn on_this_machine(pid: u32, uid: u32) -> Self {
        let system = rustix::system::uname();
        Self {
            version: VERSION,
            pid,
            uid,
            hostname: system.nodename().to_string_lossy().into_owned(),
        }
    }

    /// Notes in `lock` that this process holds it, since no call tells that to other machines. The
    /// note only serves a message, so a failure is ignored.
    pub(super) fn note_this_process(lock: &PlainFile) {
        if !lock.is_safe_to_change() {
            return;
        }
        let uid = rustix::process::geteuid().as_raw();
        let holder = Self::on_this_machine(std::process::id(), uid);
        let json = serde_json::to_string(&holder).unwrap_or_default();
        let note = format!("{json:NOTE_BYTES$}");
        let _ = lock.file.write_all_at(note.as_bytes(), 0);
        // Before it answers this, the NFS client sends what has been written to the server.
        let _ = lock.file.metadata();
    }

    /// The process on this machine that has a `flock` on the file, as the kernel tells.
    pub(super) fn of_local_flock(file: &Metadata) -> Option<Self> {
        let locks = procfs::locks().ok()?;
        let lock = locks.iter().find(|lock| {
            lock.lock_type == LockType::FLock
                && lock.inode == file.ino()
                && lock.devmaj == major(file.dev())
                && lock.devmin == minor(file.dev())
        })?;
        let pid = lock.pid?;
        let uid = Process::new(pid).ok()?.uid().ok()?;
        Some(Self::on_this_machine(pid.try_into().ok()?, uid))
    }
}

/// This blocks while the user's name is looked up.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pid = self.pid;
        let user = user::name(self.uid);
        let hostname = excerpt(&self.hostname, MAX_HOSTNAME_CHARS);
        write!(f, "process {pid} of the user {user} on {hostname}")
    }
}
