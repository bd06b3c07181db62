//! The mark by which a job that waits asks the sweeps on a node to leave it room.
//!
//! Like a claim, a mark is the name of a listening socket, which every user can read:
//!
//! ```text
//! rollcall-waits/1/TICKET/UNTIL/TAG/ALLOCATION
//! ```
//!
//! `UNTIL` is the time since boot at which the mark lapses, in milliseconds. So a caller that hangs
//! or is suspended holds up no sweep for long. The random tag keeps names apart.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rollcall_support::file::read_limited;
use serde::{Deserialize, Serialize};

use super::held::listen_on;
use super::reader::{SOCKET_TABLE, sockets_named};
use super::record::uptime_ms;

const PREFIX: &str = "rollcall-waits/1/";
/// So much of a batch job's id fits into a name.
const MAX_ALLOCATION_CHARS: usize = 40;

/// A job that waits for room.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    /// When the job began to wait, as in [`Bid::ticket`](super::Bid::ticket).
    pub ticket: u64,
    /// The batch job that it is in. Only a sweep in the same one can make room for it.
    pub allocation: Option<String>,
}

/// A published mark, which ends when this is dropped.
#[derive(Debug)]
pub struct WaitMark {
    _socket: OwnedFd,
}

impl Waiter {
    /// How long a mark counts.
    pub const MARK_LASTS: Duration = Duration::from_secs(10);

    pub fn publish(&self) -> io::Result<WaitMark> {
        let until_ms = uptime_ms() + Self::MARK_LASTS.as_millis() as u64;
        let name = format!(
            "{PREFIX}{}/{until_ms}/{:04x}/{}",
            self.ticket,
            fastrand::u16(..),
            spell(self.allocation.as_deref())
        );
        let _socket = listen_on(&name)?;
        Ok(WaitMark { _socket })
    }

    /// The ticket of the job that has waited longest on this node, among those in `allocation`.
    pub fn oldest_ticket(allocation: Option<&str>) -> Option<u64> {
        let table = read_limited(Path::new(SOCKET_TABLE)).ok()?;
        let allocation = spell(allocation);
        let now_ms = uptime_ms();
        let names = sockets_named(PREFIX, &table);
        names
            .filter_map(|(name, _inode)| ticket_in(name, &allocation, now_ms))
            .min()
    }
}

fn spell(allocation: Option<&str>) -> String {
    let characters = allocation.unwrap_or_default().chars();
    let plain = characters.filter(char::is_ascii_graphic);
    plain.take(MAX_ALLOCATION_CHARS).collect()
}

/// The ticket of a mark that counts now, and for this allocation.
fn ticket_in(name: &str, allocation: &str, now_ms: u64) -> Option<u64> {
    let fields: Vec<&str> = name.strip_prefix(PREFIX)?.splitn(4, '/').collect();
    let [ticket, until_ms, _tag, own_allocation] = fields[..] else {
        return None;
    };
    let left_ms = until_ms.parse::<u64>().ok()?.checked_sub(now_ms)?;
    let counts =
        own_allocation == allocation && Duration::from_millis(left_ms) <= Waiter::MARK_LASTS;
    counts.then(|| ticket.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_seen_only_in_its_allocation_and_while_it_is_held() {
        let allocation = format!("test:{}", std::process::id());
        let waiter = |ticket| Waiter {
            ticket,
            allocation: Some(allocation.clone()),
        };
        let _younger = waiter(9).publish().unwrap();
        let older = waiter(7).publish().unwrap();
        assert_eq!(Waiter::oldest_ticket(Some(&allocation)), Some(7));
        assert_eq!(Waiter::oldest_ticket(Some("test:another")), None);
        drop(older);
        assert_eq!(Waiter::oldest_ticket(Some(&allocation)), Some(9));
    }

    #[test]
    fn a_mark_lapses_and_cannot_be_made_to_last() {
        let name = "rollcall-waits/1/7/20000/ab12/";
        assert_eq!(ticket_in(name, "", 15_000), Some(7));
        assert_eq!(ticket_in(name, "", 20_001), None);
        assert_eq!(ticket_in(name, "", 9_000), None);
    }
}
