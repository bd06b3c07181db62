//! The flags that say which nodes a command is about.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollcall_client::model::Cluster;
use rollcall_client::{Client, Host, HostList, Options};
use rollcall_schemas::nodeset::MAX_NAMES;
use rollcall_schemas::text::parse_duration;

use crate::failure::Failure;

const HOSTS_VARIABLE: &str = "ROLLCALL_HOSTS";
/// Room for the longest host list, at one host a line.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Which nodes (default: $ROLLCALL_HOSTS, else this machine)")]
pub struct NodeArgs {
    /// Hosts to ask, such as 'n[01-16],gpu1:7887'
    #[arg(short = 'w', long, value_name = "NODESET")]
    pub hosts: Vec<HostList>,
    /// A file of hosts; '-' is standard input
    #[arg(short = 'f', long, value_name = "FILE")]
    hostfile: Vec<PathBuf>,
    /// Hosts to leave out
    #[arg(short = 'x', long, value_name = "NODESET")]
    exclude: Vec<HostList>,
    /// How long to wait for answers [default: 2s, and 15s for a node's plug-ins and GPUs]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

/// The nodes that the flags name.
pub struct Nodes {
    client: Client,
    /// For this machine, whose name is known only once it is sampled.
    excluded: Vec<Host>,
}

impl NodeArgs {
    pub fn open(self) -> Result<Nodes, Failure> {
        self.open_with(|options| options)
    }

    pub fn open_with(self, adjust: impl FnOnce(Options) -> Options) -> Result<Nodes, Failure> {
        let options = adjust(
            self.timeout
                .map_or_else(Options::default, |time| Options::default().timeout(time).patience(time)),
        );
        let excluded: HostList = self.exclude.into_iter().flatten().collect();
        let mut lists = self.hosts;
        for path in &self.hostfile {
            lists.push(
                read_hostfile(path)
                    .map_err(|cause| Failure::Usage(format!("{}: {cause}", path.display())))?,
            );
        }
        let variable = std::env::var_os(HOSTS_VARIABLE).filter(|list| lists.is_empty() && !list.is_empty());
        if let Some(list) = variable {
            lists.push(
                list.to_string_lossy()
                    .parse()
                    .map_err(|cause| Failure::Usage(format!("{HOSTS_VARIABLE}: {cause}")))?,
            );
        }
        if lists.is_empty() {
            return Ok(Nodes {
                client: Client::this_machine().options(options),
                excluded: excluded.into_iter().collect(),
            });
        }
        let mut hosts: HostList = lists.into_iter().flatten().collect();
        if hosts.is_empty() {
            return Err(Failure::Usage("the host list is empty".into()));
        }
        if hosts.iter().len() > MAX_NAMES {
            return Err(Failure::Usage(format!(
                "the host list is longer than the limit of {MAX_NAMES} names"
            )));
        }
        hosts.exclude(&excluded);
        Ok(Nodes { client: Client::new(hosts, options), excluded: Vec::new() })
    }
}

impl Nodes {
    pub async fn survey(&self) -> Result<Cluster, Failure> {
        let mut cluster = self.client.survey().await;
        let names = |name: &str, host: &Host| {
            [name, "localhost"].iter().any(|own| own.eq_ignore_ascii_case(host.name()))
        };
        cluster.nodes.retain(|node| !self.excluded.iter().any(|host| names(&node.name, host)));
        if cluster.nodes.is_empty() {
            return Err(Failure::Usage("--exclude leaves no host".into()));
        }
        Ok(cluster)
    }
}

fn read_hostfile(path: &Path) -> anyhow::Result<HostList> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut content = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    anyhow::ensure!(
        content.len() as u64 <= MAX_FILE_BYTES,
        "larger than the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let hosts = HostList::from_file_content(&content)?;
    anyhow::ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}
