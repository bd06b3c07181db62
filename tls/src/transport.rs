//! The handshakes of both ends, and how long a peer stays trusted after one.
//!
//! All that is hidden from this crate's documentation is here. The collector and the client
//! connect, and the daemon and the service accept. A library user never does either, and to promise
//! these items would be to promise a version of rustls, whose streams they hand out.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::certificates::Tls;
use crate::credentials::Credentials;
use crate::error::{Cause, TlsError};

/// How often the certificate of a connected peer is checked again, since it may have expired.
const RECHECK_EVERY: Duration = Duration::from_secs(60);
/// How long a server waits for a client to finish the handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte from a client that speaks TLS.
const HANDSHAKE_RECORD: u8 = 0x16;
/// A whole record with the fatal alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// A client's end of a connection.
pub type ClientStream = client::TlsStream<TcpStream>;

/// A server's end of a connection.
pub type ServerStream<'a> = server::TlsStream<&'a mut TcpStream>;

/// A client's record of when it last found the server's certificate good, and by which authorities.
pub struct Trust {
    tls: Tls,
    name: ServerName<'static>,
    checked_with: Arc<Credentials>,
    checked_at: Instant,
}

/// The certificates that a client has shown to a server.
pub struct Certified(Vec<CertificateDer<'static>>);

/// Why a server has no session with a client.
pub enum Unaccepted {
    /// The client speaks in the clear. Nothing of what it sent has been read.
    Plain,
    /// The client was refused, and has been told so.
    Refused(TlsError),
}

#[doc(hidden)]
impl Tls {
    /// Shakes hands with the server `name`. If the server refuses our certificate, that shows only
    /// in the error of the first read; see [`TlsError::of`].
    pub async fn connect(
        &self,
        name: &str,
        stream: TcpStream,
    ) -> Result<(ClientStream, Trust), TlsError> {
        let without_ipv6_zone = name.split('%').next().unwrap_or_default().to_owned();
        let name = ServerName::try_from(without_ipv6_zone).map_err(|_| Cause::ImpossibleName)?;
        let credentials = self.credentials()?;
        // The first request follows the handshake's last packet, and must not wait for its ACK.
        let _ = stream.set_nodelay(true);

        let stream = TlsConnector::from(Arc::clone(&credentials.client))
            .connect(name.clone(), stream)
            .await
            .map_err(handshake_error)?;
        let trust = Trust {
            tls: self.clone(),
            name,
            checked_with: credentials,
            checked_at: Instant::now(),
        };
        Ok((stream, trust))
    }

    /// Shakes hands with a client. One that is not `admitted` is told so, and costs no
    /// cryptography.
    pub async fn accept<'a>(
        &self,
        stream: &'a mut TcpStream,
        admitted: bool,
    ) -> Result<(ServerStream<'a>, Certified), Unaccepted> {
        match timeout(HANDSHAKE_TIMEOUT, accept(self, stream, admitted)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let cause = Cause::SlowHandshake(HANDSHAKE_TIMEOUT);
                Err(Unaccepted::Refused(cause.into()))
            }
        }
    }

    /// Waits until a connected client would be refused: its certificate has expired, or its CA is
    /// gone from `ca.pem`.
    pub async fn distrust(&self, Certified(chain): &Certified) -> TlsError {
        let mut reloads = self.subscribe();
        loop {
            let _ = timeout(RECHECK_EVERY, reloads.changed()).await;
            let credentials = reloads.borrow_and_update().clone();
            if let Some(credentials) = credentials
                && let Err(error) = credentials.authorities.verify_client(chain)
            {
                return TlsError::from_rustls(&error);
            }
        }
    }

    /// Takes over what `newer` has read, so that connections made with `self` see the reload.
    pub fn adopt(&self, newer: &Self) {
        if let Ok(credentials) = newer.credentials() {
            self.replace(credentials);
        }
    }
}

#[doc(hidden)]
impl TlsError {
    /// The TLS error behind a failed read or write, if there is one.
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().map(Self::from_rustls)
    }
}

impl Trust {
    /// Fails once the server would be refused: its certificate has expired, or its CA is gone from
    /// `ca.pem`. It checks only after a reload and once a minute, so it can follow every read.
    pub fn renew(&mut self, stream: &ClientStream) -> Result<(), TlsError> {
        let credentials = self.tls.credentials()?;
        let is_reloaded = !Arc::ptr_eq(&credentials, &self.checked_with);
        if is_reloaded || self.checked_at.elapsed() > RECHECK_EVERY {
            let (_, session) = stream.get_ref();
            let chain = session.peer_certificates().unwrap_or_default();
            let verdict = credentials.authorities.verify_server(chain, &self.name);
            verdict.map_err(|error| TlsError::from_rustls(&error))?;
            self.checked_with = credentials;
            self.checked_at = Instant::now();
        }
        Ok(())
    }
}

/// [`Tls::accept`] without its timeout.
async fn accept<'a>(
    tls: &Tls,
    stream: &'a mut TcpStream,
    admitted: bool,
) -> Result<(ServerStream<'a>, Certified), Unaccepted> {
    let mut first_byte = [0];
    if let Ok(1) = stream.peek(&mut first_byte).await
        && first_byte != [HANDSHAKE_RECORD]
    {
        return Err(Unaccepted::Plain);
    }
    if !admitted {
        let _ = stream.write_all(&ACCESS_DENIED).await;
        return Err(Unaccepted::Refused(Cause::NotAdmitted.into()));
    }

    let config = Arc::clone(&tls.credentials().map_err(Unaccepted::Refused)?.server);
    let stream = TlsAcceptor::from(config)
        .accept(stream)
        .await
        .map_err(|error| Unaccepted::Refused(handshake_error(error)))?;
    let (_, session) = stream.get_ref();
    let chain = session.peer_certificates().unwrap_or_default().to_vec();
    Ok((stream, Certified(chain)))
}

fn handshake_error(error: io::Error) -> TlsError {
    TlsError::of(&error).unwrap_or_else(|| Cause::Closed.into())
}
