//! Reads the nodes back from the JSON, XML and CSV of `rollcall status` and `rollcall map`.

use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::model::{Cluster, PlacementReport};
use serde::Deserialize;

use crate::hosts::error::HostError;
use crate::hosts::host::{Host, is_ipv6};
use crate::hosts::list::HostList;

/// A spreadsheet may save CSV with any of these.
const CSV_DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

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
    reached_at: Option<String>,
    ssh: Option<String>,
    port: Option<u32>,
    tls: Option<bool>,
}

pub(super) fn is_report(text: &str) -> bool {
    let text = text.trim_start();
    let is_our_xml = text.starts_with('<') && (is_cluster(text) || text.contains("<placement"));
    is_our_xml || text.starts_with('{') || CsvLayout::of(text).is_some()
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
        let cause = "its first line has no columns name and state";
        let layout = CsvLayout::of(text).ok_or_else(|| HostError::entry("CSV", cause))?;
        layout
            .read(text)
            .map_err(|error| HostError::entry("CSV", error))?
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
            reached_at: node.reached_at,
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

struct CsvLayout {
    delimiter: u8,
    name_column: usize,
}

impl CsvLayout {
    /// The layout of `text`, if its first line has the columns that each of our CSVs has.
    fn of(text: &str) -> Option<Self> {
        let header = text.lines().next()?.to_lowercase();
        CSV_DELIMITERS.into_iter().find_map(|delimiter| {
            let titles = header.split(char::from(delimiter));
            let titles: Vec<&str> = titles.map(|title| title.trim().trim_matches('"')).collect();
            let name_column = titles.iter().position(|title| *title == "name")?;
            titles.contains(&"state").then_some(Self {
                delimiter,
                name_column,
            })
        })
    }

    /// A row without a name is one that a spreadsheet has left empty.
    fn read(&self, text: &str) -> csv::Result<Vec<ReportedNode>> {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.delimiter)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let mut nodes = Vec::new();
        for row in reader.records() {
            if let Some(name) = row?.get(self.name_column).filter(|name| !name.is_empty()) {
                nodes.push(ReportedNode {
                    name: name.into(),
                    ..ReportedNode::default()
                });
            }
        }
        Ok(nodes)
    }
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
        if let Some(address) = &self.reached_at {
            host.set_address(address)?;
        }
        if let Some(slots) = self.slots {
            host.limit_slots(slots);
        }
        Ok(host)
    }
}
