//! Keeps one connection to each node, and logs in where there is none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_claims::on_node::FoundClaim;
use rollcall_ssh::{Ssh, SshError};
use rollcall_support::lock;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

use super::byte_stream::{ByteStream, StreamGuard};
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

    /// A pool for questions and byte streams, which holds no claim and runs no job.
    pub fn without_job(ssh: Ssh) -> Self {
        let link_grace = Duration::from_secs(60);
        Self::new(ssh, Heartbeat { link_grace })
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
    pub fn answer_time(&self) -> Duration {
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

    /// Joins `socket` to a service on a node, so that a thread can use the socket's other end.
    pub async fn open_service(
        &self,
        route: &Route,
        service: Service,
        socket: UnixStream,
    ) -> Result<StreamGuard, SshError> {
        let connection = self.connect(route).await?;
        Ok(StreamGuard::open(&connection, service, socket))
    }

    /// Joins `socket` to a port on a node's loopback, until both directions have ended. The error
    /// is for a person.
    pub async fn forward(&self, route: &Route, socket: TcpStream, port: u16) -> Result<(), String> {
        let connection = self
            .connect(route)
            .await
            .map_err(|error| error.to_string())?;
        StreamGuard::forward(&connection, socket, port).await
    }

    /// Whether a program listens on this port of a node's loopback, as far as its agent tells.
    pub async fn is_port_taken(&self, route: &Route, port: u16) -> bool {
        let answer = self.ask(route, Request::CheckPort(port)).await;
        matches!(answer, Some(Reply::PortIsFree(false)))
    }

    /// The claims of all users on a node, as they are now, if its agent tells them.
    pub async fn claims_on(&self, route: &Route) -> Option<Vec<FoundClaim>> {
        match self.ask(route, Request::ListClaims).await? {
            Reply::Claims(claims) => Some(claims),
            _ => None,
        }
    }

    async fn ask(&self, route: &Route, question: Request) -> Option<Reply> {
        let connection = self.connect(route).await.ok()?;
        let (sender, mut events) = unbounded_channel();
        let _question = connection.open(HandleKind::Passive, question, move |event| {
            let _ = sender.send(event);
        });
        match timeout(self.answer_time(), events.recv()).await {
            Ok(Some(HandleEvent::Reply(reply))) => Some(reply),
            _ => None,
        }
    }
}
