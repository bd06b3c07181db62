//! Mutual TLS 1.3, for both ends. Each keeps `ca.pem`, `cert.pem` and `key.pem` in one directory.

mod credentials;
mod error;
mod server;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsConnector, client};

use self::credentials::Credentials;
pub use self::error::TlsError;
#[doc(hidden)]
pub use self::server::{Certified, Unaccepted};

/// The certificates in one directory, which are read when they are first needed. Clones share them.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    /// `None` for a user without a home.
    directory: Option<PathBuf>,
    credentials: watch::Sender<Option<Arc<Credentials>>>,
    handshakes: server::Handshakes,
}

impl Tls {
    /// Those in `directory`.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self::of(Some(directory.into()))
    }

    fn of(directory: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared { directory, credentials: Default::default(), handshakes: Default::default() }))
    }

    /// Reads the files, again if need be. If they are wrong, what was read before stays. It blocks.
    pub fn load(&self) -> Result<(), TlsError> {
        self.read().map(drop)
    }

    fn read(&self) -> Result<Arc<Credentials>, TlsError> {
        let nowhere = || TlsError::ours("there is no directory of certificates; set ROLLCALL_TLS".into());
        let credentials = Arc::new(Credentials::read(self.0.directory.as_ref().ok_or_else(nowhere)?)?);
        self.0.credentials.send_replace(Some(Arc::clone(&credentials)));
        Ok(credentials)
    }

    fn credentials(&self) -> Result<Arc<Credentials>, TlsError> {
        let known = self.0.credentials.borrow().clone();
        known.map_or_else(|| self.read(), Ok)
    }

    #[doc(hidden)]
    pub fn is_in_use(&self) -> bool {
        self.0.credentials.borrow().is_some()
    }

    /// Takes over what `newer` has read.
    #[doc(hidden)]
    pub fn adopt(&self, newer: &Self) {
        if let Ok(credentials) = newer.credentials() {
            self.0.credentials.send_replace(Some(credentials));
        }
    }

    /// Shakes hands with the server `name`. If that refuses our certificate, the first read fails; see [`TlsError::of`].
    #[doc(hidden)]
    pub async fn connect(&self, name: &str, stream: TcpStream) -> Result<ClientStream, TlsError> {
        let without_zone = name.split('%').next().unwrap_or_default().to_owned();
        let name = ServerName::try_from(without_zone)
            .map_err(|_| TlsError::ours("no certificate can have such a name".into()))?;
        let _ = stream.set_nodelay(true);
        let connected = TlsConnector::from(Arc::clone(&self.credentials()?.client)).connect(name, stream);
        connected.await.map_err(|error| TlsError::of_handshake(&error))
    }
}

/// A client's end.
#[doc(hidden)]
pub type ClientStream = client::TlsStream<TcpStream>;

/// The user's own: in `$ROLLCALL_TLS`, or else in `~/.config/rollcall/tls`.
impl Default for Tls {
    fn default() -> Self {
        let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let config = || variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Self::of(variable("ROLLCALL_TLS").or_else(|| Some(config()?.join("rollcall/tls"))))
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.0.directory == other.0.directory
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.0.directory).finish()
    }
}
