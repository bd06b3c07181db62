//! A directory of certificates, and when it is read.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rollcall_support::os::{config_home, path_variable};
use rollcall_support::slow_file::access_within;
use tokio::sync::watch;

use crate::credentials::Credentials;
use crate::error::{Cause, FileFlaw, TlsError};

/// A connection reads the certificates within its own deadline, of which this is half by default.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(1);

/// The certificates in one directory. They are read when they are first needed, and clones share
/// them.
#[derive(Clone)]
pub struct Tls(Arc<Directory>);

struct Directory {
    /// `None` for a user without a home.
    path: Option<PathBuf>,
    /// What was last read. Open connections watch it, to check their peers again after a reload.
    credentials: watch::Sender<Option<Arc<Credentials>>>,
}

impl Tls {
    /// The certificates in `directory`.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self::new(Some(directory.into()))
    }

    fn new(path: Option<PathBuf>) -> Self {
        let credentials = watch::Sender::new(None);
        Self(Arc::new(Directory { path, credentials }))
    }

    /// The directory. There is none if it is the default one, and the user has no home.
    pub fn directory(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Reads the files, even if they have been read before. If they are wrong, what was read before
    /// stays in use. It blocks.
    pub fn load(&self) -> Result<(), TlsError> {
        self.replace(Arc::new(self.read()?));
        Ok(())
    }

    /// As [`Tls::load`], for a server. It also refuses a certificate that no client would accept,
    /// because it has expired or is not meant for a server.
    pub fn load_to_serve(&self) -> Result<(), TlsError> {
        let credentials = self.read()?;
        if let Some(flaw) = credentials.flaw_as_server {
            return Err(flaw);
        }
        self.replace(Arc::new(credentials));
        Ok(())
    }

    /// Whether the files have been read, by a call to load them or for a connection. If not, there
    /// is nothing to reload.
    pub fn is_in_use(&self) -> bool {
        self.0.credentials.borrow().is_some()
    }

    /// The credentials in use. The first call reads them.
    pub(crate) fn credentials(&self) -> Result<Arc<Credentials>, TlsError> {
        if let Some(known) = &*self.0.credentials.borrow() {
            return Ok(Arc::clone(known));
        }
        self.require_answer()?;
        let credentials = Arc::new(self.read()?);
        self.replace(Arc::clone(&credentials));
        Ok(credentials)
    }

    pub(crate) fn replace(&self, credentials: Arc<Credentials>) {
        self.0.credentials.send_replace(Some(credentials));
    }

    /// Tells of each reload.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<Arc<Credentials>>> {
        self.0.credentials.subscribe()
    }

    /// Fails if the directory lies on a mount that hangs. Only the first call waits for it.
    fn require_answer(&self) -> Result<(), TlsError> {
        let directory = self.directory().ok_or(Cause::NoDirectory)?;
        match access_within(directory, DIRECTORY_TIMEOUT, Path::metadata) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(TlsError::from(Cause::File {
                path: directory.into(),
                flaw: FileFlaw::Unreadable(error.to_string()),
            })),
            _ => Ok(()),
        }
    }

    fn read(&self) -> Result<Credentials, TlsError> {
        let directory = self.directory().ok_or(Cause::NoDirectory)?;
        Credentials::read(directory)
    }
}

/// The user's own certificates: in `$ROLLCALL_TLS`, or else in `~/.config/rollcall/tls`.
impl Default for Tls {
    fn default() -> Self {
        Self::new(users_directory())
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.0.path == other.0.path
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.0.path).finish()
    }
}

fn users_directory() -> Option<PathBuf> {
    match path_variable("ROLLCALL_TLS") {
        Some(directory) => Some(directory),
        None => Some(config_home()?.join("rollcall/tls")),
    }
}
