//! Where the service listens, and whom it serves.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use rollcall_client::api::DEFAULT_PORT;
use rollcall_client::doctor::Doctor;
use rollcall_daemon::Network;
use rollcall_tls::Tls;

/// Where the service listens, and whom it serves.
///
/// By default it listens on loopback, and nobody may change anything.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The addresses to listen on.
    pub listen: Vec<SocketAddr>,
    /// A Unix socket to listen on too. The kernel tells who its clients are, so they need no token.
    pub socket: Option<PathBuf>,
    /// The networks that may ask. If there are none, only loopback may; or, with TLS, whoever has a
    /// certificate.
    pub allow: Vec<Network>,
    /// With certificates, every client over TCP must speak TLS and show one of its own.
    pub tls: Option<Tls>,
    /// The names by which browsers may reach the service, beside its addresses, `localhost` and
    /// this machine's host name.
    pub server_names: Vec<String>,
    /// A file with a line for each token: `TOKEN` for an admin, or `TOKEN USER`.
    pub token_file: Option<PathBuf>,
    /// What examines the nodes.
    pub doctor: Doctor,
    /// How often Slurm is asked, if it is.
    pub slurm_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: vec![(Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()],
            socket: None,
            allow: Vec::new(),
            tls: None,
            server_names: Vec::new(),
            token_file: None,
            doctor: Doctor::default(),
            slurm_interval: Duration::from_secs(60),
        }
    }
}

impl Settings {
    /// An address on which other machines could ask, with neither an allow list nor TLS to say who.
    pub(crate) fn unguarded_address(&self) -> Option<SocketAddr> {
        if !self.allow.is_empty() || self.tls.is_some() {
            return None;
        }
        let mut addresses = self.listen.iter().copied();
        addresses.find(|address| !address.ip().to_canonical().is_loopback())
    }
}
