//! The service, and what all of its connections share.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::StatusCode;
use rollcall_client::{Client, Tls};
use rollcall_daemon::Network;
use rollcall_support::server::{ComplaintLog, UnadmittedConnections};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use crate::events::Events;
use crate::listen::{Listener, StartError};
use crate::reply::Refusal;
use crate::tokens::Tokens;
use crate::upkeep::{self, HostListSource};

pub(crate) const MAX_CONNECTIONS: usize = 1024;
/// How long a request waits for its turn.
const TURN_PATIENCE: Duration = Duration::from_secs(5);

/// Where the service listens, and whom it serves. The default is port 7888 on loopback, where nobody may change anything.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The addresses to listen on.
    pub listen: Vec<SocketAddr>,
    /// A Unix socket to listen on too. The kernel tells who its clients are, so they need no token.
    pub socket: Option<PathBuf>,
    /// Who may ask. If it is empty, loopback alone may; or, with TLS, whoever has a certificate.
    pub allow: Vec<Network>,
    /// With this, every client over TCP must speak TLS and show a certificate.
    pub tls: Option<Tls>,
    /// The names by which browsers may reach it, beside its addresses, `localhost` and this machine's host name.
    pub server_names: Vec<String>,
    /// A file with a line for each token: `TOKEN` for an admin, or `TOKEN USER`.
    pub token_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let listen = vec![(Ipv4Addr::LOCALHOST, 7888).into()];
        Self {
            listen,
            socket: None,
            allow: Vec::new(),
            tls: None,
            server_names: Vec::new(),
            token_file: None,
        }
    }
}

/// Costly work of one kind, of which only so much runs at once. So no kind can starve another.
pub(crate) struct Lane(Arc<Semaphore>);

impl Lane {
    fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    pub(crate) async fn enter(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = tokio::time::timeout(TURN_PATIENCE, Arc::clone(&self.0).acquire_owned()).await;
        turn.ok()
            .and_then(Result::ok)
            .ok_or_else(|| Refusal::busy("too many requests of this kind wait"))
    }
}

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) client: Client,
    pub(crate) tokens: Mutex<Tokens>,
    pub(crate) events: Events,
    pub(crate) complaints: ComplaintLog,
    pub(crate) lobby: UnadmittedConnections,
    pub(crate) connections: Arc<Semaphore>,
    /// Requests at work, also those whose clients have left.
    pub(crate) requests: Arc<Semaphore>,
    /// In KiB, for large replies that have yet to be read.
    pub(crate) unread: Arc<Semaphore>,
    /// Of strangers, and of those who may change things.
    pub(crate) bodies: [Lane; 2],
    pub(crate) views: Lane,
    pub(crate) maps: Lane,
    pub(crate) expressions: Lane,
    pub(crate) changes: Lane,
    /// By route and status.
    pub(crate) counts: Mutex<BTreeMap<(&'static str, StatusCode), u64>>,
    pub(crate) has_good_hosts: AtomicBool,
    /// `None` if it does not publish.
    pub(crate) is_publishing: Mutex<Option<bool>>,
}

/// A service that listens, and does not answer yet.
pub struct Service {
    shared: Arc<Shared>,
    listeners: Vec<Listener>,
    upkeep: JoinSet<Infallible>,
}

impl Service {
    /// Serves the nodes and the store of `client`, which should be [live](Client::live). It needs a tokio runtime.
    pub fn bind(client: Client, settings: Settings) -> Result<Self, StartError> {
        let tokens = settings
            .token_file
            .as_deref()
            .map(Tokens::read)
            .transpose()
            .map_err(StartError::Tokens)?;
        settings.tls.iter().try_for_each(Tls::load)?;
        let listeners = Listener::all(&settings)?;
        let shared = Arc::new(Shared {
            settings,
            client: client.for_caller(None),
            tokens: Mutex::new(tokens.unwrap_or_default()),
            events: Events::default(),
            complaints: ComplaintLog::default(),
            lobby: UnadmittedConnections::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            requests: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            unread: Arc::new(Semaphore::new(crate::reply::UNREAD_KIB)),
            bodies: [8; 2].map(Lane::new),
            views: Lane::new(2),
            maps: Lane::new(4),
            expressions: Lane::new(1),
            changes: Lane::new(4),
            counts: Mutex::default(),
            has_good_hosts: true.into(),
            is_publishing: Mutex::default(),
        });
        let mut upkeep = JoinSet::new();
        upkeep.spawn(upkeep::follow_tokens(Arc::clone(&shared)));
        upkeep.spawn(crate::events::keep(Arc::clone(&shared)));
        Ok(Self {
            shared,
            listeners,
            upkeep,
        })
    }

    /// The TCP addresses, with any port 0 filled in.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.listeners.iter().filter_map(Listener::address)
    }

    /// Takes its hosts from `source` again whenever one of that's files has changed.
    pub fn follow(&mut self, source: impl HostListSource) {
        self.upkeep.spawn(upkeep::follow_hosts(
            Arc::clone(&self.shared),
            Arc::new(source),
        ));
    }

    /// Publishes its nodes at this interval.
    #[cfg(feature = "nats")]
    pub fn publish(&mut self, publisher: rollcall_client::Publisher, interval: Duration) {
        self.upkeep.spawn(upkeep::publish(
            Arc::clone(&self.shared),
            publisher,
            interval,
        ));
    }

    /// Answers until it is dropped.
    pub async fn serve(mut self) -> Infallible {
        for listener in self.listeners.drain(..) {
            self.upkeep.spawn(listener.accept(Arc::clone(&self.shared)));
        }
        std::future::pending().await
    }
}
