//! Streams to agents that the caller of a survey opens, and that outlast the survey.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use futures_util::future::BoxFuture;
use rollcall_ssh::{Channel, SshError, Target};
use rollcall_support::lock;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::hosts::{Host, HostKey};

/// A byte stream to an agent that speaks the daemon's protocol.
pub trait AgentStream: AsyncRead + AsyncWrite + Send + Unpin {
    /// What the agent or its carrier last said about a stream that has ended, which may be why.
    fn last_words(&mut self) -> BoxFuture<'_, Option<String>>;
}

impl AgentStream for Channel {
    fn last_words(&mut self) -> BoxFuture<'_, Option<String>> {
        Box::pin(Channel::last_words(self))
    }
}

type Opening = BoxFuture<'static, Result<Box<dyn AgentStream>, SshError>>;

/// Where surveys get their streams to `ssh://` hosts, and leave them for the next survey.
///
/// An agent that has been asked before has a sample to compare with, and so answers at once.
pub struct Logins {
    open: Box<dyn Fn(Target) -> Opening + Send + Sync>,
    /// The streams that no survey is using. None of them has a reply under way.
    idle: Mutex<HashMap<HostKey, Box<dyn AgentStream>>>,
}

impl Logins {
    /// Logins whose streams are opened by `open`, which must keep a deadline of its own.
    pub fn new(open: impl Fn(Target) -> Opening + Send + Sync + 'static) -> Self {
        Self {
            open: Box::new(open),
            idle: Mutex::default(),
        }
    }

    /// Drops the streams that have been kept.
    pub fn clear(&self) {
        lock(&self.idle).clear();
    }

    pub(crate) fn open(&self, host: &Host) -> Opening {
        (self.open)(host.target())
    }

    /// The stream that an earlier survey has left. Its agent may have ended since.
    pub(crate) fn take(&self, host: &Host) -> Option<Box<dyn AgentStream>> {
        lock(&self.idle).remove(&host.key())
    }

    pub(crate) fn keep(&self, host: &Host, stream: Box<dyn AgentStream>) {
        lock(&self.idle).insert(host.key(), stream);
    }
}

impl fmt::Debug for Logins {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Logins").finish_non_exhaustive()
    }
}
