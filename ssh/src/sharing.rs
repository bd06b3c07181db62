//! Shares a user's ssh connections to a host among all of their Rollcall processes, within sshd's
//! default limits.
//!
//! The processes agree through one lock file for each host, which has three ranges of bytes:
//!
//! - A session on one of the connections.
//! - The right to make one of the connections. The other sessions on it wait for the holder.
//! - A place among the few logins that may be under way at once.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;

use nix::libc;

use crate::byte_locks::{lock_any_byte, lock_byte, open_lock_file, pause, set_lock, short_id};

/// sshd's `MaxSessions` is 10, and a session that has ended here may not have ended there.
const SESSIONS_PER_CONNECTION: i64 = 8;
/// sshd's `MaxStartups` drops connections from 10 on, and other users log in too.
const LOGINS_AT_ONCE: i64 = 4;

const SESSION_BYTES: Range<i64> = 0..4096;
const CONNECT_BYTES: Range<i64> = SESSION_BYTES.end..2 * SESSION_BYTES.end;
const LOGIN_BYTES: Range<i64> = CONNECT_BYTES.end..CONNECT_BYTES.end + LOGINS_AT_ONCE;

/// The right to one session on one of the connections to a host. It ends when this is dropped.
#[derive(Debug)]
pub(crate) struct SessionPermit {
    lock_file: File,
    /// The number of the connection.
    connection: i64,
    directory: PathBuf,
    /// How the name of the connection's socket starts. ssh adds a hash of where its config leads.
    socket_prefix: String,
}

impl SessionPermit {
    /// Takes the first free session. `route` holds all that tells one way to a host from another.
    /// A caller that gets no permit makes a connection of its own.
    pub(crate) fn acquire(directory: PathBuf, route: &str) -> Option<Self> {
        let route_id = short_id(route);
        let lock_file = open_lock_file(&directory, &route_id)?;
        let session = lock_any_byte(&lock_file, SESSION_BYTES)?;
        let connection = session / SESSIONS_PER_CONNECTION;
        Some(Self {
            lock_file,
            connection,
            directory,
            socket_prefix: format!("{route_id}{connection}-"),
        })
    }

    /// The value of ssh's `ControlPath` for the connection.
    pub(crate) fn control_path(&self) -> String {
        format!("{}/{}%C", self.directory.display(), self.socket_prefix)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.sockets().next().is_some()
    }

    /// Keeps new sessions off a connection that may be dead. The sessions that it has go on.
    pub(crate) fn retire_connection(&self) {
        for socket in self.sockets() {
            let _ = fs::remove_file(socket);
        }
    }

    /// Waits until someone has made the connection, or it is this process's turn to make it.
    pub(crate) async fn await_turn(&self) {
        while !self.is_connected() && !self.try_to_take_turn() {
            pause().await;
        }
    }

    /// Lets others log in. The session stays taken.
    pub(crate) fn end_turn(&self) {
        let bytes = CONNECT_BYTES.start..LOGIN_BYTES.end;
        set_lock(&self.lock_file, libc::F_UNLCK, bytes);
    }

    fn try_to_take_turn(&self) -> bool {
        lock_byte(&self.lock_file, CONNECT_BYTES.start + self.connection)
            && lock_any_byte(&self.lock_file, LOGIN_BYTES).is_some()
    }

    fn sockets(&self) -> impl Iterator<Item = PathBuf> {
        let prefix = self.socket_prefix.as_bytes();
        let entries = fs::read_dir(&self.directory).into_iter().flatten();
        entries
            .filter_map(Result::ok)
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix))
            .map(|entry| entry.path())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn has_turn(permit: &SessionPermit) -> bool {
        let at_once = tokio::time::timeout(Duration::ZERO, permit.await_turn());
        at_once.await.is_ok()
    }

    #[tokio::test]
    async fn a_connection_takes_eight_sessions_and_one_of_them_logs_in() {
        let directory = tempfile::tempdir().unwrap();
        let acquire = |route| SessionPermit::acquire(directory.path().into(), route).unwrap();
        let permits: Vec<_> = (0..40).map(|_| acquire("n1")).collect();
        assert_eq!([7, 8, 39].map(|index| permits[index].connection), [0, 1, 4]);
        assert_eq!(acquire("n2").connection, 0);

        assert!(has_turn(&permits[0]).await);
        assert!(!has_turn(&permits[1]).await, "its connection is being made");
        assert!(has_turn(&permits[8]).await);
        assert!(has_turn(&permits[16]).await);
        assert!(has_turn(&permits[24]).await);
        assert!(!has_turn(&permits[32]).await, "four logins are under way");

        fs::write(permits[0].control_path(), "").unwrap();
        permits[0].end_turn();
        assert!(has_turn(&permits[1]).await);
        assert!(has_turn(&permits[32]).await);

        permits[1].retire_connection();
        assert!(!permits[2].is_connected());
    }
}
