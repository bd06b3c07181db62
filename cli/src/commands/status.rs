//! `rollcall status`.

use std::io::{self, Write};

use rollcall_client::Bytes;
use rollcall_client::model::{Cluster, Node};
use rollcall_schemas::Layout;
use rollcall_schemas::text::printable;

use crate::failure::Failure;
use crate::nodes::NodeArgs;
use crate::table::{self, Column};
use crate::terminal;

/// List the nodes: their state, and what is free
#[derive(clap::Args)]
pub struct Args {
    /// How to print them
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Xml,
    Csv,
}

fn usable_cores(node: &Node) -> Option<u32> {
    node.capability.as_ref()?.usable_cores()
}

fn load1(node: &Node) -> Option<f64> {
    node.availability.as_ref()?.cpu.as_ref()?.load1
}

const TABLE: &[Column] = &[
    Column { title: "CORES", cell: |node| Some(usable_cores(node)?.to_string()) },
    Column { title: "FREE", cell: |node| Some(format!("{:.1}", node.availability.as_ref()?.free_cores()?)) },
    Column { title: "LOAD", cell: |node| Some(format!("{:.2}", load1(node)?)) },
    Column {
        title: "MEMORY",
        cell: |node| Some(Bytes(node.capability.as_ref()?.usable_bytes()?).to_string()),
    },
    Column {
        title: "FREE",
        cell: |node| Some(Bytes(node.availability.as_ref()?.available_bytes()?).to_string()),
    },
];

const CSV: &[Column] = &[
    Column { title: "name", cell: |node| Some(inert(&node.name)) },
    Column { title: "state", cell: |node| Some(node.state.to_string()) },
    Column { title: "reason", cell: |node| node.reason.as_deref().map(inert) },
    Column { title: "usable_cores", cell: |node| Some(usable_cores(node)?.to_string()) },
    Column { title: "free_cores", cell: |node| Some(node.availability.as_ref()?.free_cores()?.to_string()) },
    Column { title: "load1", cell: |node| Some(load1(node)?.to_string()) },
    Column {
        title: "usable_bytes",
        cell: |node| Some(node.capability.as_ref()?.usable_bytes()?.to_string()),
    },
    Column {
        title: "available_bytes",
        cell: |node| Some(node.availability.as_ref()?.available_bytes()?.to_string()),
    },
    Column {
        title: "model",
        cell: |node| node.capability.as_ref()?.cpu.as_ref()?.model.as_deref().map(inert),
    },
];

/// Text that neither a terminal nor a spreadsheet acts on.
fn inert(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into_owned() }
}

fn print_csv(cluster: &Cluster) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(CSV.iter().map(|column| column.title))?;
    for node in &cluster.nodes {
        csv.write_record(CSV.iter().map(|column| (column.cell)(node).unwrap_or_default()))?;
    }
    io::stdout().write_all(&csv.into_inner().map_err(|error| error.into_error())?)
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let cluster = args.nodes.open()?.survey().await?;
    Ok(match args.format {
        Format::Table => {
            terminal::print(&table::render(&cluster, TABLE, terminal::width()).map_err(io::Error::other)?)
        }
        Format::Json => super::print_json(&cluster, Layout::Indented),
        Format::Xml => super::print_xml(&cluster),
        Format::Csv => print_csv(&cluster),
    }?)
}
