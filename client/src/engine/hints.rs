//! What a job knows of claims beyond what a survey shows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Cluster, NodeClaim};

/// What a job knows of claims beyond what a survey shows.
#[derive(Debug, Clone, Default)]
pub struct ClaimHints {
    /// The id of the caller's own claim, which it gives up for the new one. It does not count.
    pub replaces: Option<String>,
    /// The claims that agents have just read on their nodes, by the nodes' names. They take the
    /// place of those in a report, which may be stale or from a daemon that knows of no claims.
    pub on_nodes: HashMap<String, Vec<NodeClaim>>,
}

impl ClaimHints {
    pub(super) fn is_empty(&self) -> bool {
        self.replaces.is_none() && self.on_nodes.is_empty()
    }

    /// Puts the claims that the agents read `age` ago into the nodes' reports. A node's `claimed`
    /// goes, and must be counted again.
    pub(super) fn update_reports(&self, cluster: &mut Cluster, age: Duration) {
        if self.on_nodes.is_empty() {
            return;
        }
        for node in &mut cluster.nodes {
            if let Some(claims) = self.on_nodes.get(&node.name)
                && let Some(report) = &mut node.availability
            {
                let report = Arc::make_mut(report);
                report.claims.clone_from(claims);
                report.claims_age_ms = Some(age.as_millis() as u64);
                node.claimed = None;
            }
        }
    }
}
