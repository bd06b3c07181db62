//! Limits the connections of clients that are not admitted, so that they cannot keep others out.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;

use crate::lock;

const MAX_CONNECTIONS: u64 = 1024;

/// The clients that are in a handshake, or are being told that they are refused.
#[derive(Default)]
pub struct UnadmittedConnections(Mutex<VecDeque<oneshot::Sender<()>>>);

/// One client's place among the [`UnadmittedConnections`]. Dropping it frees the place.
pub struct ConnectionPermit(oneshot::Receiver<()>);

impl UnadmittedConnections {
    /// Gives a new client a place. If all are taken, the oldest client loses its own.
    ///
    /// Together these clients hold at most a quarter of the process's descriptors.
    pub fn enter(&self) -> ConnectionPermit {
        let limit = match getrlimit(Resource::Nofile).current {
            Some(descriptors) => MAX_CONNECTIONS.min(descriptors / 4),
            None => MAX_CONNECTIONS,
        };

        let mut permits = lock(&self.0);
        permits.retain(|permit| !permit.is_closed());
        if permits.len() as u64 >= limit {
            // Dropping the sender is what tells the oldest client to go.
            permits.pop_front();
        }
        let (sender, receiver) = oneshot::channel();
        permits.push_back(sender);
        ConnectionPermit(receiver)
    }
}

impl ConnectionPermit {
    /// What the log says of a client that lost its place.
    pub const LOST: &str = "it was the oldest of too many that are not admitted";

    /// Does `work`, or returns `None` if the client loses its place first. A permit that was lost
    /// must not be used again.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = &mut self.0 => None,
        }
    }
}
