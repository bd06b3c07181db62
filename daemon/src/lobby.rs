//! Limits the connections of clients that are not admitted, so that they cannot keep another out.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;

use crate::lock;

const MOST: u64 = 1024;

/// Clients in a handshake, and those that are being told that they are refused.
#[derive(Default)]
pub struct Lobby(Mutex<VecDeque<oneshot::Sender<()>>>);

/// A client's place there. Dropping it leaves.
pub struct Seat(oneshot::Receiver<()>);

impl Lobby {
    /// When it is full, the oldest must go. It takes at most a quarter of the process's descriptors.
    pub fn enter(&self) -> Seat {
        let most = getrlimit(Resource::Nofile)
            .current
            .map_or(MOST, |limit| MOST.min(limit / 4));
        let ((kept, seat), mut seats) = (oneshot::channel(), lock(&self.0));
        seats.retain(|other| !other.is_closed());
        if seats.len() as u64 >= most {
            seats.pop_front();
        }
        seats.push_back(kept);
        Seat(seat)
    }
}

impl Seat {
    /// For the log.
    pub const LOST: &str = "it was the oldest of too many that are not admitted";

    /// Does `work`, unless the client must go first. After that, the seat is of no more use.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = &mut self.0 => None,
        }
    }
}
