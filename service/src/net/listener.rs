//! The sockets that the service listens on.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::connection;
use crate::access::Peer;
use crate::state::State;

const BACKLOG: u32 = 4096;
/// How much the kernel queues for a client that does not read. More would be stale when it arrived.
const MAX_UNSENT_BYTES: u32 = 64 << 10;
/// The pause after a failure to accept, such as a lack of descriptors, so that it is no busy loop.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) enum Listener {
    Tcp(TcpListener),
    /// The socket's file is removed when the listener is dropped.
    Unix(UnixListener, PathBuf),
}

impl Listener {
    pub(crate) fn tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self::Tcp(socket.listen(BACKLOG)?))
    }

    /// Listens on a socket that every user of this machine may connect to.
    pub(crate) fn unix(path: &Path) -> io::Result<Self> {
        if is_stale_socket(path) {
            fs::remove_file(path)?;
        }
        let listener = Self::Unix(UnixListener::bind(path)?, path.into());
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok(listener)
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(listener) => listener.local_addr().ok(),
            Self::Unix(..) => None,
        }
    }

    /// Starts a task for each client that connects. Of a run of failures, the first is logged.
    pub(crate) async fn accept(self, state: Arc<State>) -> Infallible {
        let mut is_failing = false;
        loop {
            match self.accept_one(Arc::clone(&state)).await {
                Ok(()) => is_failing = false,
                Err(error) => {
                    if !is_failing {
                        tracing::warn!("cannot take a connection: {error}");
                    }
                    is_failing = true;
                    tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn accept_one(&self, state: Arc<State>) -> io::Result<()> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                // The answers are right without these options, so a failure is ignored.
                let _ = stream.set_nodelay(true);
                let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
                let address = address.ip().to_canonical();
                tokio::spawn(connection::serve_tcp(state, stream, address));
            }
            Self::Unix(listener, _) => {
                let (stream, _) = listener.accept().await?;
                let uid = stream.peer_cred()?.uid();
                tokio::spawn(connection::serve_plain(state, stream, Peer::Socket { uid }));
            }
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

/// Whether `path` is a socket that nobody listens on, as a service that was killed leaves it.
fn is_stale_socket(path: &Path) -> bool {
    let metadata = path.symlink_metadata();
    metadata.is_ok_and(|metadata| metadata.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
