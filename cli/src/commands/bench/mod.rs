//! `rollcall bench`.

mod here;
mod output;
mod remote;

use std::path::PathBuf;

use rollcall_client::benchmark::Plan;
use rollcall_client::{Client, HostList, Options};

pub use self::here::serve;
use self::output::Format;
use crate::bench_plugin::Suites;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::tell;

/// Measure this machine or the nodes of -w now, and store the results there for the mapper
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 stored, 1 failed, 2 bad usage, 3 the node was not idle.")]
pub struct Args {
    #[command(flatten)]
    suites: Suites,
    /// Run this benchmark of the config; with no suite and none of these, all are run
    #[arg(long, value_name = "NAME")]
    plugin: Vec<String>,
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
    #[command(
        flatten,
        next_help_heading = "Which nodes, through ssh (default: this machine)"
    )]
    nodes: NodeArgs,
}

impl Args {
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
    let exit_code = match args.nodes.named()? {
        Some(hosts) => remote::measure(&hosts, &args.nodes.ssh(), &plan, args.format).await?,
        None => here::measure(plan, args.format).await?,
    };
    match exit_code {
        0 => Ok(()),
        _ => Err(Failure::Told(exit_code)),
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
