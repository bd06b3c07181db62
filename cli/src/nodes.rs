//! The flags that say which nodes a command is about.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rollcall_client::config::{Config, host_file};
use rollcall_client::model::Cluster;
use rollcall_client::{
    Allocation, Bytes, Client, Copying, Groups, HostFile, HostFormat, HostList, Options, Ssh,
};
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_schemas::text::parse_duration;
use rollcall_service::HostSource;

use crate::choices::one_of;
use crate::failure::Failure;
use crate::terminal::tell;

#[derive(clap::Args, Default, Clone)]
#[command(
    next_help_heading = "Which nodes (default: $ROLLCALL_HOSTS, the Slurm or PBS job, the config, this machine)"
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
    #[command(flatten)]
    pub from: FromArg,
    /// Never copy this program to a node that has none
    #[arg(long)]
    no_copy: bool,
    /// How long to wait for answers [default: 2s; 20s for a login, 15s for plug-ins, GPUs and slow reads]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(clap::Args, Default, Clone)]
pub struct FromArg {
    /// Ask a `rollcall serve` at http://HOST:PORT, https://HOST:PORT or unix:PATH, or all at nats://HOST [env: ROLLCALL_FROM]
    #[arg(long, value_name = "URL")]
    from: Option<String>,
}

impl FromArg {
    pub fn url(&self) -> Option<String> {
        self.from.clone().or_else(|| {
            std::env::var("ROLLCALL_FROM")
                .ok()
                .filter(|url| !url.is_empty())
        })
    }

    pub fn flag(&self) -> Option<&str> {
        self.from.as_deref()
    }

    pub fn client(&self) -> Result<Option<Client>, Failure> {
        self.url()
            .map(|url| Client::from_url(&url).map_err(|cause| usage("--from")(&cause)))
            .transpose()
    }
}

fn usage(place: &str) -> impl Fn(&dyn ToString) -> Failure {
    move |cause| Failure::Usage(format!("{place}: {}", cause.to_string()))
}

fn sets(flag: &str, sets: &[String], groups: &Groups) -> Result<Vec<HostList>, Failure> {
    sets.iter()
        .map(|set| groups.hosts(set).map_err(|cause| usage(flag)(&cause)))
        .collect()
}

/// The `@` in `ssh://ana@n1` does not.
fn names_a_group(set: &str) -> bool {
    set.split([',', '!', '&', ' '])
        .any(|term| term.starts_with('@'))
}

fn announce(copying: &Copying<'_>) {
    const MOST_LINES: usize = 20;
    static COPIES: AtomicUsize = AtomicUsize::new(0);
    let (host, directory, size) = (copying.host, copying.directory, Bytes(copying.bytes));
    match COPIES.fetch_add(1, Ordering::Relaxed) {
        0 => tell(&[format!(
            "rollcall: copying this program ({size}) to {host}:{directory}, once; --no-copy forbids that"
        )]),
        1..MOST_LINES => tell(&[format!("rollcall: copying it to {host}:{directory}")]),
        MOST_LINES => tell(&["rollcall: copying it to more nodes".into()]),
        _ => {}
    }
}

impl NodeArgs {
    pub fn of(hosts: Vec<String>, timeout: Option<Duration>, from: FromArg) -> Self {
        Self {
            hosts,
            timeout,
            from,
            ..Self::default()
        }
    }

    fn read(&self, path: &Path, groups: &mut Groups) -> Result<HostFile, String> {
        let file = host_file(path, self.hostfile_format, groups)?;
        if file.format == HostFormat::Pbs && self.hostfile_format.is_none() {
            tell(&[format!(
                "rollcall: {}: each line counts as a slot, since hosts are repeated; --hostfile-format plain ignores repeats",
                path.display()
            )]);
        }
        Ok(file)
    }

    /// `None` is this machine.
    fn list(
        &self,
        config: &mut Config,
        allocation: Option<&Allocation>,
    ) -> Result<Option<HostList>, Failure> {
        let mut files = self
            .hostfile
            .iter()
            .map(|path| self.read(path, &mut config.groups))
            .collect::<Result<Vec<_>, _>>()
            .map_err(Failure::Usage)?;
        // Beside a set that names a group, a file of groups only defines them.
        files.retain(|file| {
            file.format != HostFormat::Groups || !self.hosts.iter().any(|set| names_a_group(set))
        });
        let mut lists = sets("--hosts", &self.hosts, &config.groups)?;
        lists.extend(files.into_iter().map(|file| file.hosts));
        if lists.is_empty() {
            return config
                .usual_hosts(allocation, |path, groups| self.read(path, groups))
                .map_err(Failure::Usage);
        }
        Ok(Some(lists.into_iter().flatten().collect()))
    }

    pub fn ssh(&self) -> Ssh {
        // This stays the program that runs, even if its file is replaced or removed.
        let ssh = self
            .timeout
            .into_iter()
            .fold(Ssh::default(), Ssh::timeout)
            .program("/proc/self/exe");
        if self.no_copy {
            ssh.no_copy()
        } else {
            ssh.on_copy(announce)
        }
    }

    /// The hosts, unless they are this machine, and those to leave out.
    fn hosts(
        &self,
        allocation: Option<&Allocation>,
    ) -> Result<(Option<HostList>, HostList), Failure> {
        let mut config = Config::load().map_err(Failure::Usage)?;
        match self.list(&mut config, allocation)? {
            Some(hosts) if hosts.is_empty() => Err(Failure::Usage("the host list is empty".into())),
            Some(hosts) if hosts.iter().len() > MAX_NAMES => Err(Failure::Usage(format!(
                "the host list is longer than the limit of {MAX_NAMES} names"
            ))),
            hosts => Ok((
                hosts,
                sets("--exclude", &self.exclude, &config.groups)?
                    .into_iter()
                    .flatten()
                    .collect(),
            )),
        }
    }

    fn names_hosts(&self) -> bool {
        !self.hosts.is_empty() || !self.hostfile.is_empty()
    }

    /// Those that the flags name, for a command that must not take its hosts from anywhere else.
    pub fn named(&self) -> Result<Option<HostList>, Failure> {
        if !self.names_hosts() {
            return Ok(None);
        }
        let (hosts, excluded) = self.hosts(None)?;
        let mut hosts = hosts.unwrap_or_default();
        hosts.exclude(&excluded);
        if hosts.is_empty() {
            Err(none_left())
        } else {
            Ok(Some(hosts))
        }
    }

    fn options(&self) -> Options {
        self.timeout
            .into_iter()
            .fold(Options::default().ssh(self.ssh()), Options::all_timeouts)
    }

    /// With `from`, the flags' hosts are a selection of its nodes.
    pub fn open_from(
        &self,
        from: Option<Client>,
        allocation: Option<&Allocation>,
    ) -> Result<Client, Failure> {
        let (client, excluded) = match from {
            Some(client) if !self.names_hosts() => {
                let excluded = sets(
                    "--exclude",
                    &self.exclude,
                    &Config::load().map_err(Failure::Usage)?.groups,
                )?;
                (client, excluded.into_iter().flatten().collect())
            }
            from => match (from, self.hosts(allocation)?) {
                (Some(client), (hosts, excluded)) => {
                    (hosts.into_iter().fold(client, Client::only), excluded)
                }
                (None, (Some(hosts), excluded)) => {
                    (Client::new(hosts, Options::default()), excluded)
                }
                (None, (None, excluded)) => (Client::this_machine(), excluded),
            },
        };
        Ok(client.options(self.options()).exclude(excluded))
    }

    pub fn open(&self, adjust: impl FnOnce(Options) -> Options) -> Result<Client, Failure> {
        let allocation =
            Allocation::current().map_err(|cause| Failure::Usage(cause.to_string()))?;
        Ok(self
            .open_from(self.from.client()?, allocation.as_ref())?
            .adjust(adjust)
            .within(allocation))
    }
}

impl HostSource for NodeArgs {
    fn files(&self) -> Vec<PathBuf> {
        // What a pipe has given cannot be read again.
        if self
            .hostfile
            .iter()
            .any(|path| path.as_os_str() == "-" || path.metadata().is_ok_and(|it| !it.is_file()))
        {
            return Vec::new();
        }
        let named = Config::load().ok().and_then(|config| config.hostfile);
        self.hostfile
            .iter()
            .cloned()
            .chain(Config::paths())
            .chain(named)
            .collect()
    }

    fn hosts(&self) -> Result<HostList, String> {
        let (hosts, _) = self
            .hosts(None)
            .map_err(|failure| failure.message().unwrap_or_default())?;
        Ok(hosts.unwrap_or_default())
    }
}

pub fn none_left() -> Failure {
    Failure::Usage("there is no node: --exclude leaves no host, or none is listed".into())
}

pub async fn survey(client: &Client) -> Result<Cluster, Failure> {
    let cluster = client
        .survey()
        .await
        .map_err(|error| Failure::Failed(error.to_string()))?;
    Some(cluster)
        .filter(|cluster| !cluster.nodes.is_empty())
        .ok_or_else(none_left)
}
