//! The sockets that the daemon listens on, and the checks that come before it may.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rollcall_tls::{Tls, TlsError};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::config::Settings;
use crate::config::trust::{self, TrustError};

/// A burst of clients is normal, and waits here. The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Why the daemon cannot start with its settings, or cannot take new ones.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings would open the node to everyone without saying so.
    #[error("listening on {0} needs an allow list: add --allow CIDR, or --allow any; or --tls DIR")]
    NoAllowList(SocketAddr),
    /// The address cannot be bound.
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
    /// Other users could change who is let in.
    #[error(transparent)]
    Untrusted(#[from] TrustError),
    /// A reload would turn TLS on or off.
    #[error("to turn TLS on or off needs a restart")]
    TlsNeedsRestart,
    /// A reload would allow more clients, also on an address that the new settings drop.
    #[error("to allow more clients on other addresses needs a restart")]
    AllowListNeedsRestart,
}

/// Checks that only this user and root can change the certificate authority that vouches for a
/// server's clients.
pub fn check_authority(tls: Option<&Tls>) -> Result<(), StartError> {
    if let Some(directory) = tls.and_then(Tls::directory) {
        trust::check(&directory.join("ca.pem"))?;
    }
    Ok(())
}

/// Checks that a server may listen with these settings. This reads the certificates.
pub fn check_settings(settings: &Settings) -> Result<(), StartError> {
    if let Some(tls) = &settings.tls {
        tls.load()?;
    }
    for address in &settings.listen {
        check_exposure(*address, settings)?;
    }
    Ok(())
}

/// Refuses an address beyond loopback, unless the settings say who may ask there.
fn check_exposure(address: SocketAddr, settings: &Settings) -> Result<(), StartError> {
    let is_loopback = address.ip().to_canonical().is_loopback();
    if !is_loopback && settings.allow.is_empty() && settings.tls.is_none() {
        return Err(StartError::NoAllowList(address));
    }
    Ok(())
}

/// Sockets that are bound and not yet served.
#[derive(Debug)]
pub struct Listeners(pub(super) Vec<TcpListener>);

impl Listeners {
    pub(super) fn bind(settings: &Settings) -> Result<Self, StartError> {
        check_settings(settings)?;

        let mut listeners = Vec::new();
        for &address in &settings.listen {
            // `[::]` takes IPv4 clients too, unless they have a listener of their own on its port.
            let v6_only = settings
                .listen
                .iter()
                .any(|other| other.is_ipv4() && other.port() == address.port());
            match bind(address, v6_only) {
                Ok(listener) => listeners.push(listener),
                Err(cause) => return Err(StartError::Listen { address, cause }),
            }
        }
        Ok(Self(listeners))
    }

    /// Takes over sockets that listen already, such as systemd's. This must be called inside a
    /// tokio runtime.
    pub fn adopt(
        sockets: Vec<std::net::TcpListener>,
        settings: &Settings,
    ) -> Result<Self, StartError> {
        let mut listeners = Vec::new();
        for socket in sockets {
            // A socket whose address is unknown is taken to be open to everyone.
            let everywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
            let address = socket.local_addr().unwrap_or(everywhere);
            check_exposure(address, settings)?;
            match register(socket) {
                Ok(listener) => listeners.push(listener),
                Err(cause) => return Err(StartError::Listen { address, cause }),
            }
        }
        Ok(Self(listeners))
    }

    /// The addresses, with any port 0 replaced by the port that the kernel chose.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.0
            .iter()
            .filter_map(|listener| listener.local_addr().ok())
    }
}

fn register(socket: std::net::TcpListener) -> io::Result<TcpListener> {
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket)
}

fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let domain = Domain::for_address(address);
    let socket = match Socket::new(domain, Type::STREAM.nonblocking(), None) {
        Ok(socket) => socket,
        Err(error) => {
            let lacks_family = Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT);
            let means_every_address = address.ip() == Ipv6Addr::UNSPECIFIED && !v6_only;
            if lacks_family && means_every_address {
                // On a kernel without IPv6, every address is every IPv4 address.
                return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), false);
            }
            return Err(error);
        }
    };

    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
