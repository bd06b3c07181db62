//! One HTTP request to a service, over TCP, TLS or a Unix socket.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rollcall_tls::{Tls, TlsError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::error::SetupError;
use crate::api::{CLIENT_HEADER, DEFAULT_PORT};

/// The longest reply that is read. It has room for 100,000 nodes.
const MAX_REPLY_BYTES: usize = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a service listens.
#[derive(Debug)]
pub(super) enum Address {
    Tcp {
        host: String,
        port: u16,
        /// The path that a proxy puts before the routes.
        prefix: String,
        tls: Option<Tls>,
    },
    Unix(PathBuf),
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, SetupError> {
        let socket_path = url
            .strip_prefix("unix://")
            .or(url.strip_prefix("unix:"))
            .or(url.starts_with('/').then_some(url));
        if let Some(path) = socket_path {
            return Ok(Self::Unix(path.into()));
        }
        Self::parse_tcp(url).ok_or_else(|| {
            let without_password = url.rsplit('@').next().unwrap_or_default();
            SetupError::BadUrl(without_password.to_owned())
        })
    }

    fn parse_tcp(url: &str) -> Option<Self> {
        let uri: Uri = if url.contains("://") {
            url.parse().ok()?
        } else {
            format!("http://{url}").parse().ok()?
        };
        let tls = match uri.scheme_str()? {
            "http" => None,
            "https" => Some(Tls::default()),
            _ => return None,
        };

        let authority = uri.authority()?;
        let host = authority.host().trim_matches(['[', ']']);
        if host.is_empty() || authority.as_str().contains('@') || uri.query().is_some() {
            return None;
        }
        let names_no_port = authority.as_str() == authority.host();
        let port = if names_no_port {
            DEFAULT_PORT
        } else {
            authority.port_u16()?
        };
        Some(Self::Tcp {
            host: host.to_owned(),
            port,
            prefix: uri.path().trim_end_matches('/').to_owned(),
            tls,
        })
    }

    /// Sends one request on a new connection, and reads the whole reply.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        json_body: Vec<u8>,
    ) -> io::Result<Response<Bytes>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.path_prefix()))
            .header(HOST, self.host_header())
            .header(CLIENT_HEADER, "1");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(json_body))
            .map_err(io::Error::other)?;
        self.send(request).await
    }

    fn path_prefix(&self) -> &str {
        match self {
            Self::Tcp { prefix, .. } => prefix,
            Self::Unix(_) => "",
        }
    }

    fn host_header(&self) -> String {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => format!("[{host}]:{port}"),
            Self::Tcp { host, port, .. } => format!("{host}:{port}"),
            Self::Unix(_) => "localhost".to_owned(),
        }
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> io::Result<Response<Bytes>> {
        match self {
            Self::Unix(path) => exchange(UnixStream::connect(path).await?, request).await,
            Self::Tcp {
                host, port, tls, ..
            } => {
                let connecting = TcpStream::connect((host.as_str(), *port));
                let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
                stream.set_nodelay(true)?;
                let Some(tls) = tls else {
                    return exchange(stream, request).await;
                };
                let (stream, _) = tls.connect(host, stream).await.map_err(io::Error::other)?;
                exchange(stream, request).await
            }
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> io::Result<Response<Bytes>> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;

    let read_reply = async move {
        let response = sender.send_request(request).await.map_err(send_error)?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(io::Error::other)?.to_bytes();
        Ok(Response::from_parts(head, body))
    };
    // The connection must be polled for the request to move. If it fails, the reply says why.
    let drive_connection = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        // The request is queued first, or else it would not learn why the connection has failed.
        biased;
        reply = read_reply => reply,
        never = drive_connection => never,
    }
}

/// Finds a TLS error among the causes of hyper's.
///
/// A service's refusal of our certificate shows only at the first read, after the handshake. If it
/// arrives before the request is written, hyper wraps it once more, as a cancelled request.
fn send_error(error: hyper::Error) -> io::Error {
    let tls_error = std::iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| TlsError::of(cause.downcast_ref()?));
    match tls_error {
        Some(tls_error) => io::Error::other(tls_error),
        None => io::Error::other(error),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::ReadBuf;
    use tokio_rustls::rustls::{self, AlertDescription};

    use super::*;

    /// A TLS session on which the service's refusal has already arrived.
    struct RefusedSession;

    impl AsyncRead for RefusedSession {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let alert = rustls::Error::AlertReceived(AlertDescription::CertificateExpired);
            Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, alert)))
        }
    }

    #[tokio::test]
    async fn a_refused_certificate_is_named_even_if_the_request_was_never_written() {
        let stream = tokio::io::join(RefusedSession, tokio::io::sink());
        let error = exchange(stream, Request::default()).await.unwrap_err();
        assert!(error.get_ref().unwrap().is::<TlsError>(), "{error}");
    }

    fn parsed(url: &str) -> String {
        format!("{:?}", Address::parse(url).unwrap())
    }

    #[test]
    fn a_url_is_read_with_or_without_its_scheme_and_port() {
        assert_eq!(
            parsed("head"),
            r#"Tcp { host: "head", port: 7888, prefix: "", tls: None }"#
        );
        assert_eq!(
            parsed("http://[::1]:80/rollcall/"),
            r#"Tcp { host: "::1", port: 80, prefix: "/rollcall", tls: None }"#
        );
        assert_eq!(parsed("unix:///run/x"), r#"Unix("/run/x")"#);
    }

    #[test]
    fn a_wrong_url_is_refused_without_quoting_its_password() {
        for url in [
            "",
            "ftp://head",
            "http://head:99999",
            "http://ana:secret@head",
            "a b",
        ] {
            let message = Address::parse(url).unwrap_err().to_string();
            assert!(!message.contains("secret"), "{url}");
        }
    }
}
