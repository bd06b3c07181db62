//! Remembers findings from one examination to the next, and so knows since when each holds.

use std::collections::HashMap;

use rollcall_schemas::model::{Cluster, Node};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, KINDS_OF_STATE};
use super::slurm_load;

/// How long a finding is kept for a node that is no longer examined.
const KEPT_FOR_S: u64 = 30 * 86_400;

/// The findings that held at the last examination of each node.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FindingLog(Vec<Entry>);

/// This is stored, so its fields keep their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    node: String,
    port: Option<u32>,
    kind: String,
    since_unix_s: u64,
    last_unix_s: u64,
    /// When Slurm had been asked, at the first sight of the finding.
    slurm_asked_unix_s: Option<f64>,
}

impl FindingLog {
    /// Notes the `findings` of an examination of `cluster`. Returns them with their times, but for
    /// those that a later answer of Slurm has yet to bear out.
    pub fn observe(
        &mut self,
        cluster: &Cluster,
        findings: Vec<Finding>,
        now_unix_s: u64,
    ) -> Vec<Finding> {
        let nodes = cluster.nodes.iter();
        let nodes: HashMap<_, _> = nodes.map(|node| ((&*node.name, node.port), node)).collect();
        let earlier = std::mem::take(&mut self.0);
        let mut entries = HashMap::new();
        for entry in &earlier {
            let node = nodes.get(&(&*entry.node, entry.port)).copied();
            let is_out_of_sight = entry.is_out_of_sight(node, now_unix_s);
            entries.insert(entry.key(), (entry.clone(), is_out_of_sight));
        }

        let mut established = Vec::new();
        for mut finding in findings {
            let node = nodes.get(&(&*finding.node, finding.port)).copied();
            let new = Entry::new(&finding, node, now_unix_s);
            let slurm_asked_unix_s = new.slurm_asked_unix_s;
            let (entry, stays) = entries.entry(new.key()).or_insert((new, true));
            *stays = true;

            // The node itself, or a service that has it in view, may have known for longer.
            let relayed = node.and_then(|node| relayed_since_unix_s(node, finding.kind));
            for since_unix_s in [finding.since_unix_s, relayed].into_iter().flatten() {
                entry.since_unix_s = entry.since_unix_s.min(since_unix_s);
            }
            entry.last_unix_s = now_unix_s;

            let is_borne_out = relayed.is_some() || entry.slurm_asked_unix_s != slurm_asked_unix_s;
            if is_borne_out || !slurm_load::KINDS.contains(&finding.kind) {
                finding.since_unix_s = Some(entry.since_unix_s);
                established.push(finding);
            }
        }

        let staying = entries.into_values().filter(|(_, stays)| *stays);
        self.0 = staying.map(|(entry, _)| entry).collect();
        self.0.sort_by_key(Entry::key);
        established
    }
}

impl Entry {
    fn new(finding: &Finding, node: Option<&Node>, now_unix_s: u64) -> Self {
        Self {
            node: finding.node.clone(),
            port: finding.port,
            kind: finding.kind.into(),
            since_unix_s: now_unix_s,
            last_unix_s: now_unix_s,
            slurm_asked_unix_s: node.and_then(|node| node.slurm.as_ref()?.asked_unix_s),
        }
    }

    fn key(&self) -> (String, Option<u32>, String) {
        (self.node.clone(), self.port, self.kind.clone())
    }

    /// Whether the examination could not have found the fault, which therefore has not ended.
    fn is_out_of_sight(&self, node: Option<&Node>, now_unix_s: u64) -> bool {
        let kind = self.kind.as_str();
        if now_unix_s.saturating_sub(self.last_unix_s) > KEPT_FOR_S {
            return false;
        }
        match node {
            // A job or a process may have come and gone meanwhile.
            _ if slurm_load::KINDS.contains(&kind) => false,
            Some(node) => node.capability.is_none() && !KINDS_OF_STATE.contains(&kind),
            None => true,
        }
    }
}

fn relayed_since_unix_s(node: &Node, kind: &str) -> Option<u64> {
    let relayed = node.findings.iter().find(|finding| finding.kind == kind)?;
    relayed.since_unix_s
}
