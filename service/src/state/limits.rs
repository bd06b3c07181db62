//! How much the service does at once.
//!
//! Each kind of costly work has a queue of its own, so that no kind can starve another.

use std::sync::Arc;
use std::time::Duration;

use rollcall_client::api::Refusal;
use rollcall_support::server::UnadmittedConnections;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::reply::ReplyBudget;

const MAX_CONNECTIONS: usize = 1024;
/// How long a request waits in a queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Limits {
    /// The clients that are in a handshake, or are being refused.
    pub(crate) unadmitted: UnadmittedConnections,
    connections: Arc<Semaphore>,
    /// The requests at work, also those whose clients have left.
    requests: Arc<Semaphore>,
    pub(crate) replies: ReplyBudget,
    /// Reading large bodies of anonymous callers.
    pub(crate) anonymous_bodies: WorkQueue,
    /// Reading large bodies of known users.
    pub(crate) authenticated_bodies: WorkQueue,
    /// Surveying the nodes, and writing them out.
    pub(crate) views: WorkQueue,
    /// Maps for anonymous callers, and listings of the claims.
    pub(crate) maps: WorkQueue,
    /// Maps and claims whose requests have expressions.
    pub(crate) expressions: WorkQueue,
    /// Maps, claims, drains and resumes of known users.
    pub(crate) changes: WorkQueue,
}

impl Limits {
    /// How long a client has for the head of a request, and again for the body. An idle connection
    /// is therefore kept this long.
    pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

    pub(super) fn new() -> Self {
        Self {
            unadmitted: UnadmittedConnections::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            requests: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            replies: ReplyBudget::new(),
            anonymous_bodies: WorkQueue::new(8),
            authenticated_bodies: WorkQueue::new(8),
            views: WorkQueue::new(2),
            maps: WorkQueue::new(4),
            expressions: WorkQueue::new(1),
            changes: WorkQueue::new(4),
        }
    }

    /// Counts a connection until the permit is dropped.
    pub(crate) fn admit_connection(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = Arc::clone(&self.connections).try_acquire_owned();
        permit.map_err(|_| {
            Refusal::busy(format!(
                "the service has its limit of {MAX_CONNECTIONS} connections"
            ))
        })
    }

    pub(crate) fn open_connections(&self) -> usize {
        MAX_CONNECTIONS - self.connections.available_permits()
    }

    /// Counts a request until the permit is dropped.
    pub(crate) fn admit_request(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = Arc::clone(&self.requests).try_acquire_owned();
        permit.map_err(|_| Refusal::busy("too many requests are at work"))
    }
}

/// Lets only a few requests do one kind of work at once.
pub(crate) struct WorkQueue(Arc<Semaphore>);

impl WorkQueue {
    fn new(at_once: usize) -> Self {
        Self(Arc::new(Semaphore::new(at_once)))
    }

    /// Waits for a turn, which lasts until the permit is dropped.
    pub(crate) async fn enter(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let waiting = Arc::clone(&self.0).acquire_owned();
        match tokio::time::timeout(QUEUE_TIMEOUT, waiting).await {
            Ok(Ok(permit)) => Ok(permit),
            Ok(Err(_)) | Err(_) => Err(Refusal::busy("too many requests of this kind wait")),
        }
    }
}
