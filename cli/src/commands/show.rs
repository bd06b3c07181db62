//! `rollcall show`.

use rollcall_client::model::Node;
use rollcall_schemas::Layout;

use crate::details;
use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::terminal::{self, BOLD, clip, state_style};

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
    let cluster = survey(&args.nodes.open(|options| options)?).await?;
    Ok(match args.format {
        Format::Text => {
            let pages: Vec<_> = cluster
                .nodes
                .iter()
                .map(|node| describe(node, terminal::width()))
                .collect();
            terminal::print(&pages.join("\n"))
        }
        Format::Json => super::print_json(&cluster, Layout::Indented),
        Format::Xml => super::print_xml(&cluster),
    }?)
}

fn describe(node: &Node, width: usize) -> String {
    let (name, style) = (clip(&node.name, usize::MAX), state_style(node.state));
    format!(
        "{BOLD}{name}{BOLD:#}: {style}{}{style:#}\n{}",
        node.state,
        details::of(node, width)
    )
}
