//! Finds what is wrong in a cluster, mostly by comparing like nodes.
//!
//! ```
//! use rollcall_client::doctor::Doctor;
//! use rollcall_client::model::Cluster;
//!
//! let xml = br#"<cluster><node name="n1" state="down" reason="silent"/></cluster>"#;
//! let findings = Doctor::default().examine(&Cluster::from_xml(xml)?);
//! assert_eq!(findings[0].node, "n1");
//! assert_eq!(findings[0].kind, "down");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clocks;
mod finding;
mod hardware;
mod health;
mod peers;
mod scontrol;
mod speed;
mod statistics;

use std::collections::{BTreeMap, HashMap};

use rollcall_schemas::model::Cluster;

pub use self::finding::Finding;
pub use self::scontrol::scontrol_commands;

/// Examines clusters. It asks no node and changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Doctor {
    floors: BTreeMap<String, f64>,
}

impl Doctor {
    /// Sets the worst value that a benchmark may give on any node, whatever its peers give. For a
    /// benchmark that measures a time, the worst value is the largest.
    pub fn floor(mut self, benchmark: &str, worst: f64) -> Self {
        self.floors.insert(benchmark.into(), worst);
        self
    }

    /// Returns the findings, in the order of the nodes. Clocks are judged only in a cluster that
    /// was surveyed with [`Options::clocks`](crate::Options::clocks).
    pub fn examine(&self, cluster: &Cluster) -> Vec<Finding> {
        let mut findings = clocks::findings(cluster);
        for node in &cluster.nodes {
            findings.extend(health::findings(node));
        }
        findings.extend(speed::gpus::findings(cluster));
        for classes in peers::classes_by_processor(cluster) {
            for class in &classes {
                findings.extend(hardware::findings(class));
            }
            findings.extend(speed::findings(&classes, &self.floors));
        }

        let mut positions = HashMap::new();
        for (position, node) in cluster.nodes.iter().enumerate() {
            positions.entry(&node.name).or_insert(position);
        }
        findings.sort_by_cached_key(|finding| positions.get(&finding.node).copied());
        findings
    }
}
