//! A conversation with a service of a node's agent, which is held on threads since it reads and
//! writes files.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rollcall_launcher::{Cause, Pool, Route, Service, StreamGuard};
use rollcall_spool::{Channel, NodeSpool, SpoolError};

use crate::os::thread::run_blocking;

/// How long a node may be silent while it copies, lists or removes a large tree.
pub(super) const TREE_TIMEOUT: Duration = Duration::from_secs(600);

/// Why a conversation has failed. The reason is for a person, and does not name the node.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub struct LinkError {
    pub(crate) cause: Cause,
    pub(crate) reason: String,
}

/// `T` is this end of the conversation.
pub(crate) struct NodeLink<T> {
    /// It is `None` after a failure, or after a call that was cancelled.
    end: Option<T>,
    socket: UnixStream,
    guard: StreamGuard,
}

pub(crate) type SpoolLink = NodeLink<NodeSpool>;

impl LinkError {
    fn new(cause: Cause, reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self { cause, reason }
    }
}

impl SpoolLink {
    pub(crate) async fn to_spool(pool: &Pool, route: &Route) -> Result<Self, LinkError> {
        Self::open(pool, route, Service::Spool, NodeSpool::new).await
    }
}

impl<T: Send + 'static> NodeLink<T> {
    pub(super) async fn open(
        pool: &Pool,
        route: &Route,
        service: Service,
        make_end: impl FnOnce(Channel) -> T,
    ) -> Result<Self, LinkError> {
        let local = |error: io::Error| LinkError::new(Cause::Local, error);
        let (socket, pumped) = UnixStream::pair().map_err(local)?;
        pumped.set_nonblocking(true).map_err(local)?;
        let pumped = tokio::net::UnixStream::from_std(pumped).map_err(local)?;
        let channel = Channel::new(socket.try_clone().map_err(local)?).map_err(local)?;

        match pool.open_service(route, service, pumped).await {
            Ok(guard) => Ok(Self {
                end: Some(make_end(channel)),
                socket,
                guard,
            }),
            Err(error) => Err(LinkError::new(Cause::Unreachable, error)),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.end.is_some() && self.guard.last_words().is_none()
    }

    /// Runs `work` on a thread. It fails if the node is silent for `timeout`.
    pub(crate) async fn call<R: Send + 'static>(
        &mut self,
        timeout: Duration,
        work: impl FnOnce(&mut T) -> Result<R, SpoolError> + Send + 'static,
    ) -> Result<R, LinkError> {
        let Some(mut end) = self.end.take() else {
            return Err(LinkError::new(Cause::Unreachable, "its link closed"));
        };
        let _ = self.socket.set_read_timeout(Some(timeout));
        let _ = self.socket.set_write_timeout(Some(timeout));
        let called = run_blocking(move || work(&mut end).map(|value| (value, end))).await;
        match called.map_err(|error| LinkError::new(Cause::Local, error))? {
            Ok((value, end)) => {
                self.end = Some(end);
                Ok(value)
            }
            Err(error) => {
                // The node then drops what it has begun, and does not wait for more.
                let _ = self.socket.shutdown(std::net::Shutdown::Both);
                Err(self.explain(&error))
            }
        }
    }

    fn explain(&self, error: &SpoolError) -> LinkError {
        match (error, self.guard.last_words()) {
            (SpoolError::Link(_), Some(words)) => LinkError::new(Cause::Unreachable, words),
            (SpoolError::Link(_) | SpoolError::Garbled(_), _) => {
                LinkError::new(Cause::Unreachable, error)
            }
            (SpoolError::OnNode(_), _) => LinkError::new(Cause::NoResources, error),
            _ => LinkError::new(Cause::Local, format!("on this machine: {error}")),
        }
    }
}
