//! `rollcall bench`.

mod here;
mod output;
mod remote;

use std::path::PathBuf;

use rollcall_client::benchmark::{Plan, keep_copy};
use rollcall_client::{Allocation, Client, HostList, Options, Ssh};

pub use self::here::serve;
use self::output::Format;
use crate::bench_plugin::Suites;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::tell;

/// Measure nodes now, and store the results there for the mapper
#[derive(clap::Args)]
#[command(
    after_help = "Nodes are measured through ssh. In a Slurm or PBS job, and with --if-idle, \
                        the default is this machine.\n\
                        Exit codes: 0 stored, 1 failed, 2 bad usage, 3 the node was not idle."
)]
pub struct Args {
    #[command(flatten)]
    suites: Suites,
    /// Run this benchmark of the config; with no suite and none of these, all are run
    #[arg(long, value_name = "NAME")]
    plugin: Vec<String>,
    /// Measure this machine, whatever hosts the config names
    #[arg(long, conflicts_with_all = ["hosts", "hostfile"])]
    here: bool,
    /// How often to run them; doctor judges a node by three runs
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Start only on an idle node, at the lowest priority, and stop when work arrives
    #[arg(long)]
    if_idle: bool,
    /// Store the results even if other work ran beside them
    #[arg(long, conflicts_with = "if_idle")]
    force: bool,
    /// Where to store them [default: as the daemon does]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's config [default: /etc/rollcall/rollcalld.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the results
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    nodes: NodeArgs,
}

impl Args {
    /// The nodes to measure. `None` stands for this machine.
    fn hosts(&self) -> Result<Option<HostList>, Failure> {
        // A health check, a timer or a batch job runs this on each node, and each must not then
        // measure the whole cluster.
        let is_on_each_node = self.if_idle
            || std::env::var_os("SLURMD_NODENAME").is_some()
            || !matches!(Allocation::current(), Ok(None));
        if self.here || (is_on_each_node && !self.nodes.names_hosts()) {
            return Ok(None);
        }
        self.nodes.hosts_or_usual()
    }

    fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        // Once any suite or plug-in is named, only those that are named run.
        let named_suites = self.suites.named();
        if !named_suites.is_empty() || !self.plugin.is_empty() {
            let names = named_suites.into_iter().map(str::to_owned);
            plan.suites = names.collect();
            plan.plugins = Some(self.plugin.clone());
        }
        plan.runs = self.runs;
        plan.if_idle = self.if_idle;
        plan.force = self.force;
        plan.scratch.clone_from(&self.suites.scratch);
        plan.state_dir.clone_from(&self.state_dir);
        plan.config.clone_from(&self.config);
        plan
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    if args.nodes.from.flag().is_some() {
        return Err(Failure::Usage(
            "a service starts no benchmark; name the nodes with -w".into(),
        ));
    }
    let mut plan = args.plan();
    if plan.has_gpus() {
        match gpus_claimed_in_store(&args.nodes).await {
            Ok(uuids) => plan.claimed_gpus = uuids,
            Err(failure) => {
                let cause = failure.message().unwrap_or_default();
                tell(&[format!(
                    "rollcall: cards that were claimed ahead may be measured: {cause}"
                )]);
            }
        }
    }
    let is_in_usual_place = plan.state_dir.is_none() && plan.config.is_none();
    let hosts = args.hosts()?;
    let ssh = args.nodes.ssh();
    let exit_code = match &hosts {
        Some(hosts) => {
            let measured = remote::measure(hosts, &ssh, &plan, args.format).await?;
            if is_in_usual_place && !measured.hosts_with_results.is_empty() {
                copy_results(Some(&measured.hosts_with_results), &ssh).await;
            }
            measured.exit_code
        }
        None => {
            let exit_code = here::measure(plan, args.format).await?;
            // What root stores, the daemon reads by itself.
            if is_in_usual_place && !rustix::process::geteuid().is_root() {
                copy_results(None, &ssh).await;
            }
            exit_code
        }
    };
    match exit_code {
        0 => Ok(()),
        _ => Err(Failure::Told(exit_code)),
    }
}

async fn copy_results(hosts: Option<&HostList>, ssh: &Ssh) {
    if let Err(cause) = keep_copy(hosts, ssh).await {
        tell(&[format!(
            "rollcall: unless they are root's, the results count only when the nodes are asked \
             through ssh://, since no copy can be kept here: {cause}"
        )]);
    }
}

/// The nodes know nothing of what `map --claim` and the libraries hold.
async fn gpus_claimed_in_store(nodes: &NodeArgs) -> Result<Vec<String>, Failure> {
    let client = match nodes.from.client()? {
        Some(service) => service,
        None => Client::new(HostList::default(), Options::default()),
    };
    let stored = client.claims().list().await?;
    let claimed_nodes = stored.claims.into_iter().flat_map(|claim| claim.nodes);
    Ok(claimed_nodes.flat_map(|node| node.gpus).collect())
}
