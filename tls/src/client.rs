//! A client's end: the handshake, and how long a server stays trusted.

use std::sync::Arc;
use std::time::Instant;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::credentials::Credentials;
use crate::{CHECK_EVERY, Tls, TlsError};

/// A client's end.
pub type ClientStream = TlsStream<TcpStream>;

/// When a server's certificate was last found good, and by what.
pub struct Trust {
    tls: Tls,
    name: ServerName<'static>,
    checked: (Arc<Credentials>, Instant),
}

impl Tls {
    /// Shakes hands with the server `name`. If that refuses our certificate, the first read fails; see [`TlsError::of`].
    #[doc(hidden)]
    pub async fn connect(
        &self,
        name: &str,
        stream: TcpStream,
    ) -> Result<(ClientStream, Trust), TlsError> {
        let without_zone = name.split('%').next().unwrap_or_default().to_owned();
        let name = ServerName::try_from(without_zone)
            .map_err(|_| TlsError::ours("no certificate can have such a name".into()))?;
        let (credentials, _) = (self.credentials()?, stream.set_nodelay(true));
        let connected =
            TlsConnector::from(Arc::clone(&credentials.client)).connect(name.clone(), stream);
        let stream = connected
            .await
            .map_err(|error| TlsError::of_handshake(&error))?;
        Ok((
            stream,
            Trust {
                tls: self.clone(),
                name,
                checked: (credentials, Instant::now()),
            },
        ))
    }
}

impl Trust {
    /// Fails once the server would no longer be accepted: its certificate has expired, or its CA is gone from `ca.pem`.
    pub fn renew(&mut self, stream: &ClientStream) -> Result<(), TlsError> {
        let credentials = self.tls.credentials()?;
        if !Arc::ptr_eq(&credentials, &self.checked.0) || self.checked.1.elapsed() > CHECK_EVERY {
            let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
            credentials
                .verify_server(chain, &self.name)
                .map_err(|error| TlsError::of_rustls(&error))?;
            self.checked = (credentials, Instant::now());
        }
        Ok(())
    }
}
