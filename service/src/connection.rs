//! One client's connection, with its deadlines.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Patient<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, slices) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(WRITE_PATIENCE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Or hyper would copy each reply.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

pub(crate) fn start(
    shared: &Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
) {
    // One that is not allowed takes no place from those that are.
    let place = peer.admitted(&shared.settings).and_then(|()| {
        let place = Arc::clone(&shared.connections).try_acquire_owned();
        place.map_err(|_| {
            Refusal::busy(&format!("the service has its limit of {MAX_CONNECTIONS} connections"))
        })
    });
    let shared = Arc::clone(shared);
    tokio::spawn(async move {
        let respond = service_fn(|request| {
            let (shared, refusal) = (Arc::clone(&shared), place.as_ref().err().cloned());
            async move { Ok::<_, Infallible>(routes::respond(shared, peer, refusal, request).await) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES).keep_alive(place.is_ok());
        builder.header_read_timeout(if place.is_ok() { READ_PATIENCE } else { LINGER });
        let mut stream = Patient { stream, stalled: None };
        // hyper has answered a request that it could not read.
        let _ = builder.serve_connection(TokioIo::new(&mut stream), respond).await;
        let _ = stream.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    });
}
