//! Finds what is wrong in a cluster, mostly by comparing like nodes.
//!
//! ```
//! use rollcall_client::doctor::Doctor;
//! use rollcall_client::model::Cluster;
//!
//! let cluster = Cluster::from_xml(br#"<cluster><node name="n1" state="down" reason="silent"/></cluster>"#)?;
//! let findings = Doctor::default().examine(&cluster);
//! assert_eq!((&*findings[0].node, findings[0].kind), ("n1", "down"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod hardware;
mod health;
mod peers;
mod speed;

use std::collections::{BTreeMap, HashMap};

use rollcall_schemas::model::{Cluster, Node};
use serde::Serialize;

/// Something that is wrong with a node.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The node's name.
    pub node: String,
    /// The kind of fault, for programs, such as `slow`. Later releases add more.
    pub kind: &'static str,
    /// The fault and its evidence, for a person. It may quote the node.
    pub message: String,
    /// What to do about it.
    pub next_step: &'static str,
    /// Whether jobs should keep off the node until someone has looked.
    pub suspect: bool,
}

/// What all findings of one kind share.
#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    next_step: &'static str,
    suspect: bool,
}

impl Kind {
    /// A fault that spoils jobs.
    const fn grave(name: &'static str, next_step: &'static str) -> Self {
        Self {
            name,
            next_step,
            suspect: true,
        }
    }

    const fn mild(name: &'static str, next_step: &'static str) -> Self {
        Self {
            name,
            next_step,
            suspect: false,
        }
    }

    fn at(self, node: &Node, message: impl Into<String>) -> Finding {
        Finding {
            node: node.name.clone(),
            kind: self.name,
            message: message.into(),
            next_step: self.next_step,
            suspect: self.suspect,
        }
    }
}

/// Examines clusters. It asks nobody and changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Doctor {
    floors: BTreeMap<String, f64>,
}

impl Doctor {
    /// The worst that a benchmark may give on any node, whatever its peers do. For a time, that is the most.
    pub fn floor(mut self, benchmark: &str, worst: f64) -> Self {
        self.floors.insert(benchmark.into(), worst);
        self
    }

    /// The findings, in the order of the nodes. Those on clocks need [`Options::clocks`](crate::Options::clocks).
    pub fn examine(&self, cluster: &Cluster) -> Vec<Finding> {
        let mut findings = health::findings(cluster);
        for of_one_model in peers::classes(cluster) {
            findings.extend(of_one_model.iter().flat_map(hardware::findings));
            findings.extend(speed::findings(&of_one_model, &self.floors));
        }
        let places: HashMap<_, _> = cluster
            .nodes
            .iter()
            .enumerate()
            .rev()
            .map(|(place, node)| (&node.name, place))
            .collect();
        findings.sort_by_cached_key(|finding| places.get(&finding.node).copied());
        findings
    }
}

/// Of sorted values, the one that this share of them lies below.
fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (
        sorted[place.floor() as usize],
        sorted[place.ceil() as usize],
    );
    Some(below + (above - below) * place.fract())
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(&sorted(values), 0.5)
}
