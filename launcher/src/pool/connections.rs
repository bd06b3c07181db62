//! Keeps one connection to each node, and logs in where there is none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_claims::on_node::FoundClaim;
use rollcall_ssh::{Ssh, SshError};
use rollcall_support::lock;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

use super::byte_stream::ByteStream;
use super::connection::{Connection, WeakConnection};
use super::link::{HandleEvent, HandleKind};
use super::route::Route;
use crate::wire::stream::Service;
use crate::wire::{Heartbeat, Reply, Request};

/// The least time that an agent gets for an answer.
const SHORTEST_ANSWER_TIME: Duration = Duration::from_secs(10);

/// The place of a node's connection. Whoever logs in holds its lock, so others wait for that login.
type Slot = Arc<tokio::sync::Mutex<WeakConnection>>;

/// Connections to the agents of many nodes. Clones share them.
///
/// The pool itself keeps none open: a connection lasts as long as some driver uses it.
#[derive(Clone)]
pub struct Pool {
    ssh: Ssh,
    heartbeat: Heartbeat,
    shares_links: bool,
    slots: Arc<Mutex<HashMap<Route, Slot>>>,
}

impl Pool {
    pub(crate) fn new(ssh: Ssh, heartbeat: Heartbeat) -> Self {
        Self {
            ssh,
            heartbeat,
            shares_links: false,
            slots: Arc::default(),
        }
    }

    /// Lets a guard keep this pool's links open after this process has been killed, as that of a
    /// command does. This costs two more descriptors for each node.
    pub fn sharing_links(self) -> Self {
        Self {
            shares_links: true,
            ..self
        }
    }

    /// How long an agent may take to answer a request.
    pub(crate) fn answer_time(&self) -> Duration {
        self.ssh.get_timeout().max(SHORTEST_ANSWER_TIME)
    }

    /// The connection to a node. It is opened if there is none, or if the last one was lost.
    pub(crate) async fn connect(&self, route: &Route) -> Result<Connection, SshError> {
        let slot = Arc::clone(lock(&self.slots).entry(route.clone()).or_default());
        let mut slot = slot.lock().await;
        if let Some(connection) = slot.upgrade().filter(Connection::is_usable) {
            return Ok(connection);
        }
        let channel = route.start_agent(&self.ssh).await?;
        let descriptors = if self.shares_links {
            channel.duplicate_descriptors()?
        } else {
            Vec::new()
        };
        let connection = Connection::new(channel, descriptors, self.heartbeat);
        *slot = connection.downgrade();
        Ok(connection)
    }

    /// Opens a stream that speaks the daemon's protocol for a node.
    pub async fn open_samples(&self, route: &Route) -> Result<ByteStream, SshError> {
        let connection = self.connect(route).await?;
        Ok(ByteStream::open(&connection, Service::Samples))
    }

    /// The claims of all users on a node, as they are now, if its agent tells them.
    pub async fn claims_on(&self, route: &Route) -> Option<Vec<FoundClaim>> {
        let connection = self.connect(route).await.ok()?;
        let (sender, mut events) = unbounded_channel();
        let _question = connection.open(HandleKind::Passive, Request::ListClaims, move |event| {
            let _ = sender.send(event);
        });
        match timeout(self.answer_time(), events.recv()).await {
            Ok(Some(HandleEvent::Reply(Reply::Claims(claims)))) => Some(claims),
            _ => None,
        }
    }
}
