//! One client's connection, with its deadlines.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rollcall_support::server::ConnectionPermit;
use rollcall_tls::Unaccepted;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep, timeout};

use crate::access::Peer;
use crate::reply::Refusal;
use crate::routes;
use crate::service::{MAX_CONNECTIONS, Shared};

/// The request line and the headers together; and what is buffered of a stream.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For the head of a request, and so also between requests.
pub(crate) const READ_PATIENCE: Duration = Duration::from_secs(10);
/// How long a client may take nothing.
const WRITE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a closing connection is read from, so that the kernel does not reset it and lose a refusal.
const LINGER: Duration = Duration::from_secs(1);

struct Patient<S> {
    stream: S,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Patient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: Unpin> Patient<S> {
    /// With TLS a flush or a shutdown can wait for the client, as a write does.
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        step: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(outcome) = step(Pin::new(&mut self.stream), context) {
            return Poll::Ready(outcome);
        }
        ready!(
            self.stalled
                .get_or_insert_with(|| Box::pin(sleep(WRITE_PATIENCE)))
                .as_mut()
                .poll(context)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Patient<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.poll(context, |stream, context| {
            stream.poll_write_vectored(context, slices)
        }));
        self.stalled = None;
        Poll::Ready(written)
    }

    /// Or hyper would copy each reply.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, S::poll_shutdown)
    }
}

async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

pub(crate) async fn over_socket(shared: Arc<Shared>, mut stream: UnixStream, peer: Peer) {
    let _place = serve(&shared, &mut stream, peer, Ok(())).await;
    linger(stream).await;
}

pub(crate) async fn over_tcp(shared: Arc<Shared>, mut stream: TcpStream, address: IpAddr) {
    let peer = Peer::Network(address);
    if shared.settings.tls.is_some() || peer.admitted(&shared.settings).is_err() {
        return Box::pin(screen(&shared, stream, address)).await;
    }
    let _place = serve(&shared, &mut stream, peer, Ok(())).await;
    linger(stream).await;
}

/// Attends to a client that is refused, or has yet to show a certificate.
async fn screen(shared: &Arc<Shared>, mut stream: TcpStream, address: IpAddr) {
    let (peer, mut seat) = (Peer::Network(address), shared.lobby.enter());
    let admitted = peer.admitted(&shared.settings);
    let complain = |cause: &dyn Display| {
        shared
            .complaints
            .warn(format!("refused {address}: TLS: {cause}"))
    };
    let unaccepted = match &shared.settings.tls {
        None => Unaccepted::Plain,
        Some(tls) => match seat.during(tls.accept(&mut stream, admitted.is_ok())).await {
            None => return complain(&ConnectionPermit::LOST),
            Some(Err(unaccepted)) => unaccepted,
            Some(Ok((mut secure, certified))) => {
                drop(seat);
                tokio::select! {
                    _ = serve(shared, &mut secure, peer, Ok(())) => {}
                    cause = tls.distrust(&certified) => complain(&cause),
                }
                return linger(secure.into_inner().0).await;
            }
        },
    };
    let refuse = async {
        let plain = Refusal::new(
            StatusCode::FORBIDDEN,
            "denied",
            "this service speaks only TLS; ask it as https://",
        );
        match unaccepted {
            Unaccepted::Refused(cause) => complain(&cause),
            Unaccepted::Plain => {
                _ = serve(shared, &mut stream, peer, admitted.and(Err(plain))).await
            }
        }
        linger(&mut stream).await;
    };
    seat.during(refuse).await;
}

/// Gives back the client's place among the connections, if it had one.
async fn serve(
    shared: &Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    admitted: Result<(), Refusal>,
) -> Option<OwnedSemaphorePermit> {
    // One that is not allowed takes no place from those that are.
    let place = admitted.and_then(|()| {
        let place = Arc::clone(&shared.connections).try_acquire_owned();
        place.map_err(|_| {
            Refusal::busy(&format!(
                "the service has its limit of {MAX_CONNECTIONS} connections"
            ))
        })
    });
    let respond = service_fn(|request| {
        let (shared, refusal) = (Arc::clone(shared), place.as_ref().err().cloned());
        async move { Ok::<_, Infallible>(routes::respond(shared, peer, refusal, request).await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(place.is_ok());
    builder.header_read_timeout(if place.is_ok() { READ_PATIENCE } else { LINGER });
    // hyper has answered a request that it could not read.
    let _ = builder
        .serve_connection(
            TokioIo::new(Patient {
                stream,
                stalled: None,
            }),
            respond,
        )
        .await;
    place.ok()
}
