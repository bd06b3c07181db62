//! One client's TCP connection, from the socket options through admission and TLS to its close.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_support::server::ConnectionPermit;
use rollcall_tls::{Tls, Unaccepted};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::access::{Peer, Refusal};
use super::conversation::{Conversation, Stream};
use super::state::ServerState;

/// How long closing a connection may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// After this long without traffic, the kernel probes whether the client is still there.
const KEEPALIVE_TIME: Duration = Duration::from_secs(120);
/// How much the kernel queues for a client that does not read. More would be stale on arrival.
const MAX_UNSENT_BYTES: u32 = 16 << 10;

/// Serves the client at `address`, or tells it why not, and closes the connection.
pub(super) async fn serve(server: &ServerState, mut stream: TcpStream, address: IpAddr) {
    let address = address.to_canonical();
    tracing::debug!("{address} has connected");
    set_socket_options(&stream);

    let peer = Peer {
        address: Some(address),
        reached_at: stream.local_addr().ok().map(|own| own.ip().to_canonical()),
    };
    let connection = Connection {
        server,
        peer,
        address,
    };
    let settings = server.sampler.settings();
    // The boxes keep the state of the rarer paths out of the memory of every plain connection.
    let outcome = match (&settings.tls, peer.refusal(&settings)) {
        (None, None) => connection.serve_plain(&mut stream).await,
        (None, Some(refusal)) => Box::pin(connection.refuse_plain(&mut stream, refusal)).await,
        (Some(tls), refusal) => Box::pin(connection.serve_tls(&mut stream, tls, refusal)).await,
    };

    match outcome {
        Ok(admission) => {
            tracing::debug!("{address} is done");
            if admission == Admission::Admitted {
                close_gently(&mut stream).await;
            }
        }
        Err(error) => tracing::debug!("{address} is dropped: {error}"),
    }
}

#[derive(PartialEq)]
enum Admission {
    Admitted,
    /// The connection has been closed already, while it counted among the unadmitted.
    Refused,
}

struct Connection<'a> {
    server: &'a ServerState,
    peer: Peer,
    address: IpAddr,
}

impl Connection<'_> {
    async fn serve_plain(&self, stream: &mut TcpStream) -> io::Result<Admission> {
        self.converse(stream).await?;
        Ok(Admission::Admitted)
    }

    async fn refuse_plain(
        &self,
        stream: &mut TcpStream,
        refusal: Refusal,
    ) -> io::Result<Admission> {
        let permit = self.server.unadmitted.enter();
        self.turn_away(stream, permit, Some(refusal)).await
    }

    /// `refusal` is the allow list's. It fails the handshake, whatever the client's certificate.
    async fn serve_tls(
        &self,
        stream: &mut TcpStream,
        tls: &Tls,
        refusal: Option<Refusal>,
    ) -> io::Result<Admission> {
        let mut permit = self.server.unadmitted.enter();
        let unaccepted = match permit.during(tls.accept(stream, refusal.is_none())).await {
            Some(Ok((mut secure, certified))) => {
                drop(permit);
                tokio::select! {
                    outcome = self.converse(&mut secure) => {
                        outcome?;
                        timeout(CLOSE_TIMEOUT, secure.shutdown()).await??;
                    }
                    cause = tls.distrust(&certified) => self.log_tls_refusal(&cause),
                }
                return Ok(Admission::Admitted);
            }
            Some(Err(unaccepted)) => unaccepted,
            None => {
                self.log_tls_refusal(&ConnectionPermit::LOST);
                return Ok(Admission::Refused);
            }
        };

        let reply = match unaccepted {
            Unaccepted::Plain => Some(refusal.unwrap_or(Refusal::NeedsTls)),
            // The handshake has told the client all that it will be told.
            Unaccepted::Refused(cause) => {
                self.log_tls_refusal(&cause);
                None
            }
        };
        self.turn_away(stream, permit, reply).await
    }

    /// Sends `reply` and closes the connection, unless the client loses its permit first.
    async fn turn_away(
        &self,
        stream: &mut TcpStream,
        mut permit: ConnectionPermit,
        reply: Option<Refusal>,
    ) -> io::Result<Admission> {
        let reply_and_close = async {
            if let Some(refusal) = reply {
                self.refuse(stream, refusal).await?;
            }
            close_gently(stream).await;
            io::Result::Ok(())
        };
        if let Some(outcome) = permit.during(reply_and_close).await {
            outcome?;
        }
        Ok(Admission::Refused)
    }

    /// Holds the conversation with an admitted client, if there is room for another.
    async fn converse(&self, stream: &mut dyn Stream) -> io::Result<()> {
        let max_connections = self.server.sampler.settings().max_connections;
        match CountedConnection::try_new(&self.server.admitted, max_connections) {
            Some(_counted) => {
                Conversation::new(self.server, stream, self.peer)
                    .run()
                    .await
            }
            None => self.refuse(stream, Refusal::Busy { max_connections }).await,
        }
    }

    async fn refuse(&self, stream: &mut dyn Stream, refusal: Refusal) -> io::Result<()> {
        let complaint = format!("refused a client: {refusal}");
        self.server.complaints.warn(complaint);

        let conversation = Conversation::new(self.server, stream, self.peer);
        Box::pin(conversation.refuse(refusal)).await
    }

    fn log_tls_refusal(&self, cause: &dyn Display) {
        let complaint = format!("refused {}: TLS: {cause}", self.address);
        self.server.complaints.warn(complaint);
    }
}

/// None of these options is needed for a right answer, so a failure to set one is ignored.
fn set_socket_options(stream: &TcpStream) {
    let socket = SockRef::from(stream);
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME));
}

/// Closes the sending side, and discards what the client still sends. If a socket is closed with
/// unread input, the kernel resets the connection and the client may lose the last reply.
async fn close_gently(stream: &mut TcpStream) {
    let _ = stream.shutdown().await;
    let _ = timeout(
        CLOSE_TIMEOUT,
        tokio::io::copy(stream, &mut tokio::io::sink()),
    )
    .await;
}

/// Counts one connection for as long as it lives.
struct CountedConnection<'a>(&'a AtomicUsize);

impl<'a> CountedConnection<'a> {
    /// `None` if `count` has reached `limit`.
    fn try_new(count: &'a AtomicUsize, limit: usize) -> Option<Self> {
        let one_more = |others| (others < limit).then_some(others + 1);
        count
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more)
            .ok()?;
        Some(Self(count))
    }
}

impl Drop for CountedConnection<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
