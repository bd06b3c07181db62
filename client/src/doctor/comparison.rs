//! The findings that come from comparing the nodes' capabilities.
//!
//! They are most of an examination's work, and capabilities seldom change. So they are kept from one
//! examination to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rollcall_schemas::model::{Capability, Cluster, Node};

use super::finding::Finding;
use super::{hardware, peers, speed};

/// The latest comparison, and what it was made from.
#[derive(Default)]
pub(crate) struct ComparisonCache {
    compared: Vec<ComparedNode>,
    floors: BTreeMap<String, f64>,
    findings: Vec<Finding>,
}

/// All of a node that a comparison depends on.
struct ComparedNode {
    name: String,
    port: Option<u32>,
    /// While this exists, no other or changed capability can have its address.
    capability: Option<Weak<Capability>>,
}

impl ComparisonCache {
    /// Compares the nodes, unless they and the floors are the same as last time.
    pub(super) fn findings(
        &mut self,
        cluster: &Cluster,
        floors: &BTreeMap<String, f64>,
    ) -> &[Finding] {
        if !self.covers(cluster) || self.floors != *floors {
            self.floors.clone_from(floors);
            self.compared = cluster.nodes.iter().map(ComparedNode::of).collect();
            self.findings = compare(cluster, floors);
        }
        &self.findings
    }

    fn covers(&self, cluster: &Cluster) -> bool {
        let mut pairs = self.compared.iter().zip(&cluster.nodes);
        self.compared.len() == cluster.nodes.len() && pairs.all(|(old, node)| old.matches(node))
    }
}

impl ComparedNode {
    fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            port: node.port,
            capability: node.capability.as_ref().map(Arc::downgrade),
        }
    }

    fn matches(&self, node: &Node) -> bool {
        let address = self.capability.as_ref().map(Weak::as_ptr);
        address == node.capability.as_ref().map(Arc::as_ptr)
            && self.name == node.name
            && self.port == node.port
    }
}

fn compare(cluster: &Cluster, floors: &BTreeMap<String, f64>) -> Vec<Finding> {
    let mut findings = speed::gpus::findings(cluster);
    for classes in peers::classes_by_processor(cluster) {
        for class in &classes {
            findings.extend(hardware::findings(class));
        }
        findings.extend(speed::findings(&classes, floors));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn three_like_nodes() -> Cluster {
        let node = |name| {
            format!(
                r#"<node name="{name}" state="up"><capability><cpu model="x" cores="8"/></capability></node>"#
            )
        };
        let xml = format!("<cluster>{}</cluster>", ["a", "b", "c"].map(node).concat());
        Cluster::from_xml(xml.as_bytes()).unwrap()
    }

    fn named(comparison: &mut ComparisonCache, cluster: &Cluster) -> Vec<(String, Option<u32>)> {
        let findings = comparison.findings(cluster, &BTreeMap::new());
        let names = findings.iter().map(|it| (it.node.clone(), it.port));
        names.collect()
    }

    #[test]
    fn a_comparison_serves_copies_of_the_nodes_and_follows_each_change() {
        let mut cluster = three_like_nodes();
        let mut comparison = ComparisonCache::default();
        assert_eq!(named(&mut comparison, &cluster), []);
        assert!(comparison.covers(&cluster.clone()));

        let capability = Arc::make_mut(cluster.nodes[2].capability.as_mut().unwrap());
        capability.cpu.as_mut().unwrap().cores = Some(7);
        assert_eq!(named(&mut comparison, &cluster), [("c".into(), None)]);

        cluster.nodes[2].name = "d".into();
        assert_eq!(named(&mut comparison, &cluster), [("d".into(), None)]);
        cluster.nodes[2].port = Some(1);
        assert_eq!(named(&mut comparison, &cluster), [("d".into(), Some(1))]);
        cluster.nodes.pop();
        assert_eq!(named(&mut comparison, &cluster), []);
    }

    #[test]
    fn a_comparison_follows_the_floors() {
        let xml = r#"<cluster><node name="a" state="up"><capability><cpu model="x" cores="8"/>
            <benchmark name="flops.core" value="10" recent="10 10 10" age_s="1"/>
            </capability></node></cluster>"#;
        let cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
        let mut comparison = ComparisonCache::default();
        let mut count_with_floor = |floor| {
            let floors = BTreeMap::from([("flops.core".to_owned(), floor)]);
            comparison.findings(&cluster, &floors).len()
        };
        assert_eq!(count_with_floor(5.0), 0);
        assert_eq!(count_with_floor(20.0), 1);
    }
}
