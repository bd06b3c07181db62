//! `rollcall show`.

use rollcall_client::model::Node;
use rollcall_schemas::Layout;
use rollcall_support::text::printable;

use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::terminal::{self, BOLD, state_style};
use crate::views::details;

/// Show all that is known of some nodes
#[derive(clap::Args)]
pub struct Args {
    /// Hosts to show, as with --hosts
    #[arg(value_name = "NODESET")]
    named: Vec<String>,
    /// How to print them
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Xml,
}

pub async fn run(mut args: Args) -> Result<(), Failure> {
    args.nodes.hosts.append(&mut args.named);
    let client = args.nodes.open(|options| options)?;
    let cluster = survey(&client).await?;
    match args.format {
        Format::Text => {
            let width = terminal::width();
            let pages: Vec<_> = cluster.nodes.iter().map(|node| page(node, width)).collect();
            terminal::print(&pages.join("\n"))?;
        }
        Format::Json => terminal::print_json(&cluster, Layout::Indented)?,
        Format::Xml => terminal::print_xml(&cluster)?,
    }
    Ok(())
}

/// A heading with the node's name and state, and its details below.
fn page(node: &Node, width: usize) -> String {
    let name = printable(&node.name);
    let state = node.state;
    let style = state_style(state);
    let details = details::render(node, width);
    format!("{BOLD}{name}{BOLD:#}: {style}{state}{style:#}\n{details}")
}
