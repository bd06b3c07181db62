//! The daemon as a whole: it takes clients over TCP, or one on standard input and output.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::access::Peer;
use super::connection;
use super::conversation::Conversation;
use super::listen::{Listeners, StartError};
use super::state::ServerState;
use crate::benchmark::schedule;
use crate::config::Settings;
use crate::hardware;

/// How many descriptors are kept for the sources, so that clients cannot take them all.
const RESERVED_DESCRIPTORS: u64 = 64;
/// The limit on descriptors that is assumed if the real one is higher, or if there is none.
const MAX_DESCRIPTORS: u64 = 1 << 20;
/// The pause after a failure to accept, which would most likely repeat at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The daemon.
pub struct Server {
    state: ServerState,
}

impl Server {
    /// A daemon that has read nothing and bound nothing yet.
    pub fn new(settings: Settings) -> Arc<Self> {
        let state = ServerState::new(settings);
        Arc::new(Self { state })
    }

    /// Binds the addresses in the settings. This must be called inside a tokio runtime.
    pub fn listen(&self) -> Result<Listeners, StartError> {
        Listeners::bind(&self.state.sampler.settings())
    }

    /// Takes new settings, also for the clients that are connected.
    ///
    /// `root`, `listen` and whether there is TLS stay as they were. So settings whose allow list
    /// counts on a change of those are refused.
    pub fn reload(&self, mut new: Settings) -> Result<(), StartError> {
        let old = self.state.sampler.settings();
        if old.tls.is_some() != new.tls.is_some() {
            return Err(StartError::TlsNeedsRestart);
        }
        if widens_access_to_dropped_address(&old, &new) {
            return Err(StartError::AllowListNeedsRestart);
        }
        if new.listen != old.listen {
            tracing::warn!("the new addresses to listen on need a restart");
        }

        // Open connections watch the old `Tls`, so that one lives on with the new certificates.
        if let Some(old_tls) = &old.tls
            && let Some(new_tls) = &new.tls
        {
            old_tls.adopt(new_tls);
        }
        new.tls = old.tls.clone();
        new.root = old.root.clone();
        new.listen = old.listen.clone();

        self.state.sampler.reload(new);
        self.state.complaints.reset();
        Ok(())
    }

    /// Serves clients and runs the plug-ins, for ever. It raises the process's soft limit on
    /// descriptors to the hard one.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> Infallible {
        let limit = most_descriptors();
        let for_clients = limit.saturating_sub(RESERVED_DESCRIPTORS).max(limit / 2) as usize;
        // Each listener holds a permit while it waits, so there must be one for each.
        let descriptors = Arc::new(Semaphore::new(for_clients.max(listeners.0.len())));

        let mut accept_loops = JoinSet::new();
        for listener in listeners.0 {
            accept_loops.spawn(Arc::clone(&self).accept(listener, Arc::clone(&descriptors)));
        }
        tokio::select! {
            never = self.state.sampler.run_plugins() => never,
            never = schedule::keep(&self.state.sampler) => never,
            never = hardware::keep(&self.state.sampler) => never,
        }
    }

    /// Kills the plug-ins that are running. Call this before the process ends.
    pub fn stop(&self) {
        self.state.sampler.stop_plugins();
    }

    /// Holds one conversation on standard input and output. If they are a TCP socket, as under
    /// inetd, the client is treated as any other on the network.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        let socket = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        if let Ok(address) = socket.peer_addr() {
            socket.set_nonblocking(true)?;
            connection::serve(&self.state, TcpStream::from_std(socket)?, address.ip()).await;
            return Ok(());
        }

        let peer = Peer {
            address: None,
            reached_at: address_reached_by_ssh(),
        };
        let mut pipes = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
        Conversation::new(&self.state, &mut pipes, peer).run().await
    }

    /// Starts a task for each client. One for which there is no descriptor waits in the kernel's
    /// backlog until there is.
    async fn accept(self: Arc<Self>, listener: TcpListener, descriptors: Arc<Semaphore>) {
        while let Ok(descriptor) = Arc::clone(&descriptors).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, address)) => {
                    let server = Arc::clone(&self);
                    tokio::spawn(async move {
                        connection::serve(&server.state, stream, address.ip()).await;
                        drop(descriptor);
                    });
                }
                Err(error) => {
                    let complaint = format!("cannot take a connection: {error}");
                    self.state.complaints.warn(complaint);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// Whether `new` allows more clients while it drops an address beyond loopback. The daemon would go
/// on listening there, and so let those clients in where the admin did not mean it to.
fn widens_access_to_dropped_address(old: &Settings, new: &Settings) -> bool {
    let drops_address = old
        .listen
        .iter()
        .any(|address| !address.ip().is_loopback() && !new.listen.contains(address));
    let allows_more = new.allow.iter().any(|entry| !old.allow.contains(entry));
    drops_address && allows_more
}

/// Raises the soft limit on descriptors to the hard one if it can, and returns the limit in force.
fn most_descriptors() -> u64 {
    rollcall_support::os::raise_descriptor_limit();
    let in_force = getrlimit(Resource::Nofile).current;
    in_force.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS)
}

/// The node's address that the ssh client connected to, if sshd has started this process.
fn address_reached_by_ssh() -> Option<IpAddr> {
    // The variable holds the client's address and port, and then the server's.
    let connection = std::env::var("SSH_CONNECTION").ok()?;
    let address: IpAddr = connection.split(' ').nth(2)?.parse().ok()?;
    Some(address.to_canonical())
}
