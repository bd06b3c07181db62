//! What an HTTP connection is doing, and how long it may take over that.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::serve::outbox::{Reply, WRITE_TIMEOUT};

#[derive(Clone)]
enum Phase {
    /// The first request is arriving, or any is being answered.
    Answering,
    Sending(Arc<Reply>),
    /// The last reply has left, and the next request has this long to arrive.
    Idle(Duration),
}

impl Phase {
    /// Waits until the phase has lasted too long. The end of an idle connection is no error.
    async fn overrun(self) -> io::Result<()> {
        match self {
            Self::Answering => sleep(WRITE_TIMEOUT).await,
            Self::Sending(reply) => {
                let _ = timeout(WRITE_TIMEOUT, reply.eviction()).await;
            }
            Self::Idle(limit) => {
                sleep(limit).await;
                return Ok(());
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

/// Follows the phases of one connection.
pub(super) struct Phases(watch::Sender<Phase>);

impl Phases {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(Phase::Answering))
    }

    pub(super) fn start_answering(&self) {
        self.0.send_replace(Phase::Answering);
    }

    /// Lends the bytes of `reply` to hyper, so that they count against the outbox's budget until
    /// they are sent. The connection may then be idle for `idle_timeout`.
    pub(super) fn start_sending(&self, reply: Arc<Reply>, idle_timeout: Duration) -> Bytes {
        self.0.send_replace(Phase::Sending(Arc::clone(&reply)));
        Bytes::from_owner(LentReply {
            reply,
            phase: self.0.clone(),
            idle_timeout,
        })
    }

    /// Waits until any phase has lasted too long.
    pub(super) async fn overrun(&self) -> io::Result<()> {
        let mut changes = self.0.subscribe();
        loop {
            let phase = changes.borrow_and_update().clone();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                outcome = phase.overrun() => return outcome,
            }
        }
    }
}

/// A reply in hyper's hands. hyper tells that it has been sent only by dropping it.
struct LentReply {
    reply: Arc<Reply>,
    phase: watch::Sender<Phase>,
    idle_timeout: Duration,
}

impl AsRef<[u8]> for LentReply {
    fn as_ref(&self) -> &[u8] {
        self.reply.bytes()
    }
}

impl Drop for LentReply {
    fn drop(&mut self) {
        self.phase.send_if_modified(|phase| {
            // A client that sends requests ahead may have begun the next phase already.
            let is_last = matches!(phase, Phase::Sending(last) if Arc::ptr_eq(last, &self.reply));
            if is_last {
                *phase = Phase::Idle(self.idle_timeout);
            }
            is_last
        });
    }
}
