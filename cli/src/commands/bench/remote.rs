//! Measures nodes through ssh, side by side.

use futures_util::{StreamExt, stream};
use rollcall_client::benchmark::{NodeError, NodeReport, Plan, measure_node};
use rollcall_client::model::Benchmark;
use rollcall_client::{Host, HostList, Ssh};
use rollcall_schemas::Layout;
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::{counted, excerpt};
use serde_json::{Value, json};

use super::output::{EXIT_FAILED, Format, STORED_IN, combined_exit_code, row};
use crate::failure::Failure;
use crate::terminal::{self, print_json, tell};

const NODES_AT_ONCE: usize = 64;

struct MeasuredNode<'a> {
    name: &'a str,
    report: NodeReport,
}

/// How the measuring of all nodes has ended.
pub struct Measured {
    pub exit_code: u8,
    pub hosts_with_results: HostList,
}

pub async fn measure(
    hosts: &HostList,
    ssh: &Ssh,
    plan: &Plan,
    format: Format,
) -> Result<Measured, Failure> {
    let count = counted(hosts.iter().len() as u64, "node");
    tell(&[format!("measuring {count}")]);
    let name_lengths = hosts.iter().map(|host| host.name().len());
    let name_width = name_lengths.max().unwrap_or(0);

    let mut measuring = stream::iter(hosts.iter())
        .map(|host| measure_one(host, ssh, plan))
        .buffered(NODES_AT_ONCE);
    let mut nodes = Vec::new();
    while let Some(node) = measuring.next().await {
        let node = node?;
        if format == Format::Table {
            terminal::print(&node.rows(name_width))?;
        }
        nodes.push(node);
    }

    tell_messages(&nodes);
    if format == Format::Json {
        let nodes: Vec<_> = nodes.iter().map(MeasuredNode::to_json).collect();
        print_json(&json!({"nodes": nodes}), Layout::Indented)?;
    }
    let exit_codes = nodes.iter().map(|node| node.report.exit_code);
    let with_results = hosts
        .iter()
        .zip(&nodes)
        .filter(|(_, node)| !node.report.results.is_empty());
    Ok(Measured {
        exit_code: combined_exit_code(exit_codes),
        hosts_with_results: with_results.map(|(host, _)| host.clone()).collect(),
    })
}

/// A node that gives no report counts as failed. Only a fault of the plan ends the command.
async fn measure_one<'a>(
    host: &'a Host,
    ssh: &Ssh,
    plan: &Plan,
) -> Result<MeasuredNode<'a>, Failure> {
    let report = match measure_node(host, ssh, plan).await {
        Ok(report) => report,
        Err(error @ NodeError::Unsendable(_)) => return Err(Failure::Usage(error.to_string())),
        Err(error) => {
            let mut report = NodeReport::default();
            report.exit_code = EXIT_FAILED;
            report.messages.push(error.to_string());
            report
        }
    };
    Ok(MeasuredNode {
        name: host.name(),
        report,
    })
}

/// Prints each message once, with the nodes that sent it.
fn tell_messages(nodes: &[MeasuredNode<'_>]) {
    let mut messages = Vec::new();
    for node in nodes {
        for message in &node.report.messages {
            // Each node has a file of its own, whose name would keep the nodes from sharing a line.
            let message = if let Some(path) = message.strip_prefix(STORED_IN) {
                let (directory, _file) = path.rsplit_once('/').unwrap_or_default();
                format!("stored there, in {}", excerpt(directory, 600))
            } else {
                excerpt(message, 600)
            };
            messages.push((node.name, message));
        }
    }
    for (names, message) in fold_by(messages.into_iter()) {
        tell(&[format!("{names}: {message}")]);
    }
}

impl MeasuredNode<'_> {
    fn rows(&self, name_width: usize) -> String {
        let mut rows = String::new();
        for result in &self.report.results {
            rows += &format!("{:name_width$}  {}", self.name, row(result));
        }
        rows
    }

    fn to_json(&self) -> Value {
        let benchmarks: Vec<_> = self.report.results.iter().map(result_to_json).collect();
        json!({
            "name": self.name,
            "code": self.report.exit_code,
            "benchmarks": benchmarks,
            "messages": self.report.messages,
        })
    }
}

/// Unlike the model's own JSON, this has every key, with `null` for what is unknown.
fn result_to_json(result: &Benchmark) -> Value {
    json!({
        "name": result.name,
        "value": result.value,
        "unit": result.unit,
        "spread": result.spread,
    })
}
