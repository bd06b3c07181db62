//! Bounds the logins that pass through one jump host, among all of a user's Rollcall processes.
//!
//! ssh makes a new connection to the jump host for each node behind it. sshd's default `MaxStartups`
//! drops connections at random once ten have yet to authenticate.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use crate::byte_locks::{lock_any_byte, open_lock_file, pause, short_id};
use crate::runtime_directory;

/// One byte for each login that may be under way.
const LOGIN_BYTES: Range<i64> = 0..8;
/// By this time the jump host has let a login in, and it is the node behind it that is slow or off.
const LONGEST_TURN: Duration = Duration::from_secs(3);

/// The right to start a login through some jump hosts. It ends when this is dropped.
pub(crate) struct JumpPermit(Vec<File>);

impl JumpPermit {
    /// Waits for a turn at each of `hosts`.
    pub(crate) async fn acquire(mut hosts: Vec<String>) -> Self {
        // Taking the turns in one order keeps two logins from waiting for each other.
        hosts.sort_unstable();
        hosts.dedup();

        let mut lock_files = Vec::new();
        for host in hosts {
            let id = short_id(&format!("jump {host}"));
            let directory = runtime_directory::find();
            let Some(file) = directory.and_then(|directory| open_lock_file(&directory, &id)) else {
                continue;
            };
            while lock_any_byte(&file, LOGIN_BYTES).is_none() {
                pause().await;
            }
            lock_files.push(file);
        }
        Self(lock_files)
    }

    /// Keeps the turn while `login` runs, but not for longer than the jump hosts can need.
    pub(crate) async fn during<T>(self, login: impl Future<Output = T>) -> T {
        let mut login = std::pin::pin!(login);
        if let Ok(outcome) = tokio::time::timeout(LONGEST_TURN, &mut login).await {
            return outcome;
        }
        drop(self.0);
        login.await
    }
}
