//! A server's end: the handshake, and how long a client stays trusted.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::server::TlsStream;

use crate::{CHECK_EVERY, Tls, TlsError};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// The first byte of a client that speaks TLS.
const HANDSHAKE_RECORD: u8 = 0x16;
/// A record with the fatal alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// A server's end.
pub type ServerStream<'a> = TlsStream<&'a mut TcpStream>;

/// The certificates that a client has shown.
pub struct Certified(Vec<CertificateDer<'static>>);

/// Why there is no session with a client.
pub enum Unaccepted {
    /// It speaks in the clear, and nothing of that has been read.
    Plain,
    /// It has been told.
    Refused(TlsError),
}

impl Tls {
    /// Shakes hands with a client. One that is not `admitted` is told so, and costs no cryptography.
    #[doc(hidden)]
    pub async fn accept<'a>(
        &self,
        stream: &'a mut TcpStream,
        admitted: bool,
    ) -> Result<(ServerStream<'a>, Certified), Unaccepted> {
        let refuse = |cause| Unaccepted::Refused(TlsError::theirs(cause));
        let shake = async {
            let mut first = [HANDSHAKE_RECORD];
            if stream.peek(&mut first).await.is_ok() && first != [HANDSHAKE_RECORD] {
                return Err(Unaccepted::Plain);
            }
            if !admitted {
                let _ = stream.write_all(&ACCESS_DENIED).await;
                return Err(refuse("it is not in the allow list"));
            }
            let config = Arc::clone(&self.credentials().map_err(Unaccepted::Refused)?.server);
            let accepted = TlsAcceptor::from(config).accept(stream).await;
            let stream =
                accepted.map_err(|error| Unaccepted::Refused(TlsError::of_handshake(&error)))?;
            let chain = stream
                .get_ref()
                .1
                .peer_certificates()
                .unwrap_or_default()
                .to_vec();
            Ok((stream, Certified(chain)))
        };
        timeout(HANDSHAKE_PATIENCE, shake)
            .await
            .unwrap_or_else(|_| Err(refuse("its handshake took over 10 s")))
    }

    /// Ends when the client would no longer be accepted: its certificate has expired, or its CA is gone from `ca.pem`.
    #[doc(hidden)]
    pub async fn distrust(&self, Certified(chain): &Certified) -> TlsError {
        let mut changes = self.0.credentials.subscribe();
        loop {
            let _ = timeout(CHECK_EVERY, changes.changed()).await;
            let credentials = changes.borrow_and_update().clone();
            if let Some((credentials, (own, issuers))) = credentials.zip(chain.split_first())
                && let Err(error) =
                    credentials
                        .verifier
                        .verify_client_cert(own, issuers, UnixTime::now())
            {
                return TlsError::of_rustls(&error);
            }
        }
    }
}
