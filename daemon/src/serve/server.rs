//! Gives the sampler's documents to clients: over TCP, or over standard input and output.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_schemas::model::ErrorReply;
use rollcall_tls::Unaccepted;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::answer::Sampler;
use crate::config::Settings;
use crate::serve::access::Client;
use crate::serve::backend::Backend;
use crate::serve::conversation::{Conversation, Stream};
use crate::serve::listen::{Listeners, StartError};
use rollcall_support::server::ComplaintLog;
use rollcall_support::server::{ConnectionPermit, UnadmittedConnections};

/// How long a closing connection is read from, so that the kernel does not reset it and lose the last reply.
const LINGER: Duration = Duration::from_secs(2);
/// Descriptors that clients cannot take from the sources.
const RESERVED_DESCRIPTORS: u64 = 64;
/// How much the kernel queues for a client that does not read. More would be stale when it arrived.
const UNSENT_BYTES: u32 = 16 << 10;

/// The daemon.
pub struct Server {
    backend: Backend,
    connections: AtomicUsize,
    complaints: ComplaintLog,
    lobby: UnadmittedConnections,
}

impl Server {
    /// A daemon that has read nothing and bound nothing yet.
    pub fn new(settings: Settings) -> Arc<Self> {
        let (outbox, connections, complaints, lobby) = Default::default();
        Arc::new(Self {
            backend: Backend {
                sampler: Sampler::new(settings),
                outbox,
            },
            connections,
            complaints,
            lobby,
        })
    }

    /// Binds the addresses in the settings. It must be called inside a tokio runtime.
    pub fn listen(&self) -> Result<Listeners, StartError> {
        Listeners::bind(&self.backend.sampler.settings())
    }

    /// Takes new settings, also for the clients that are connected. `root`, `listen` and whether there is TLS stay as
    /// they were; so an allow list that counts on a change of those is refused.
    pub fn reload(&self, settings: Settings) -> Result<(), StartError> {
        let old = self.backend.sampler.settings();
        let is_closed =
            |own: &SocketAddr| !own.ip().is_loopback() && !settings.listen.contains(own);
        if old.tls.is_some() != settings.tls.is_some() {
            return Err(StartError::NeedsRestart("to turn TLS on or off"));
        } else if old.listen.iter().any(is_closed)
            && settings.allow.iter().any(|new| !old.allow.contains(new))
        {
            return Err(StartError::NeedsRestart(
                "to allow more clients on other addresses",
            ));
        } else if settings.listen != old.listen {
            tracing::warn!("the new addresses to listen on need a restart");
        }
        old.tls
            .iter()
            .zip(&settings.tls)
            .for_each(|(tls, newer)| tls.adopt(newer));
        let (root, listen, tls) = (old.root.clone(), old.listen.clone(), old.tls.clone());
        self.backend.sampler.reload(Settings {
            root,
            listen,
            tls,
            ..settings
        });
        self.complaints.reset();
        Ok(())
    }

    /// Serves clients and runs the plug-ins, for ever. It raises the process's soft limit on descriptors to the hard one.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> Infallible {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.maximum,
                ..limit
            },
        );
        let limit = getrlimit(Resource::Nofile)
            .current
            .unwrap_or(u64::MAX)
            .min(1 << 20);
        let for_clients = limit.saturating_sub(RESERVED_DESCRIPTORS).max(limit / 2) as usize;
        let descriptors = Arc::new(Semaphore::new(for_clients.max(listeners.0.len())));
        let mut tasks = tokio::task::JoinSet::new();
        for listener in listeners.0 {
            tasks.spawn(Arc::clone(&self).accept(listener, Arc::clone(&descriptors)));
        }
        tokio::select! {
            never = self.backend.sampler.run_plugins() => never,
            never = crate::benchmark::schedule::keep(&self.backend.sampler) => never,
        }
    }

    /// Kills the plug-ins that are running. Call it before the process ends.
    pub fn stop(&self) {
        self.backend.sampler.stop_plugins();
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
        let reached_at = connection
            .split(' ')
            .nth(2)
            .and_then(|address| address.parse().ok());
        let client = Client {
            address: None,
            reached_at: reached_at.map(|own: IpAddr| own.to_canonical()),
        };
        let mut pipes = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
        Conversation::new(&self.backend, &mut pipes, client)
            .run()
            .await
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
                    self.complaints
                        .warn(format!("cannot take a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn attend(&self, mut stream: TcpStream, peer: IpAddr) {
        let (peer, settings) = (peer.to_canonical(), self.backend.sampler.settings());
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
        let outcome = match (&settings.tls, client.refusal(&settings)) {
            (None, None) => self
                .converse(&mut stream, client, None)
                .await
                .map(|()| true),
            (_, refusal) => Box::pin(self.screen(&mut stream, peer, client, refusal)).await,
        };
        match outcome {
            Ok(was_admitted) => {
                tracing::debug!("{peer} is done");
                if was_admitted {
                    linger(&mut stream).await;
                }
            }
            Err(error) => tracing::debug!("{peer} is dropped: {error}"),
        }
    }

    /// Attends to a client that is refused, or has yet to show a certificate. Says whether it was admitted.
    async fn screen(
        &self,
        stream: &mut TcpStream,
        peer: IpAddr,
        client: Client,
        refusal: Option<ErrorReply>,
    ) -> io::Result<bool> {
        let (mut seat, tls) = (
            self.lobby.enter(),
            self.backend.sampler.settings().tls.clone(),
        );
        let complain = |cause: &dyn Display| {
            self.complaints
                .warn(format!("refused {peer}: TLS: {cause}"))
        };
        let unaccepted = match &tls {
            None => Unaccepted::Plain,
            Some(tls) => match seat.during(tls.accept(stream, refusal.is_none())).await {
                None => {
                    complain(&ConnectionPermit::LOST);
                    return Ok(false);
                }
                Some(Err(unaccepted)) => unaccepted,
                Some(Ok((mut secure, certified))) => {
                    drop(seat);
                    tokio::select! {
                        outcome = self.converse(&mut secure, client, None) => {
                            outcome?;
                            tokio::time::timeout(LINGER, secure.shutdown()).await??;
                        }
                        cause = tls.distrust(&certified) => complain(&cause),
                    }
                    return Ok(true);
                }
            },
        };
        let refuse = async {
            let plain = || {
                ErrorReply::new(
                    "denied",
                    "this daemon speaks only TLS; ask it as tls://HOST",
                )
            };
            match unaccepted {
                Unaccepted::Refused(cause) => complain(&cause),
                Unaccepted::Plain => {
                    self.converse(stream, client, refusal.or_else(|| Some(plain())))
                        .await?
                }
            }
            linger(stream).await;
            Ok(false)
        };
        seat.during(refuse).await.unwrap_or(Ok(false))
    }

    async fn converse(
        &self,
        stream: &mut dyn Stream,
        client: Client,
        refusal: Option<ErrorReply>,
    ) -> io::Result<()> {
        let most = self.backend.sampler.settings().max_connections;
        let place = refusal.map_or_else(|| Place::take(&self.connections, most), Err);
        let conversation = Conversation::new(&self.backend, stream, client);
        match place {
            Ok(_place) => conversation.run().await,
            Err(refusal) => {
                self.complaints
                    .warn(format!("refused a client: {}", refusal.message));
                Box::pin(conversation.refuse(refusal)).await
            }
        }
    }
}

async fn linger(stream: &mut TcpStream) {
    let _ = stream.shutdown().await;
    let _ = tokio::time::timeout(LINGER, tokio::io::copy(stream, &mut tokio::io::sink())).await;
}

/// One of the connections that the settings allow.
struct Place<'a>(&'a AtomicUsize);

impl<'a> Place<'a> {
    fn take(taken: &'a AtomicUsize, most: usize) -> Result<Self, ErrorReply> {
        match taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |others| {
            (others < most).then_some(others + 1)
        }) {
            Ok(_) => Ok(Self(taken)),
            Err(_) => Err(ErrorReply::new(
                "busy",
                format!("the daemon has its limit of {most} connections"),
            )),
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
