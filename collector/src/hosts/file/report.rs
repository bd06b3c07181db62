//! Reads the nodes back from the JSON, XML and CSV of `rollcall status` and `rollcall map`.

use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::model::{Cluster, PlacementReport};
use serde::Deserialize;

use crate::hosts::error::HostError;
use crate::hosts::host::{Host, is_ipv6};
use crate::hosts::list::HostList;

/// The columns that each CSV has side by side.
const CSV_COLUMNS: &str = "name,state,reason";

#[derive(Deserialize)]
struct JsonReport {
    nodes: Vec<ReportedNode>,
}

/// What a report tells of a node's entry in a host list.
#[derive(Default, Deserialize)]
struct ReportedNode {
    name: String,
    #[serde(alias = "slot_limit")]
    slots: Option<u32>,
    ssh: Option<String>,
    port: Option<u32>,
    tls: Option<bool>,
}

pub(super) fn is_report(text: &str) -> bool {
    let text = text.trim_start();
    let first_line = text.lines().next().unwrap_or_default();
    let is_our_xml = text.starts_with('<') && (is_cluster(text) || text.contains("<placement"));
    is_our_xml || text.starts_with('{') || first_line.replace('"', "").contains(CSV_COLUMNS)
}

fn is_cluster(xml: &str) -> bool {
    xml.contains("<cluster>") || xml.contains("<cluster/>")
}

pub(super) fn read(text: &str) -> Result<HostList, HostError> {
    let text = text.trim_start();
    let nodes = if text.starts_with('{') {
        read_json(text).map_err(|error| HostError::entry("JSON", error))?
    } else if text.starts_with('<') {
        read_xml(text).map_err(|error| HostError::entry("XML", error))?
    } else {
        read_csv(text).map_err(|error| HostError::entry("CSV", error))?
    };
    nodes.iter().map(ReportedNode::host).collect()
}

/// `status --every` writes one document after another.
fn read_json(text: &str) -> serde_json::Result<Vec<ReportedNode>> {
    let mut nodes = Vec::new();
    for report in serde_json::Deserializer::from_str(text).into_iter::<JsonReport>() {
        nodes.extend(report?.nodes);
    }
    Ok(nodes)
}

fn read_xml(text: &str) -> Result<Vec<ReportedNode>, rollcall_schemas::XmlError> {
    if is_cluster(text) {
        let nodes = Cluster::from_xml(text.as_bytes())?.nodes.into_iter();
        let nodes = nodes.map(|node| ReportedNode {
            name: node.name,
            slots: node.slot_limit,
            ssh: node.ssh,
            port: node.port,
            tls: node.tls,
        });
        return Ok(nodes.collect());
    }
    let nodes = PlacementReport::from_xml(text.as_bytes())?
        .nodes
        .into_iter();
    let nodes = nodes.map(|node| ReportedNode {
        name: node.name,
        slots: node.slots,
        ..ReportedNode::default()
    });
    Ok(nodes.collect())
}

fn read_csv(text: &str) -> csv::Result<Vec<ReportedNode>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
    }

    let mut nodes = Vec::new();
    for row in csv::Reader::from_reader(text.as_bytes()).deserialize::<Row>() {
        nodes.push(ReportedNode {
            name: row?.name,
            ..ReportedNode::default()
        });
    }
    Ok(nodes)
}

impl ReportedNode {
    fn host(&self) -> Result<Host, HostError> {
        let name = &self.name;
        let port = self.port.unwrap_or(DEFAULT_PORT.into());
        let scheme = if self.tls == Some(true) { "tls" } else { "tcp" };

        let mut host: Host = if let Some(entry) = &self.ssh {
            let login: Host = entry.parse()?;
            let port = login.has_port().then(|| login.port().to_string());
            let mut host = Host::through_ssh(name, login.user(), port.as_deref())?;
            host.set_address(login.name())?;
            host
        } else if self.port.is_none() {
            name.parse()?
        } else if is_ipv6(name) {
            format!("{scheme}://[{name}]:{port}").parse()?
        } else {
            format!("{scheme}://{name}:{port}").parse()?
        };
        if let Some(slots) = self.slots {
            host.limit_slots(slots);
        }
        Ok(host)
    }
}
