//! One file a command.

pub mod map;
pub mod show;
pub mod status;

use std::io::{self, Write};

use rollcall_client::model::Cluster;
use rollcall_schemas::{Layout, write_json};

fn print_json(cluster: &Cluster, layout: Layout) -> io::Result<()> {
    let mut text = Vec::new();
    write_json(cluster, layout, &mut text)?;
    io::stdout().write_all(&text)
}

fn print_xml(cluster: &Cluster) -> io::Result<()> {
    let mut text = Vec::new();
    cluster.write_xml(Layout::Indented, &mut text);
    io::stdout().write_all(&text)
}
