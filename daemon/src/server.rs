//! Gives the sampler's documents to clients: over TCP, or over standard input and output.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_schemas::model::ErrorReply;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::access::Client;
use crate::conversation::Conversation;
use crate::outbox::Outbox;
use crate::sampler::Sampler;
use crate::settings::Settings;

/// The kernel caps this at `net.core.somaxconn`. A burst of clients is normal, and waits here.
const BACKLOG: i32 = 4096;
/// How long a closing connection is read from, so that the kernel does not reset it and lose the last reply.
const LINGER: Duration = Duration::from_secs(2);
/// Descriptors that clients cannot take from the sources.
const RESERVED_DESCRIPTORS: u64 = 64;
/// How much the kernel queues for a client that does not read. More would be stale when it arrived.
const UNSENT_BYTES: u32 = 16 << 10;
/// How many different complaints about clients are logged.
const MAX_COMPLAINTS: usize = 100;

/// Why the daemon cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings would open the node to everyone without saying so.
    #[error("listening on {0} needs an allow list: add --allow CIDR, or --allow any")]
    NoAllowList(SocketAddr),
    /// The address cannot be had.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address from the settings.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
}

impl Settings {
    /// Whether a [`Server`] may listen with these settings.
    pub fn check(&self) -> Result<(), StartError> {
        let exposed = self.listen.iter().find(|address| !address.ip().to_canonical().is_loopback());
        exposed
            .filter(|_| self.allow.is_empty())
            .map_or(Ok(()), |address| Err(StartError::NoAllowList(*address)))
    }
}

/// Sockets that are bound and not yet served.
#[derive(Debug)]
pub struct Listeners(Vec<TcpListener>);

impl Listeners {
    /// The addresses, with any port 0 filled in.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().filter_map(|listener| listener.local_addr().ok())
    }
}

/// The daemon.
pub struct Server {
    pub(crate) sampler: Sampler,
    pub(crate) outbox: Outbox,
    connections: AtomicUsize,
    complaints: Mutex<HashSet<String>>,
}

impl Server {
    /// A daemon that has read nothing and bound nothing yet.
    pub fn new(settings: Settings) -> Arc<Self> {
        let (outbox, connections, complaints) = Default::default();
        Arc::new(Self { sampler: Sampler::new(settings), outbox, connections, complaints })
    }

    /// Binds the addresses in the settings. It must be called inside a tokio runtime.
    pub fn listen(&self) -> Result<Listeners, StartError> {
        let settings = self.sampler.settings();
        settings.check()?;
        let bind = |address: &SocketAddr| {
            // `[::]` takes IPv4 too, unless that has a listener of its own.
            let v6_only =
                settings.listen.iter().any(|other| other.is_ipv4() && other.port() == address.port());
            bind(*address, v6_only).map_err(|cause| StartError::Listen { address: *address, cause })
        };
        settings.listen.iter().map(bind).collect::<Result<_, _>>().map(Listeners)
    }

    /// Takes new settings, also for the clients that are connected. `root` and `listen` stay as they were.
    pub fn reload(&self, settings: Settings) {
        let old = self.sampler.settings();
        if settings.listen != old.listen {
            tracing::warn!("the new addresses to listen on need a restart");
        }
        self.sampler.reload(Settings { root: old.root.clone(), listen: old.listen.clone(), ..settings });
        crate::lock(&self.complaints).clear();
    }

    /// Serves clients and runs the plug-ins, for ever. It raises the process's soft limit on descriptors to the hard one.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> Infallible {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
        let for_clients = limit.saturating_sub(RESERVED_DESCRIPTORS).max(limit / 2) as usize;
        let descriptors = Arc::new(Semaphore::new(for_clients.max(listeners.0.len())));
        let mut tasks = tokio::task::JoinSet::new();
        for listener in listeners.0 {
            tasks.spawn(Arc::clone(&self).accept(listener, Arc::clone(&descriptors)));
        }
        tokio::select! {
            never = self.sampler.keep_plugins() => never,
            never = crate::plugins::benchmark::schedule::keep(&self.sampler) => never,
        }
    }

    /// Kills the plug-ins that are running. Call it before the process ends.
    pub fn stop(&self) {
        self.sampler.stop_plugins();
    }

    /// Holds one conversation on standard input and output. If that is a TCP socket, as under inetd, its client
    /// is treated as any other.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        let socket = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        if let Ok(peer) = socket.peer_addr() {
            socket.set_nonblocking(true)?;
            self.attend(TcpStream::from_std(socket)?, peer.ip()).await;
            return Ok(());
        }
        // sshd sets it to the client's address and port, and then the server's.
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let reached_at = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
        let client = Client { address: None, reached_at: reached_at.map(|own: IpAddr| own.to_canonical()) };
        Conversation::new(self, tokio::io::join(tokio::io::stdin(), tokio::io::stdout()), client).run().await
    }

    /// Clients for whom there is no descriptor wait in the backlog until one is free.
    async fn accept(self: Arc<Self>, listener: TcpListener, descriptors: Arc<Semaphore>) {
        while let Ok(descriptor) = Arc::clone(&descriptors).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let server = Arc::clone(&self);
                    tokio::spawn(async move {
                        server.attend(stream, peer.ip()).await;
                        drop(descriptor);
                    });
                }
                Err(error) => {
                    self.complain(format!("cannot take a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    /// Logs a complaint the first time that it comes.
    fn complain(&self, complaint: String) {
        let mut made = crate::lock(&self.complaints);
        if made.len() < MAX_COMPLAINTS && !made.contains(&complaint) {
            tracing::warn!("{complaint}");
            made.insert(complaint);
        }
    }

    async fn attend(&self, mut stream: TcpStream, peer: IpAddr) {
        let (peer, settings) = (peer.to_canonical(), self.sampler.settings());
        tracing::debug!("{peer} has connected");
        let socket = SockRef::from(&stream);
        // None of these is needed for a right answer. The keep-alive finds a watcher that has vanished.
        let _ = socket.set_tcp_nodelay(true);
        let _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
        let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)));
        let client = Client {
            address: Some(peer),
            reached_at: stream.local_addr().ok().map(|own| own.ip().to_canonical()),
        };
        let refusal = client.refusal(&settings).or_else(|| {
            let take_place = |others| (others < settings.max_connections).then_some(others + 1);
            self.connections.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_place).err()?;
            Some(ErrorReply::new(
                "busy",
                format!("the daemon has its limit of {} connections", settings.max_connections),
            ))
        });
        let conversation = Conversation::new(self, &mut stream, client);
        let outcome = match refusal {
            Some(refusal) => {
                self.complain(format!("refused a client: {}", refusal.message));
                Box::pin(conversation.refuse(refusal)).await
            }
            None => {
                let outcome = conversation.run().await;
                self.connections.fetch_sub(1, Ordering::Relaxed);
                outcome
            }
        };
        match outcome {
            Ok(()) => {
                tracing::debug!("{peer} is done");
                let _ = stream.shutdown().await;
                let _ =
                    tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            }
            Err(error) => tracing::debug!("{peer} is dropped: {error}"),
        }
    }
}

fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None) {
        // On a kernel without IPv6, "every address" is IPv4's.
        Err(error)
            if address.is_ipv6()
                && address.ip().is_unspecified()
                && !v6_only
                && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
        {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), false);
        }
        socket => socket?,
    };
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
