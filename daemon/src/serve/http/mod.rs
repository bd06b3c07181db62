//! HTTP on the daemon's own port. A connection carries one request, or any number of scrapes.

mod metrics;
mod phase;
mod routes;

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::OnceLock;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, HOST, HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::Semaphore;

use self::phase::Phases;
use super::access::{Peer, Refusal};
use super::outbox::{Reply, WRITE_TIMEOUT};
use super::state::ServerState;

/// The limit for the request line and the headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;

/// How long the connection stays open after a scrape that has no header but `Host`. Such a request
/// is written by hand, as for `nc`, and its writer may read until the daemon closes.
const BARE_REQUEST_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// An idle connection holds hyper's buffers and a place among the clients, so only so many stay open.
static KEEP_ALIVE_PERMITS: Semaphore = Semaphore::const_new(32);

/// Whether the first line of `input` is an HTTP request, and not a command of the text protocol.
pub(super) fn is_request(input: &[u8]) -> bool {
    let first_line = input.split(|byte| *byte == b'\n').next();
    let line = first_line.unwrap_or_default().trim_ascii_end();

    // The method is not looked at. A web page can choose any, such as `task`, and must not reach
    // the text protocol that way.
    if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") {
        return true;
    }

    // A line that is too long has been cut off before its version, so its start must decide.
    let is_cut_off = line.len() == input.len();
    let method = line.iter().take_while(|byte| byte.is_ascii_uppercase());
    let method_length = method.count();
    is_cut_off && method_length > 0 && line[method_length..].starts_with(b" /")
}

/// Answers the requests that start with `input` and go on in `stream`. With a `refusal`, that is
/// the answer.
pub(super) async fn serve(
    server: &ServerState,
    peer: Peer,
    refusal: Option<Refusal>,
    input: &[u8],
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let phases = Phases::new();
    let keep_alive_permit = OnceLock::new();
    let try_permit = || KEEP_ALIVE_PERMITS.try_acquire().ok();
    let respond = async |request: Request<Incoming>| {
        phases.start_answering();
        let settings = server.sampler.settings();
        // The allow list may have changed since the client came.
        let page = match refusal.or_else(|| peer.refusal(&settings)) {
            Some(refusal) => refusal.into(),
            None => routes::route(&server.sampler, peer, &request).await,
        };

        let stays_open = page.is_scrape && keep_alive_permit.get_or_init(try_permit).is_some();
        let is_bare = request.headers().keys().all(|name| name == HOST);
        let idle_timeout = if !stays_open {
            // hyper may have copied the reply, and still be writing it.
            WRITE_TIMEOUT
        } else if is_bare {
            BARE_REQUEST_IDLE_TIMEOUT
        } else {
            settings.idle_timeout
        };
        let reply = Reply::new(page.body);
        server.outbox.hold(&reply);
        let body = phases.start_sending(reply, idle_timeout);
        let mut response = response(page.status, page.content_type, body);
        if !stays_open {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        Ok::<_, Infallible>(response)
    };

    // hyper must see the request from its start, which has been read already.
    let (reader, writer) = tokio::io::split(stream);
    let stream = TokioIo::new(tokio::io::join(Cursor::new(input).chain(reader), writer));
    let connection = http1::Builder::new()
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .header_read_timeout(None)
        .serve_connection(stream, service_fn(&respond));

    tokio::select! {
        biased;
        // hyper itself answers a request that it cannot read, so its error is an orderly end too.
        _ = connection => Ok(()),
        outcome = phases.overrun() => outcome,
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;

    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_known_by_its_version_or_if_cut_off_by_its_start() {
        assert!(is_request(b"GET /xml HTTP/1.1\r\nHost: n1\r\n"));
        assert!(is_request(b"task / HTTP/1.1\r\n"));
        assert!(is_request(b"POST / HTTP/1.0\n"));
        assert!(is_request(b"GET /very-long"));
    }

    #[test]
    fn a_command_in_capitals_is_no_request() {
        assert!(!is_request(b"SEND STAT\nGET / HTTP/1.1\r\n"));
        assert!(!is_request(b"TASK /bin/sh\n"));
        assert!(!is_request(b""));
    }
}
