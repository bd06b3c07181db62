//! What the daemon can be told.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Admit;
use rollcall_schemas::{DEFAULT_PORT, Sections};
use rollcall_tls::Tls;

use crate::access::Network;
use crate::plugins::plugin::Plugin;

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
    /// Who may ask. If it is empty, loopback alone may; or, with TLS, whoever has a certificate.
    pub allow: Vec<Network>,
    /// With this, every client must speak TLS and show a certificate.
    pub tls: Option<Tls>,
    /// Whom `rollcalld` becomes when root starts it. The library itself changes no user.
    pub user: Option<String>,
    /// The most clients at once.
    pub max_connections: usize,
    /// Whether to ask `nvidia-smi` and `rocm-smi`, where they are found.
    pub gpus: bool,
    /// Whether a listening daemon runs benchmarks. `None` is yes, unless a batch system's daemon runs here.
    pub benchmarks: Option<bool>,
    /// Where their results are kept, if not in the usual place.
    pub state_dir: Option<PathBuf>,
    // These come from the config file alone, whose example explains them.
    pub(crate) idle_timeout: Duration,
    pub(crate) benchmark_every: Duration,
    pub(crate) plugins: Vec<Arc<Plugin>>,
    pub(crate) open: Sections,
    pub(crate) withhold: Sections,
    pub(crate) server_names: Vec<String>,
    pub(crate) command_lines: bool,
    pub(crate) cgroup: Option<String>,
    pub(crate) scratch: Option<Vec<String>>,
    pub(crate) drain_file: Option<String>,
    pub(crate) console_idle: Option<Duration>,
    pub(crate) admit: Option<Admit>,
    pub(crate) labels: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            root: "/".into(),
            name: None,
            listen: vec![(Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()],
            allow: Vec::new(),
            tls: None,
            user: None,
            max_connections: 4096,
            gpus: true,
            benchmarks: None,
            state_dir: None,
            benchmark_every: Duration::from_secs(86_400),
            plugins: Vec::new(),
            idle_timeout: Duration::from_secs(600),
            open: Sections::NONE,
            withhold: Sections::NONE,
            server_names: Vec::new(),
            command_lines: false,
            cgroup: None,
            scratch: None,
            drain_file: None,
            console_idle: None,
            admit: None,
            labels: BTreeMap::new(),
        }
    }
}
