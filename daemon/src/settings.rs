//! What the daemon can be told.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use rollcall_schemas::DEFAULT_PORT;

use crate::access::Network;

/// How the daemon reads its node and whom it serves. The default reads this machine and serves loopback.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The directory that holds `proc` and `sys`.
    pub root: PathBuf,
    /// The host name to report, in place of the kernel's.
    pub name: Option<String>,
    /// The addresses to listen on.
    pub listen: Vec<SocketAddr>,
    /// Who may ask. If it is empty, loopback alone may.
    pub allow: Vec<Network>,
    /// The most clients at once.
    pub max_connections: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            root: "/".into(),
            name: None,
            listen: vec![(Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()],
            allow: Vec::new(),
            max_connections: 4096,
        }
    }
}
