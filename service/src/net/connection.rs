//! One client's connection, from its admission to its end.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rollcall_client::api::{Refusal, RefusalCode};
use rollcall_support::server::ConnectionPermit;
use rollcall_tls::{Tls, Unaccepted};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::write_timeout::WriteTimeout;
use crate::access::Peer;
use crate::routes;
use crate::state::{Limits, State};

/// The limit of the request line and the headers together, and of what is buffered of a stream.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long a client that will be refused has to send its request.
const REFUSED_READ_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a closing connection is read from.
const LINGER_TIME: Duration = Duration::from_secs(1);

/// Serves or refuses a client over TCP.
pub(super) async fn serve_tcp(state: Arc<State>, stream: TcpStream, address: IpAddr) {
    // The two rarer futures are boxed, so that a plain connection's task does not carry their size.
    if let Some(tls) = &state.settings.tls {
        return Box::pin(serve_tls(&state, tls, stream, address)).await;
    }
    let peer = Peer::Network(address);
    match peer.check_address(&state.settings) {
        Ok(()) => serve_plain(state, stream, peer).await,
        Err(refusal) => {
            let mut permit = state.limits.unadmitted.enter();
            let refusing = Box::pin(refuse(&state, stream, peer, refusal));
            permit.during(refusing).await;
        }
    }
}

/// Serves a client that is allowed, and needs no handshake.
pub(super) async fn serve_plain(
    state: Arc<State>,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
) {
    // The connection counts until it is closed.
    let admission = state.limits.admit_connection();
    serve_http(&state, &mut stream, peer, admission.as_ref().err()).await;
    close(stream).await;
}

/// Until a client has shown a good certificate, it takes no room from those that have.
async fn serve_tls(state: &Arc<State>, tls: &Tls, mut stream: TcpStream, address: IpAddr) {
    let peer = Peer::Network(address);
    let mut permit = state.limits.unadmitted.enter();
    let allowed = peer.check_address(&state.settings);

    let handshake = tls.accept(&mut stream, allowed.is_ok());
    let unaccepted = match permit.during(handshake).await {
        None => return log_tls_refusal(state, address, ConnectionPermit::LOST),
        Some(Err(unaccepted)) => unaccepted,
        Some(Ok((mut session, certificates))) => {
            drop(permit);
            let admission = state.limits.admit_connection();
            tokio::select! {
                () = serve_http(state, &mut session, peer, admission.as_ref().err()) => {}
                // Certificates that are loaded later may revoke the client's.
                cause = tls.distrust(&certificates) => log_tls_refusal(state, address, cause),
            }
            drop(admission);
            let (stream, _) = session.into_inner();
            return close(stream).await;
        }
    };

    match unaccepted {
        Unaccepted::Refused(cause) => {
            log_tls_refusal(state, address, cause);
            permit.during(close(stream)).await;
        }
        Unaccepted::Plain => {
            let refusal = allowed.err().unwrap_or_else(|| {
                let message = "this service speaks only TLS; ask it as https://";
                Refusal::new(RefusalCode::Denied, message)
            });
            permit.during(refuse(state, stream, peer, refusal)).await;
        }
    }
}

fn log_tls_refusal(state: &State, address: IpAddr, cause: impl Display) {
    let complaint = format!("refused {address}: TLS: {cause}");
    state.complaints.warn(complaint);
}

/// Answers a client's first request with `refusal`, and closes the connection.
async fn refuse(state: &Arc<State>, mut stream: TcpStream, peer: Peer, refusal: Refusal) {
    serve_http(state, &mut stream, peer, Some(&refusal)).await;
    close(stream).await;
}

/// Answers requests until the connection ends. With a `refusal`, that is the one answer.
async fn serve_http(
    state: &Arc<State>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    refusal: Option<&Refusal>,
) {
    let respond = service_fn(|request| {
        let response = routes::respond(Arc::clone(state), peer, refusal.cloned(), request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let read_timeout = match refusal {
        None => Limits::READ_TIMEOUT,
        Some(_) => REFUSED_READ_TIMEOUT,
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(refusal.is_none())
        .header_read_timeout(read_timeout)
        .serve_connection(TokioIo::new(WriteTimeout::new(stream)), respond);
    // An error is the client's, and hyper has already answered a request that it could not read.
    let _ = connection.await;
}

/// Ends a connection, and discards what the client still sends. If any of that lay unread, the
/// kernel would reset the connection, and the client could lose its reply.
async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = stream.shutdown().await;
    let mut sink = tokio::io::sink();
    let _ = tokio::time::timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut sink)).await;
}
