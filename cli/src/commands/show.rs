//! `rollcall show`. It walks the JSON form, so a new field appears here without more code.

use std::io;

use rollcall_client::Bytes;
use rollcall_client::model::Node;
use rollcall_schemas::Layout;
use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::nodes::{NodeArgs, survey};
use crate::terminal::{self, BOLD, clip, state_style, wrap};

const LABEL_WIDTH: usize = 16;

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
            let pages: io::Result<Vec<_>> =
                cluster.nodes.iter().map(|node| describe(node, terminal::width())).collect();
            terminal::print(&pages?.join("\n"))
        }
        Format::Json => super::print_json(&cluster, Layout::Indented),
        Format::Xml => super::print_xml(&cluster),
    }?)
}

fn describe(node: &Node, width: usize) -> io::Result<String> {
    let style = state_style(node.state);
    let mut page =
        format!("{BOLD}{}{BOLD:#}: {style}{}{style:#}\n", clip(&node.name, usize::MAX), node.state);
    page.extend(
        wrap(node.reason.as_deref().unwrap_or_default(), width - 2).iter().map(|line| format!("  {line}\n")),
    );
    if let Value::Object(mut fields) = serde_json::to_value(node)? {
        fields.retain(|key, value| {
            !value.is_null() && !["name", "state", "reason", "age_ms", "place"].contains(&key.as_str())
        });
        for (key, value) in &fields {
            entry(&mut page, 1, key, value, width);
        }
    }
    Ok(page)
}

fn holds_elements(value: &Value) -> bool {
    value.is_object() || value.as_array().is_some_and(|items| items.iter().all(Value::is_object))
}

/// Writes an element's attributes on its own line, and its children below.
fn entry(page: &mut String, depth: usize, key: &str, value: &Value, width: usize) {
    let no_children = Map::new();
    let (text, children) = match value {
        Value::Array(items) if holds_elements(value) => {
            return items.iter().for_each(|item| entry(page, depth, key, item, width));
        }
        Value::Object(fields) => {
            let attributes = fields.iter().filter(|(_, value)| !holds_elements(value));
            (attributes.map(|(key, value)| attribute(key, value)).collect::<Vec<_>>().join(", "), fields)
        }
        other => (plain(other), &no_children),
    };
    let mut label = format!("{:1$}{key} ", "", 2 * depth);
    let mut lines = wrap(&text, width - LABEL_WIDTH.max(label.len()));
    lines.resize(lines.len().max(1), String::new());
    for line in lines {
        page.push_str(format!("{:LABEL_WIDTH$}{line}", std::mem::take(&mut label)).trim_end());
        page.push('\n');
    }
    for (key, child) in children.iter().filter(|(_, value)| holds_elements(value)) {
        entry(page, depth + 1, key, child, width);
    }
}

/// A name's last part is its unit.
fn attribute(key: &str, value: &Value) -> String {
    match (key.strip_suffix("_bytes"), key.strip_suffix("_bytes_per_s"), value.as_u64()) {
        (Some(name), _, Some(bytes)) => format!("{name}={}", Bytes(bytes)).replace(' ', ""),
        (_, Some(name), Some(bytes)) => format!("{name}={}/s", Bytes(bytes)).replace(' ', ""),
        _ => format!("{key}={}", plain(value)),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(words) => words.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}
