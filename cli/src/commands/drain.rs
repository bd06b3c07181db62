//! `rollcall drain` and `rollcall resume`.

use std::time::Duration;

use rollcall_client::{Client, Error, Event, Resumption};
use rollcall_schemas::nodeset::{fold, fold_by};
use rollcall_schemas::text::parse_duration;

use crate::failure::Failure;
use crate::nodes::{FromArg, NodeArgs, none_left, store_created};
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
    /// A client of just these nodes.
    fn open(self) -> Result<Client, Failure> {
        let args = NodeArgs::of(self.hosts, Some(self.timeout), self.from);
        let client = args.open_from(args.from.client()?, None)?;
        Ok(client.observe(|event| {
            if let Event::StoreCreated(path) = event {
                tell(&[format!("rollcall: {}", store_created(path))]);
            }
        }))
    }
}

pub async fn drain(args: Args) -> Result<(), Failure> {
    let client = args.nodes.open()?;
    let nodes = client.drain(&args.reason).await.map_err(failed)?;
    if nodes.is_empty() {
        return Err(none_left());
    }

    let names = fold(nodes.iter().map(|node| &*node.name));
    let reach = if client.claims().is_personal() {
        ", for your own maps; a shared ROLLCALL_CLAIMS_DIR would bind others too"
    } else {
        ""
    };
    tell(&[format!("drained {names}{reach}")]);
    Ok(())
}

pub async fn resume(nodes: Named) -> Result<(), Failure> {
    let outcomes = nodes.open()?.resume().await.map_err(failed)?;
    if outcomes.is_empty() {
        return Err(none_left());
    }

    let named = outcomes
        .iter()
        .map(|(node, outcome)| (&*node.name, *outcome));
    let lines: Vec<_> = fold_by(named)
        .into_iter()
        .map(|(names, outcome)| format!("{names}: {}", describe(outcome)))
        .collect();
    tell(&lines);
    Ok(())
}

fn describe(outcome: Resumption) -> &'static str {
    match outcome {
        Resumption::Resumed => "resumed",
        Resumption::StillDrainedOnNode => {
            "still drained, on the node itself by its drain file or nologin"
        }
        Resumption::StillDrainedAsNamesake => {
            "still drained, under another name that has its host name; `rollcall claims` lists it"
        }
        _ => "was not drained",
    }
}

fn failed(error: Error) -> Failure {
    Failure::Failed(error.to_string())
}
