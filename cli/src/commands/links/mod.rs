//! `rollcall links`.

mod matrix;
mod text;

use std::io::ErrorKind;

use rollcall_client::Network;
use rollcall_client::links::{LinksPlan, LinksReport, Purpose, Round};
use rollcall_schemas::Layout;
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::{counted, excerpt};

use crate::choices::TableOrJson;
use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::terminal::{self, print_json, tell};

const EXIT_FOUND_SOMETHING: u8 = 1;
/// Where root's results lie, which the daemons read.
const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall";

/// Measure the network between the nodes, and name the bad links
#[derive(clap::Args)]
#[command(
    after_help = "Nodes are measured through ssh, and keep their figures for doctor and \
                        --bound network.\nExit codes: 0 nothing found, 1 something found, 2 bad usage."
)]
pub struct Args {
    /// Test each node with each other one, and show a matrix
    #[arg(long)]
    all_pairs: bool,
    /// The network to test, such as ib0 or 192.0.2.0/24 [default: where a job's ranks would meet]
    #[arg(long, value_name = "INTERFACE|CIDR")]
    network: Option<Network>,
    /// The TCP port to test on, if a firewall closes the others [default: any that is free]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Measure the nodes that are busy or claimed too, which slows their jobs
    #[arg(long)]
    busy: bool,
    /// How to print the results
    #[arg(long, default_value = "table")]
    format: TableOrJson,
    #[command(flatten)]
    nodes: NodeArgs,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = args.nodes.open(|options| options)?;
    let plan = LinksPlan {
        has_all_pairs: args.all_pairs,
        network: args.network,
        port: args.port.unwrap_or(0),
        takes_busy: args.busy,
    };
    let report = match client.measure_links(&plan, tell_of_round).await {
        Ok(report) => report,
        Err(rollcall_client::Error::Usage(message)) => return Err(Failure::Usage(message)),
        Err(error) => return Err(Failure::Failed(error.to_string())),
    };
    tell_of_nodes(&report);
    if report.nodes.is_empty() && report.left_out.is_empty() {
        return Err(Failure::Usage(
            "a link needs two nodes; -w names them".into(),
        ));
    } else if report.nodes.is_empty() {
        return Err(Failure::Failed(
            "fewer than two nodes are left to measure".into(),
        ));
    }

    let printed = match args.format {
        TableOrJson::Table => terminal::print(&text::render(&report, args.all_pairs)),
        TableOrJson::Json => print_json(&report, Layout::Indented),
    };
    // The exit code tells of findings even if the reader, such as `head`, has left early.
    if let Err(error) = printed
        && error.kind() != ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    let is_all_stored = report.nodes.iter().all(|node| node.not_stored.is_none());
    if report.findings.is_empty() && is_all_stored {
        Ok(())
    } else {
        Err(Failure::Told(EXIT_FOUND_SOMETHING))
    }
}

fn tell_of_round(round: &Round) {
    let pairs = counted(round.pairs.len() as u64, "pair");
    let number = round.number;
    tell(&[match round.purpose {
        Purpose::Survey(1) => format!("round {number}: {pairs}"),
        Purpose::Survey(planned) => format!("round {number} of {planned}: {pairs}"),
        Purpose::Alone => format!("round {number}: one pair alone"),
        Purpose::Trial => format!("round {number}: {pairs}, to tell nodes from their partners"),
    }]);
}

/// Says which nodes were left out, and where the others' figures are unless all can see them.
fn tell_of_nodes(report: &LinksReport) {
    let mut messages = Vec::new();
    for node in &report.left_out {
        // In a report, trouble is a finding.
        if !node.is_trouble || report.nodes.is_empty() {
            messages.push((&*node.name, format!("left out: {}", node.reason)));
        }
    }
    for node in &report.nodes {
        if let Some(cause) = &node.not_stored {
            messages.push((&*node.name, format!("its figures are not stored: {cause}")));
        } else if let Some(directory) = node
            .stored_in
            .as_deref()
            .filter(|path| *path != SYSTEM_DIRECTORY)
        {
            messages.push((
                &*node.name,
                format!("stored there, in {}", directory.display()),
            ));
        }
    }
    for (names, message) in fold_by(messages.into_iter()) {
        tell(&[format!("{names}: {}", excerpt(&message, 600))]);
    }
    if let Some(cause) = &report.uncopied {
        tell(&[format!(
            "rollcall: the figures count only when the nodes are asked through ssh://, since no copy \
             can be kept here: {cause}"
        )]);
    }
}
