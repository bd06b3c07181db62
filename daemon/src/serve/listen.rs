//! The sockets that the daemon listens on, and whether it may.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use rollcall_tls::{Tls, TlsError};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::config::Settings;
use crate::config::trust::TrustError;

/// The kernel caps this at `net.core.somaxconn`. A burst of clients is normal, and waits here.
const BACKLOG: i32 = 4096;

/// Why the daemon cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings would open the node to everyone without saying so.
    #[error("listening on {0} needs an allow list: add --allow CIDR, or --allow any; or --tls DIR")]
    NoAllowList(SocketAddr),
    /// The address cannot be had.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address from the settings.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// The certificates are wrong.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// Others can change who is let in.
    #[error("{0}")]
    Untrusted(TrustError),
    /// A reload cannot do this.
    #[error("{0} needs a restart")]
    NeedsRestart(&'static str),
}

/// Whether only this user and root can change the CA of a server's clients.
pub fn check_authority(tls: Option<&Tls>) -> Result<(), StartError> {
    let file = tls
        .and_then(Tls::directory)
        .map(|directory| directory.join("ca.pem"));
    file.map_or(Ok(()), |file| {
        crate::config::trust::check(&file).map_err(StartError::Untrusted)
    })
}

impl Settings {
    /// Whether a server may listen with these settings. It reads the certificates.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), StartError> {
        self.tls.iter().try_for_each(Tls::load)?;
        self.listen
            .iter()
            .try_for_each(|address| self.may_listen(*address))
    }

    fn may_listen(&self, address: SocketAddr) -> Result<(), StartError> {
        let is_open = !address.ip().to_canonical().is_loopback()
            && self.allow.is_empty()
            && self.tls.is_none();
        if is_open {
            Err(StartError::NoAllowList(address))
        } else {
            Ok(())
        }
    }
}

/// Sockets that are bound and not yet served.
#[derive(Debug)]
pub struct Listeners(pub(crate) Vec<TcpListener>);

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> Result<Self, StartError> {
        let bind = |address: &SocketAddr| {
            // `[::]` takes IPv4 too, unless that has a listener of its own.
            let v6_only = settings
                .listen
                .iter()
                .any(|other| other.is_ipv4() && other.port() == address.port());
            bind(*address, v6_only).map_err(|cause| StartError::Listen {
                address: *address,
                cause,
            })
        };
        settings.check()?;
        settings
            .listen
            .iter()
            .map(bind)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Takes sockets that listen already, such as systemd's. It must be called inside a tokio runtime.
    pub fn adopt(
        sockets: Vec<std::net::TcpListener>,
        settings: &Settings,
    ) -> Result<Self, StartError> {
        let adopt = |socket: std::net::TcpListener| {
            let address = socket
                .local_addr()
                .unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
            settings.may_listen(address)?;
            let listener = socket
                .set_nonblocking(true)
                .and_then(|()| TcpListener::from_std(socket));
            listener.map_err(|cause| StartError::Listen { address, cause })
        };
        sockets
            .into_iter()
            .map(adopt)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The addresses, with any port 0 filled in.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.0
            .iter()
            .filter_map(|listener| listener.local_addr().ok())
    }
}

fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let socket = match Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    ) {
        // On a kernel without IPv6, "every address" is IPv4's.
        Err(error)
            if address.is_ipv6()
                && address.ip().is_unspecified()
                && !v6_only
                && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
        {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), false);
        }
        socket => socket?,
    };
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
