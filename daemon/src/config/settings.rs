//! What the daemon can be told.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Admit;
use rollcall_schemas::{DEFAULT_PORT, Sections};
use rollcall_tls::Tls;

use super::network::Network;
use super::plugin::Plugin;

/// How the daemon reads its node and whom it serves. The default reads this machine and serves
/// loopback.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The directory that holds `proc` and `sys`.
    pub root: PathBuf,
    /// The host name to report, in place of the kernel's.
    pub name: Option<String>,
    /// The addresses to listen on.
    pub listen: Vec<SocketAddr>,
    /// Who may ask. If the list is empty, loopback alone may; or, with TLS, whoever has a
    /// certificate.
    pub allow: Vec<Network>,
    /// With this, every client must speak TLS and show a certificate.
    pub tls: Option<Tls>,
    /// The user that `rollcalld` becomes when root starts it. The library never changes users.
    pub user: Option<String>,
    /// The most clients at once.
    pub max_connections: usize,
    /// Whether to ask the drivers of NVIDIA's and AMD's GPUs, where they are found.
    pub gpus: bool,
    /// Whether a listening daemon runs benchmarks. With `None` it does, unless a batch system's
    /// daemon runs on the node.
    pub benchmarks: Option<bool>,
    /// Where the results of benchmarks are kept, if not in the usual place.
    pub state_dir: Option<PathBuf>,

    // The rest can be set only in the config file.
    /// How long a client that does not watch may stay silent.
    pub(crate) idle_timeout: Duration,
    /// Whether watches report at whole multiples of their intervals, by the wall clock.
    pub(crate) align_watches: bool,
    /// The time between runs of the built-in benchmark.
    pub(crate) benchmark_every: Duration,
    pub(crate) plugins: Vec<Arc<Plugin>>,
    /// The personal sections that other machines may have.
    pub(crate) open: Sections,
    /// The sections that no client may have.
    pub(crate) withhold: Sections,
    /// More names that an HTTP request may have in its `Host` header.
    pub(crate) server_names: Vec<String>,
    /// Whether `pids` shows command lines.
    pub(crate) command_lines: bool,
    /// The cgroup whose limits hold for jobs, if that is not the daemon's own.
    pub(crate) cgroup: Option<String>,
    /// The scratch directories, if not the usual ones.
    pub(crate) scratch: Option<Vec<String>>,
    /// The file that drains the node, if not the usual one.
    pub(crate) drain_file: Option<String>,
    /// How long the console must be idle before the node takes jobs.
    pub(crate) console_idle: Option<Duration>,
    /// The users and groups whose jobs the node takes, if not all.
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
            align_watches: false,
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
