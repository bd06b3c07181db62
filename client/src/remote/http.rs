//! One request to a service, over TCP, TLS or a Unix socket.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use rollcall_support::text::excerpt;
use rollcall_tls::{Tls, TlsError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

const DEFAULT_PORT: u16 = 7888;
/// Room for 100,000 nodes.
const MAX_BYTES: usize = 1 << 30;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Address {
    /// With the path that a proxy puts before the routes.
    Tcp {
        host: String,
        port: u16,
        prefix: String,
        tls: Option<Tls>,
    },
    Unix(PathBuf),
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        if let Some(path) = url
            .strip_prefix("unix://")
            .or(url.strip_prefix("unix:"))
            .or(url.starts_with('/').then_some(url))
        {
            return Ok(Self::Unix(path.into()));
        }
        let uri = if url.contains("://") {
            url.parse::<Uri>()
        } else {
            format!("http://{url}").parse()
        };
        let read = |uri: Uri| {
            let authority = uri.authority().filter(|_| {
                matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
            })?;
            let host = authority.host().trim_matches(['[', ']']).to_owned();
            let port = authority
                .port_u16()
                .or((authority.as_str() == authority.host()).then_some(DEFAULT_PORT))?;
            (!host.is_empty() && !authority.as_str().contains('@')).then(|| Self::Tcp {
                host,
                port,
                prefix: uri.path().trim_end_matches('/').into(),
                tls: (uri.scheme_str() == Some("https")).then(Tls::default),
            })
        };
        let shown = url.rsplit('@').next().unwrap_or_default();
        uri.ok().and_then(read).ok_or_else(|| {
            format!(
                "'{}' is not http[s]://HOST:PORT, unix:PATH or nats://HOST",
                excerpt(shown, 80)
            )
        })
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        body: Vec<u8>,
    ) -> io::Result<(StatusCode, Bytes)> {
        let (host, prefix) = match self {
            Self::Tcp {
                host, port, prefix, ..
            } if host.contains(':') => (format!("[{host}]:{port}"), &**prefix),
            Self::Tcp {
                host, port, prefix, ..
            } => (format!("{host}:{port}"), &**prefix),
            Self::Unix(_) => ("localhost".into(), ""),
        };
        // No page can make a browser send a header that starts so. The service then takes any name for its own.
        let request = Request::builder()
            .method(method)
            .uri(format!("{prefix}{path}"))
            .header(HOST, host)
            .header("sec-rollcall", "1");
        let request = token.iter().fold(request, |request, token| {
            request.header(AUTHORIZATION, format!("Bearer {token}"))
        });
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body))
            .map_err(io::Error::other)?;
        match self {
            Self::Tcp {
                host, port, tls, ..
            } => {
                let stream =
                    tokio::time::timeout(CONNECT_PATIENCE, TcpStream::connect((&**host, *port)))
                        .await??;
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => {
                        exchange(
                            tls.connect(host, stream).await.map_err(io::Error::other)?.0,
                            request,
                        )
                        .await
                    }
                    None => exchange(stream, request).await,
                }
            }
            Self::Unix(path) => exchange(UnixStream::connect(path).await?, request).await,
        }
    }
}

/// A service refuses our certificate only when we read.
fn cause(error: hyper::Error) -> io::Error {
    let refusal = error
        .source()
        .and_then(|source| TlsError::of(source.downcast_ref()?));
    refusal.map_or_else(|| io::Error::other(error), io::Error::other)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> io::Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    let answer = async move {
        let (head, body) = sender
            .send_request(request)
            .await
            .map_err(cause)?
            .into_parts();
        Ok((
            head.status,
            Limited::new(body, MAX_BYTES)
                .collect()
                .await
                .map_err(io::Error::other)?
                .to_bytes(),
        ))
    };
    let carry = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = carry => never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_with_or_without_its_scheme_and_port() {
        for (url, expected) in [
            (
                "head",
                r#"Tcp { host: "head", port: 7888, prefix: "", tls: None }"#,
            ),
            (
                "http://[::1]:80/rollcall/",
                r#"Tcp { host: "::1", port: 80, prefix: "/rollcall", tls: None }"#,
            ),
            ("unix:///run/x", r#"Unix("/run/x")"#),
        ] {
            assert_eq!(format!("{:?}", Address::parse(url).unwrap()), expected);
        }
        for url in [
            "",
            "ftp://head",
            "http://head:99999",
            "http://ana:secret@head",
            "a b",
        ] {
            assert!(
                !Address::parse(url).unwrap_err().contains("secret"),
                "{url}"
            );
        }
    }
}
