//! HTTP on the daemon's own port: one request a connection.

mod metrics;

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST, HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rollcall_schemas::model::{Document, ErrorReply};
use rollcall_schemas::{CommandError, Layout, Section, Sections, write_json};
use rollcall_support::server::is_own_host;
use rollcall_support::text::{excerpt, printable};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::SetOnce;

use crate::answer::Query;
use crate::serve::access::Client;
use crate::serve::backend::Backend;
use crate::serve::outbox::{Reply, WRITE_LIMIT};

/// The request line and the headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
const TEXT: &str = "text/plain; charset=utf-8";

/// A status, a content type and a body.
type Answer = (StatusCode, &'static str, Vec<u8>);

/// Whether the first line is an HTTP request. No command has a path for its second word.
pub(crate) fn is_request(input: &[u8]) -> bool {
    let method = input
        .iter()
        .take_while(|byte| byte.is_ascii_uppercase())
        .count();
    let line = input
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default()
        .trim_ascii_end();
    let is_cut_short = line.len() == input.len();
    // A page can choose any method, such as `task`, and must not get the text protocol by that.
    line.ends_with(b" HTTP/1.1")
        || line.ends_with(b" HTTP/1.0")
        || is_cut_short && method > 0 && line[method..].starts_with(b" /")
}

struct Body(Arc<Reply>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// Answers the request that starts with `input` and goes on in `stream`.
pub(crate) async fn serve(
    backend: &Backend,
    client: Client,
    refusal: Option<ErrorReply>,
    input: &[u8],
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let sent = SetOnce::<Arc<Reply>>::new();
    let respond = async |request: Request<Incoming>| {
        // The allow list may have changed since the client came.
        let refusal = refusal
            .clone()
            .or_else(|| client.refusal(&backend.sampler.settings()));
        let (status, content_type, body) = match &refusal {
            Some(refusal) if refusal.code.as_deref() == Some("denied") => {
                text(StatusCode::FORBIDDEN, &refusal.message)
            }
            Some(refusal) => text(StatusCode::SERVICE_UNAVAILABLE, &refusal.message),
            None => route(backend, client, &request).await,
        };
        let reply = Reply::new(body);
        backend.outbox.hold(&reply);
        let _ = sent.set(Arc::clone(&reply));
        let mut response = Response::new(Full::new(Bytes::from_owner(Body(reply))));
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, content_type),
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (ALLOW, "GET, HEAD"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok::<_, Infallible>(response)
    };
    let (reader, writer) = tokio::io::split(stream);
    let stream = TokioIo::new(tokio::io::join(Cursor::new(input).chain(reader), writer));
    let mut builder = http1::Builder::new();
    builder
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .header_read_timeout(None);
    tokio::select! {
        // hyper has answered a request that it could not read, so that is an orderly end too.
        _ = builder.serve_connection(stream, service_fn(&respond)) => Ok(()),
        () = async { sent.wait().await.evicted().await } => Err(io::ErrorKind::TimedOut.into()),
        () = tokio::time::sleep(WRITE_LIMIT) => Err(io::ErrorKind::TimedOut.into()),
    }
}

fn text(status: StatusCode, message: &str) -> Answer {
    (status, TEXT, format!("{}\n", printable(message)).into())
}

async fn route(backend: &Backend, client: Client, request: &Request<Incoming>) -> Answer {
    // Prometheus asks at its own pace.
    let is_periodic = request.uri().path() == "/metrics";
    let sample = async |sections| {
        let query = client.asks(
            Query {
                sections,
                is_periodic,
                ..Query::default()
            },
            &backend.sampler.settings(),
        );
        backend.sampler.answer(&query).await
    };
    let settings = backend.sampler.settings();
    let names: Vec<_> = settings
        .server_names
        .iter()
        .chain(&settings.name)
        .cloned()
        .collect();
    let hosts = request
        .headers()
        .get_all(HOST)
        .iter()
        .map(|host| host.to_str().unwrap_or("?"));
    if let Some(host) = hosts
        .filter(|_| client.needs_own_host(&settings))
        .find(|host| !is_own_host(host, &names))
    {
        let message = format!(
            "'{}' is not a name of this node; `server_names` in its config adds one",
            excerpt(host, 100)
        );
        return text(StatusCode::FORBIDDEN, &message);
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return text(
            StatusCode::METHOD_NOT_ALLOWED,
            "the daemon only reads: use GET",
        );
    }
    let mut body = Vec::new();
    match request.uri().path() {
        path @ ("/xml" | "/json") => {
            let mut document: Document = match sections(request.uri().query().unwrap_or_default()) {
                Ok(sections) => sample(sections).await,
                Err(message) => return text(StatusCode::BAD_REQUEST, &message),
            };
            document.init = Some(1);
            if path == "/xml" {
                document.write_xml(Layout::Indented, &mut body);
                return (StatusCode::OK, "application/xml; charset=utf-8", body);
            }
            match write_json(&document, Layout::Compact, &mut body) {
                Ok(()) => (StatusCode::OK, "application/json", body),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            }
        }
        "/metrics" => {
            let exposition = metrics::render(&sample(metrics::SECTIONS).await);
            (
                StatusCode::OK,
                "text/plain; version=0.0.4; charset=utf-8",
                exposition.into(),
            )
        }
        "/healthz" => {
            match sample(Section::Status.into())
                .await
                .status
                .and_then(|status| status.obstacle())
            {
                None => text(StatusCode::OK, "ok"),
                Some(reason) => text(StatusCode::SERVICE_UNAVAILABLE, &reason),
            }
        }
        _ => text(
            StatusCode::NOT_FOUND,
            "the paths are: /xml /json /metrics /healthz",
        ),
    }
}

/// Reads `sections=a,b`.
fn sections(query: &str) -> Result<Sections, String> {
    let mut sections = Sections::NONE;
    for (key, names) in form_urlencoded::parse(query.as_bytes()) {
        if key != "sections" {
            return Err(format!(
                "unknown parameter '{}'; the only one is sections=a,b",
                excerpt(&key, 40)
            ));
        }
        for name in names.split([',', ' ']).filter(|name| !name.is_empty()) {
            let unknown = || CommandError::UnknownSection(excerpt(name, 40)).to_string();
            sections = sections.with(Sections::named(name).ok_or_else(unknown)?);
        }
    }
    Ok(if sections == Sections::NONE {
        Sections::DEFAULT
    } else {
        sections
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_in_capitals_is_no_request() {
        assert!(
            is_request(b"GET /xml HTTP/1.1\r\nHost: n1\r\n")
                && is_request(b"task / HTTP/1.1\r\n")
                && is_request(b"POST / HTTP/1.0\n")
                && is_request(b"GET /very-long")
        );
        assert!(
            !is_request(b"SEND STAT\nGET / HTTP/1.1\r\n")
                && !is_request(b"TASK /bin/sh\n")
                && !is_request(b"")
        );
    }
}
