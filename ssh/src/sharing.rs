//! Shares a user's connections to a host among all of their Rollcall processes, within sshd's default limits.
//!
//! They agree through locks on single bytes of one file a host, which the kernel ends with their holder.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sha2::{Digest, Sha256};

use crate::binary::hex;

/// `MaxSessions` is 10, and a session that has ended here may not have ended there.
const SEATS_PER_CONNECTION: i64 = 8;
const SEATS: Range<i64> = 0..4096;
/// One for each connection: its holder logs in, and the others wait for that.
const FIRST_DOOR: i64 = SEATS.end;
/// `MaxStartups` drops connections from 10 on, and other users log in too.
const LOGINS: Range<i64> = 2 * SEATS.end..2 * SEATS.end + 4;
/// A socket's path has 107 bytes, of which ssh and we add up to 75.
const MAX_DIRECTORY_BYTES: usize = 32;

/// A directory that only this user can enter.
pub(crate) fn directory() -> Option<PathBuf> {
    let uid = nix::unistd::geteuid().as_raw();
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(|base| Path::new(&base).join("rollcall"));
    runtime
        .into_iter()
        .chain([format!("/tmp/rollcall-{uid}").into()])
        .find(|path: &PathBuf| {
            // ssh would read a space, a quote or a percent sign in it.
            let is_plain = |text: &str| {
                text.chars()
                    .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
            };
            path.is_absolute()
                && path
                    .to_str()
                    .is_some_and(|text| text.len() <= MAX_DIRECTORY_BYTES && is_plain(text))
                && {
                    let _ = DirBuilder::new().mode(0o700).create(path);
                    let about = path.symlink_metadata();
                    about.is_ok_and(|about| {
                        about.is_dir() && about.uid() == uid && about.mode() & 0o077 == 0
                    })
                }
        })
}

/// The right to one session on one of the connections to a host.
#[derive(Debug)]
pub(crate) struct Seat {
    locks: File,
    connection: i64,
    directory: PathBuf,
    /// How the name of the connection's socket starts. ssh adds a hash of where its config leads.
    stem: String,
}

fn set_lock(file: &File, kind: i32, bytes: Range<i64>) -> bool {
    let (l_start, l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
    let lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start,
        l_len,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
}

fn take_one(file: &File, mut bytes: Range<i64>) -> Option<i64> {
    bytes.find(|byte| set_lock(file, libc::F_WRLCK, *byte..byte + 1))
}

impl Seat {
    /// `route` is all that tells one way to a host from another. Without a seat, a connection is not shared.
    pub(crate) fn take(directory: PathBuf, route: &str) -> Option<Self> {
        let host = hex(&Sha256::digest(route)[..6]);
        let locks = OpenOptions::new()
            .create(true)
            .append(true)
            .open(directory.join(format!("{host}.lock")))
            .ok()?;
        let connection = take_one(&locks, SEATS)? / SEATS_PER_CONNECTION;
        Some(Self {
            locks,
            connection,
            directory,
            stem: format!("{host}{connection}-"),
        })
    }

    pub(crate) fn control_path(&self) -> String {
        format!("{}/{}%C", self.directory.display(), self.stem)
    }

    fn sockets(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.stem))
            .map(|entry| entry.path())
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.sockets().next().is_some()
    }

    /// Keeps new sessions off a connection that may be dead. Those that it has go on.
    pub(crate) fn retire(&self) {
        self.sockets()
            .for_each(|socket| _ = fs::remove_file(socket));
    }

    /// Waits until someone has made the connection, or it is our turn to.
    pub(crate) async fn await_turn(&self) {
        let door = FIRST_DOOR + self.connection;
        while !(self.is_connected()
            || take_one(&self.locks, door..door + 1).is_some()
                && take_one(&self.locks, LOGINS).is_some())
        {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(20..100))).await;
        }
    }

    pub(crate) fn end_turn(&self) {
        set_lock(&self.locks, libc::F_UNLCK, FIRST_DOOR..LOGINS.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_takes_eight_sessions_and_one_of_them_logs_in() {
        let directory = tempfile::tempdir().unwrap();
        let take = |route| Seat::take(directory.path().into(), route).unwrap();
        let seats: Vec<_> = (0..40).map(|_| take("n1")).collect();
        assert_eq!([7, 8, 39].map(|place| seats[place].connection), [0, 1, 4]);
        assert_eq!(take("n2").connection, 0);

        let has_turn = async |seat: &Seat| {
            tokio::time::timeout(Duration::ZERO, seat.await_turn())
                .await
                .is_ok()
        };
        for (place, expected) in [
            (0, true),
            (1, false),
            (8, true),
            (16, true),
            (24, true),
            (32, false),
        ] {
            assert_eq!(has_turn(&seats[place]).await, expected, "{place}");
        }
        fs::write(seats[0].control_path(), "").unwrap();
        seats[0].end_turn();
        assert!(has_turn(&seats[1]).await && has_turn(&seats[32]).await);
        seats[1].retire();
        assert!(!seats[2].is_connected());
    }
}
