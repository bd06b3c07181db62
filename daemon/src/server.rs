//! Gives the sampler's documents to clients: over TCP, or over standard input and output.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_schemas::model::ErrorReply;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::access::admits;
use crate::conversation::Conversation;
use crate::sampler::Sampler;
use crate::settings::Settings;

/// The kernel caps this at `net.core.somaxconn`. A burst of clients is normal, and waits here.
const BACKLOG: i32 = 4096;
/// How long a closing connection is read from, so that the kernel does not reset it and lose the last reply.
const LINGER: Duration = Duration::from_secs(2);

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
    sampler: Sampler,
    connections: AtomicUsize,
}

impl Server {
    /// A daemon that has read nothing and bound nothing yet.
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { sampler: Sampler::new(settings), connections: AtomicUsize::new(0) })
    }

    /// Binds the addresses in the settings. It must be called inside a tokio runtime.
    pub fn listen(&self) -> Result<Listeners, StartError> {
        let settings = self.sampler.settings();
        let exposed = settings.listen.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = exposed.filter(|_| settings.allow.is_empty()) {
            return Err(StartError::NoAllowList(*address));
        }
        let bind = |address: &SocketAddr| {
            // `[::]` takes IPv4 too, unless that has a listener of its own.
            let v6_only =
                settings.listen.iter().any(|other| other.is_ipv4() && other.port() == address.port());
            bind(*address, v6_only).map_err(|cause| StartError::Listen { address: *address, cause })
        };
        settings.listen.iter().map(bind).collect::<Result<_, _>>().map(Listeners)
    }

    /// Serves clients for ever. It raises the process's soft limit on descriptors to the hard one.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> Infallible {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let mut tasks = tokio::task::JoinSet::new();
        for listener in listeners.0 {
            tasks.spawn(Arc::clone(&self).accept(listener));
        }
        std::future::pending().await
    }

    /// Holds one conversation on standard input and output.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        Conversation::new(&self.sampler, tokio::io::stdin(), tokio::io::stdout(), None).run().await
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, client)) => _ = tokio::spawn(Arc::clone(&self).attend(stream, client.ip())),
                // Out of descriptors, most likely. The client waits in the backlog until one is free.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    async fn attend(self: Arc<Self>, mut stream: TcpStream, client: IpAddr) {
        let others = self.connections.fetch_add(1, Ordering::Relaxed);
        let settings = self.sampler.settings();
        let _ = stream.set_nodelay(true);
        // Finds a watcher that vanished between two distant ticks.
        let _ = SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)));
        let reached_at = stream.local_addr().ok().map(|address| address.ip().to_canonical());
        let (reader, writer) = stream.split();
        let conversation = Conversation::new(&self.sampler, reader, writer, reached_at);
        let outcome = if !admits(&settings.allow, client) {
            let message = format!("{} is not in the daemon's allow list", client.to_canonical());
            conversation.refuse(ErrorReply::new("denied", message)).await
        } else if others >= settings.max_connections {
            let message = format!("the daemon has its limit of {} connections", settings.max_connections);
            conversation.refuse(ErrorReply::new("busy", message)).await
        } else {
            conversation.run().await
        };
        self.connections.fetch_sub(1, Ordering::Relaxed);
        if outcome.is_ok() && stream.shutdown().await.is_ok() {
            let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        }
    }
}

fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
