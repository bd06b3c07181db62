//! `rollcall drain` and `rollcall resume`.

use std::collections::HashSet;
use std::time::Duration;

use rollcall_client::model::Node;
use rollcall_client::store::Store;
use rollcall_schemas::nodeset::fold;
use rollcall_schemas::nodeset::fold_by;
use rollcall_schemas::text::parse_duration;

use crate::failure::Failure;
use crate::nodes::{FromArg, NodeArgs, survey};
use crate::terminal::tell;

/// Keep jobs off some nodes until they are resumed
#[derive(clap::Args)]
pub struct Args {
    /// Why, for those who wonder
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
    #[command(flatten)]
    nodes: Named,
}

/// Let jobs onto drained nodes again
#[derive(clap::Args)]
pub struct Named {
    /// The nodes
    #[arg(value_name = "NODESET", required = true)]
    hosts: Vec<String>,
    /// How long they have to tell their host names, by which other host lists are matched
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    from: FromArg,
}

impl Named {
    async fn ask(self) -> Result<(Store, Vec<Node>), Failure> {
        let args = NodeArgs::of(self.hosts, Some(self.timeout), self.from);
        let client = args
            .open_from(args.from.client()?, None)?
            .adjust(|options| options.patience(Duration::ZERO));
        Ok((client.claims().clone(), survey(&client).await?.nodes))
    }
}

pub async fn drain(args: Args) -> Result<(), Failure> {
    let is_served = args.nodes.from.url().is_some();
    let (store, nodes) = args.nodes.ask().await?;
    if let Some(node) = nodes.iter().find(|node| is_served && node.place.is_none()) {
        return Err(Failure::Failed(format!(
            "the service has no node '{}'",
            node.name
        )));
    }
    store.drain(&nodes, &args.reason).await?;
    let reach = if store.is_personal() {
        ", for your own maps; a shared ROLLCALL_STATE_DIR would bind others too"
    } else {
        ""
    };
    tell(&[format!(
        "drained {}{reach}",
        fold(nodes.iter().map(|node| &*node.name))
    )]);
    Ok(())
}

pub async fn resume(named: Named) -> Result<(), Failure> {
    let (store, nodes) = named.ask().await?;
    let resumed: HashSet<_> = store.resume(&nodes).await?.into_iter().collect();
    let outcome = |node: &Node| match node
        .status
        .as_ref()
        .and_then(|status| status.drain.as_ref())
    {
        Some(_) => "still drained, on the node itself by its drain file or nologin",
        None if resumed.contains(&node.name) => "resumed",
        None => "was not drained",
    };
    let outcomes = fold_by(nodes.iter().map(|node| (&*node.name, outcome(node))));
    tell(
        &outcomes
            .into_iter()
            .map(|(names, outcome)| format!("{names}: {outcome}"))
            .collect::<Vec<_>>(),
    );
    Ok(())
}
