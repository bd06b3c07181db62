//! The sockets that the service listens on.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use crate::access::Peer;
use crate::connection;
use crate::service::{Settings, Shared};

const BACKLOG: u32 = 4096;
/// How much the kernel queues for a client that does not read. More would be stale when it arrived.
const UNSENT_BYTES: u32 = 64 << 10;

/// Why the service cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings would open it to everyone without saying so.
    #[error("listening on {0} needs an allow list: add --allow CIDR, or --allow any; or --tls DIR")]
    NoAllowList(SocketAddr),
    /// The address or the path cannot be had.
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    /// The file of tokens is wrong.
    #[error("{0}")]
    Tokens(String),
    /// The certificates are wrong.
    #[error(transparent)]
    Tls(#[from] rollcall_tls::TlsError),
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

fn bind_tcp(address: SocketAddr) -> io::Result<Listener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG).map(Listener::Tcp)
}

fn bind_unix(path: &Path) -> io::Result<Listener> {
    // That of a service that was killed.
    let is_dead = || {
        std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    if path
        .symlink_metadata()
        .is_ok_and(|about| about.file_type().is_socket())
        && is_dead()
    {
        fs::remove_file(path)?;
    }
    let listener = Listener::Unix(UnixListener::bind(path)?, path.into());
    fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
}

impl Listener {
    pub(crate) fn all(settings: &Settings) -> Result<Vec<Self>, StartError> {
        let exposed = settings
            .listen
            .iter()
            .find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) =
            exposed.filter(|_| settings.allow.is_empty() && settings.tls.is_none())
        {
            return Err(StartError::NoAllowList(*address));
        }
        let tcp = settings
            .listen
            .iter()
            .map(|address| (address.to_string(), bind_tcp(*address)));
        let unix = settings
            .socket
            .iter()
            .map(|path| (path.display().to_string(), bind_unix(path)));
        tcp.chain(unix)
            .map(|(name, bound)| bound.map_err(|cause| StartError::Listen(name, cause)))
            .collect()
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self {
            listener.local_addr().ok()
        } else {
            None
        }
    }

    async fn accept_one(&self, shared: &Arc<Shared>) -> io::Result<()> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                // Neither is needed for a right answer.
                let _ = (
                    stream.set_nodelay(true),
                    SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES),
                );
                tokio::spawn(connection::over_tcp(
                    Arc::clone(shared),
                    stream,
                    peer.ip().to_canonical(),
                ));
            }
            Self::Unix(listener, _) => {
                let (stream, _) = listener.accept().await?;
                let peer = Peer::User(stream.peer_cred()?.uid());
                tokio::spawn(connection::over_socket(Arc::clone(shared), stream, peer));
            }
        }
        Ok(())
    }

    pub(crate) async fn accept(self, shared: Arc<Shared>) -> Infallible {
        let mut was_failing = false;
        loop {
            let failure = self.accept_one(&shared).await.err();
            if let Some(error) = &failure {
                if !was_failing {
                    tracing::warn!("cannot take a connection: {error}");
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            was_failing = failure.is_some();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}
