//! The flags that say which nodes a command is about.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_client::config::{self, HostSelection};
use rollcall_client::model::Cluster;
use rollcall_client::{
    Allocation, Bytes, Client, Copying, HostFormat, HostList, Options, Slurm, Ssh,
};
use rollcall_schemas::text::parse_duration;
use rollcall_service::HostListSource;

use crate::choices::one_of;
use crate::failure::Failure;
use crate::hints::flag;
use crate::terminal::tell;

/// How many copies of this program to nodes are announced one by one.
const ANNOUNCED_COPIES: usize = 20;
/// However short `--timeout` is, a busy machine must have the time to read a file.
const SHORTEST_FILE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args, Default, Clone)]
#[command(
    next_help_heading = "Which nodes (default: $ROLLCALL_HOSTS, the Slurm or PBS job, the config, \
                         this machine)"
)]
pub struct NodeArgs {
    /// Hosts to ask, such as 'n[01-16],gpu1:7887', 'ssh://gpu[1-4]' or '@rack1!n03'
    #[arg(short = 'w', long, value_name = "NODESET")]
    pub hosts: Vec<String>,
    /// A file of hosts; '-' is standard input
    #[arg(short = 'f', long, value_name = "FILE")]
    hostfile: Vec<PathBuf>,
    /// Its format, where that cannot be told
    #[arg(long, value_name = "FORMAT", value_parser = one_of(HostFormat::ALL.to_vec()))]
    hostfile_format: Option<HostFormat>,
    /// Hosts to leave out
    #[arg(short = 'x', long, value_name = "NODESET")]
    exclude: Vec<String>,
    /// Ask Slurm too; its nodes are the hosts, in place of the config's
    #[arg(long)]
    slurm: bool,
    /// Whatever asks Slurm for this command shares this.
    #[arg(skip = slurm_that_tells())]
    pub slurm_source: Slurm,
    #[command(flatten)]
    pub from: FromArg,
    /// Never copy this program to a node that has none
    #[arg(long)]
    no_copy: bool,
    /// How long to wait for answers [default: 2s; 20s for a login, 15s for plug-ins, GPUs and slow
    /// reads]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(clap::Args, Default, Clone)]
pub struct FromArg {
    /// Ask a `rollcall serve` at http://HOST:PORT, https://HOST:PORT or unix:PATH, or all at
    /// nats://HOST [env: ROLLCALL_FROM]
    #[arg(long, value_name = "URL")]
    from: Option<String>,
}

impl FromArg {
    /// The service's URL: that of the flag, or else that of `ROLLCALL_FROM`.
    pub fn url(&self) -> Option<String> {
        self.from.clone().or_else(config::service_url)
    }

    /// The URL of the flag alone.
    pub fn flag(&self) -> Option<&str> {
        self.from.as_deref()
    }

    /// The flag again after a space, for a command in a hint. A URL with a password is left out.
    pub fn repeated(&self) -> String {
        match &self.from {
            Some(url) if url.contains('@') => " --from URL".into(),
            Some(url) => flag("--from", url),
            None => String::new(),
        }
    }

    /// A client of the service, if there is a URL.
    pub fn client(&self) -> Result<Option<Client>, Failure> {
        let Some(url) = self.url() else {
            return Ok(None);
        };
        match Client::from_url(&url) {
            Ok(client) => Ok(Some(client)),
            Err(cause) => Err(Failure::Usage(format!("--from: {cause}"))),
        }
    }
}

impl NodeArgs {
    /// The flags of a command that has only these three.
    pub fn of(hosts: Vec<String>, timeout: Option<Duration>, from: FromArg) -> Self {
        Self {
            hosts,
            timeout,
            from,
            ..Self::default()
        }
    }

    /// A client of the nodes. It keeps to the batch job that this process runs in, if any.
    pub fn open(&self, adjust: impl FnOnce(Options) -> Options) -> Result<Client, Failure> {
        let allocation =
            Allocation::current().map_err(|cause| Failure::Usage(cause.to_string()))?;
        let client = self.open_from(self.from.client()?, allocation)?;
        Ok(client.adjust(adjust))
    }

    /// As [`NodeArgs::open`], for a command that decides by itself on the service and the
    /// allocation. With a `service`, the flags' hosts are a selection of its nodes.
    pub fn open_from(
        &self,
        service: Option<Client>,
        allocation: Option<Allocation>,
    ) -> Result<Client, Failure> {
        let mut options = Options::default().ssh(self.ssh());
        if let Some(timeout) = self.timeout {
            options = options.all_timeouts(timeout);
        }
        Ok(self.selection().open(service, allocation)?.options(options))
    }

    pub fn asks_slurm(&self) -> bool {
        self.slurm
    }

    /// Whether a flag names hosts, so that no default applies.
    pub fn names_hosts(&self) -> bool {
        self.selection().names_hosts()
    }

    /// The hosts that the flags, the environment or the config name, without those that are
    /// excluded. `None` stands for this machine.
    pub fn hosts_or_usual(&self) -> Result<Option<HostList>, Failure> {
        let selected = self.selection().resolve(None)?;
        let Some(mut hosts) = selected.hosts else {
            return Ok(None);
        };
        hosts.exclude(&selected.excluded);
        if hosts.is_empty() {
            return Err(none_left());
        }
        Ok(Some(hosts))
    }

    /// The flags again, each after a space, for a command in a hint. `None` if a host file is a
    /// pipe, which cannot be read twice.
    pub fn repeated(&self) -> Option<String> {
        let mut flags = self.from.repeated();
        for set in &self.hosts {
            flags += &flag("-w", set);
        }
        for path in &self.hostfile {
            if path.starts_with("/dev") || path.starts_with("/proc") || path.as_os_str() == "-" {
                return None;
            }
            flags += &flag("-f", path.to_str()?);
        }
        let mut formats = HostFormat::ALL.iter();
        if let Some((name, _)) = formats.find(|(_, format)| Some(*format) == self.hostfile_format) {
            flags += &flag("--hostfile-format", name);
        }
        for set in &self.exclude {
            flags += &flag("-x", set);
        }
        if self.slurm {
            flags += " --slurm";
        }
        if self.no_copy {
            flags += " --no-copy";
        }
        Some(flags)
    }

    /// How to log in to the nodes.
    pub fn ssh(&self) -> Ssh {
        // This path leads to the running program, even if its file is replaced or removed.
        let mut ssh = Ssh::default().program("/proc/self/exe");
        if let Some(timeout) = self.timeout {
            ssh = ssh.timeout(timeout);
        }
        if self.no_copy {
            ssh.no_copy()
        } else {
            ssh.on_copy(announce_copy)
        }
    }

    fn selection(&self) -> HostSelection {
        let mut selection = HostSelection::default()
            .hosts(&self.hosts)
            .files(&self.hostfile)
            .exclude(&self.exclude)
            .on_repeats_counted(announce_counted_repeats)
            .on_config_skipped(|error| tell(&[format!("rollcall: {error}; going on without it")]));
        if let Some(timeout) = self.timeout {
            selection = selection.timeout(timeout.max(SHORTEST_FILE_TIMEOUT));
        }
        if self.slurm {
            selection = selection.slurm(self.slurm_source.clone());
        }
        match self.hostfile_format {
            Some(format) => selection.format(format),
            None => selection,
        }
    }
}

impl HostListSource for NodeArgs {
    fn files(&self) -> Vec<PathBuf> {
        self.selection().files_to_watch()
    }

    fn hosts(&self) -> Result<HostList, Box<dyn Error + Send + Sync>> {
        match self.selection().resolve(None) {
            Ok(selected) => Ok(selected.hosts.unwrap_or_default()),
            Err(error) => Err(Failure::from(error).message().unwrap_or_default().into()),
        }
    }
}

/// Surveys the nodes. It fails if there are none, since an empty table would explain nothing.
pub async fn survey(client: &Client) -> Result<Cluster, Failure> {
    match client.survey().await {
        Ok(cluster) if cluster.nodes.is_empty() => Err(none_left()),
        Ok(cluster) => Ok(cluster),
        Err(error) => Err(Failure::Failed(error.to_string())),
    }
}

/// The failure of a command that is left without a node.
pub fn none_left() -> Failure {
    Failure::Usage("there is no node: --exclude leaves no host, or none is listed".into())
}

/// The warning that a store had to be created, which may mean that its file system is not mounted.
pub fn store_created(path: &Path) -> String {
    format!(
        "created the store {}, which did not exist; ROLLCALL_CLAIMS_DIR names one that must",
        path.display()
    )
}

fn slurm_that_tells() -> Slurm {
    Slurm::default().observe(|error| {
        tell(&[match error {
            Some(error) => format!("rollcall: Slurm does not answer: {error}"),
            None => "rollcall: Slurm answers again".into(),
        }]);
    })
}

fn announce_counted_repeats(host_file: &Path) {
    tell(&[format!(
        "rollcall: {}: each line counts as a slot, since hosts are repeated; --hostfile-format \
         plain ignores repeats",
        host_file.display()
    )]);
}

/// Explains the first copy, names the next few, and keeps quiet about the rest.
fn announce_copy(copying: &Copying<'_>) {
    static COPIES: AtomicUsize = AtomicUsize::new(0);

    let target = format!("{}:{}", copying.host, copying.directory);
    let size = Bytes(copying.bytes);
    let news = match COPIES.fetch_add(1, Ordering::Relaxed) {
        0 => format!("copying this program ({size}) to {target}, once; --no-copy forbids that"),
        1..ANNOUNCED_COPIES => format!("copying it to {target}"),
        ANNOUNCED_COPIES => "copying it to more nodes".into(),
        _ => return,
    };
    tell(&[format!("rollcall: {news}")]);
}
