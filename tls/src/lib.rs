//! Mutual TLS 1.3, for both ends. Each keeps `ca.pem`, `cert.pem` and `key.pem` in one directory.

mod client;
mod credentials;
mod error;
mod server;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

#[doc(hidden)]
pub use self::client::{ClientStream, Trust};
use self::credentials::Credentials;
pub use self::error::TlsError;
#[doc(hidden)]
pub use self::server::{Certified, ServerStream, Unaccepted};

/// How soon it shows that the certificate of a peer who stays has expired.
const CHECK_EVERY: Duration = Duration::from_secs(60);

/// The certificates in one directory, which are read when they are first needed. Clones share them.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    /// `None` for a user without a home.
    directory: Option<PathBuf>,
    credentials: watch::Sender<Option<Arc<Credentials>>>,
}

impl Tls {
    /// Those in `directory`.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self::of(Some(directory.into()))
    }

    fn of(directory: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared {
            directory,
            credentials: Default::default(),
        }))
    }

    /// Reads the files, again if need be. If they are wrong, what was read before stays. It blocks.
    pub fn load(&self) -> Result<(), TlsError> {
        self.read().map(|credentials| _ = self.keep(credentials))
    }

    /// As [`Tls::load`], but a certificate that has expired, or is not a server's, is wrong too.
    #[doc(hidden)]
    pub fn load_to_serve(&self) -> Result<(), TlsError> {
        let mut credentials = self.read()?;
        credentials
            .flaw
            .take()
            .map_or(Ok(credentials), Err)
            .map(|credentials| _ = self.keep(credentials))
    }

    #[doc(hidden)]
    pub fn directory(&self) -> Option<&Path> {
        self.0.directory.as_deref()
    }

    fn read(&self) -> Result<Credentials, TlsError> {
        let nowhere =
            || TlsError::ours("there is no directory of certificates; set ROLLCALL_TLS".into());
        Credentials::read(self.directory().ok_or_else(nowhere)?)
    }

    fn keep(&self, credentials: Credentials) -> Arc<Credentials> {
        let credentials = Arc::new(credentials);
        self.0
            .credentials
            .send_replace(Some(Arc::clone(&credentials)));
        credentials
    }

    fn credentials(&self) -> Result<Arc<Credentials>, TlsError> {
        let known = self.0.credentials.borrow().clone();
        known.map_or_else(|| self.read().map(|credentials| self.keep(credentials)), Ok)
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
}

/// The user's own: in `$ROLLCALL_TLS`, or else in `~/.config/rollcall/tls`.
impl Default for Tls {
    fn default() -> Self {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let config =
            || variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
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
