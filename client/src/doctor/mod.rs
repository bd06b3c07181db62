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
mod comparison;
mod finding;
mod hardware;
mod health;
mod log;
mod losses;
mod network;
mod peers;
mod scontrol;
mod slurm_config;
mod slurm_load;
mod speed;
mod statistics;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rollcall_schemas::model::{Cluster, Node};

pub(crate) use self::comparison::ComparisonCache;
pub use self::finding::Finding;
pub(crate) use self::finding::{KINDS_OF_DOUBT, KINDS_OF_STATE};
pub(crate) use self::network::findings_in as link_findings;
pub use self::scontrol::scontrol_commands;
#[doc(hidden)]
pub use self::{log::FindingLog, scontrol::scontrol_changes};

/// Examines clusters. It asks no node and changes nothing.
#[derive(Debug, Clone)]
pub struct Doctor {
    floors: BTreeMap<String, f64>,
    load_rules: slurm_load::Rules,
}

impl Default for Doctor {
    fn default() -> Self {
        Self {
            floors: BTreeMap::new(),
            load_rules: slurm_load::Rules {
                idle_after: Duration::from_secs(1800),
                names_people: true,
            },
        }
    }
}

impl Doctor {
    /// Sets the worst value that a benchmark may give on any node, whatever its peers give. For a
    /// benchmark that measures a time, the worst value is the largest.
    pub fn floor(mut self, benchmark: &str, worst: f64) -> Self {
        self.floors.insert(benchmark.into(), worst);
        self
    }

    /// Sets how long a Slurm job must have run before it can count as idle. The default is 30
    /// minutes.
    pub fn idle_after(mut self, time: Duration) -> Self {
        self.load_rules.idle_after = time;
        self
    }

    /// Keeps users and their processes out of the findings.
    pub(crate) fn anonymous(mut self) -> Self {
        self.load_rules.names_people = false;
        self
    }

    /// Whether the node's processes would add to what is found of its load.
    pub(crate) fn needs_processes(&self, node: &Node) -> bool {
        slurm_load::needs_processes(node, self.load_rules)
    }

    /// Returns the findings, in the order of the nodes. Clocks are judged only in a cluster that
    /// was surveyed with [`Options::clocks`](crate::Options::clocks). `stray_load` and
    /// `idle_allocation` rest on one reading here, so wait for a second before you act on them.
    pub fn examine(&self, cluster: &Cluster) -> Vec<Finding> {
        self.examine_again(cluster, &mut ComparisonCache::default())
    }

    /// As [`Doctor::examine`], and quicker if `last_comparison` still holds.
    pub(crate) fn examine_again(
        &self,
        cluster: &Cluster,
        last_comparison: &mut ComparisonCache,
    ) -> Vec<Finding> {
        let mut findings = clocks::findings(cluster);
        for node in &cluster.nodes {
            findings.extend(health::findings(node));
            findings.extend(losses::findings(node));
            findings.extend(network::findings(node));
            findings.extend(slurm_config::findings(node));
            findings.extend(slurm_load::findings(node, self.load_rules));
            findings.extend(speed::unmeasured(node, &self.floors));
        }
        findings.extend_from_slice(last_comparison.findings(cluster, &self.floors));

        let mut positions = HashMap::new();
        for (position, node) in cluster.nodes.iter().enumerate() {
            positions.entry(&node.name).or_insert(position);
        }
        findings.sort_by_cached_key(|finding| positions.get(&finding.node).copied());
        findings
    }
}
