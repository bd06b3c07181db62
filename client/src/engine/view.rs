//! The nodes as they were surveyed, and what claims and drains leave of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_claims::count::{StoredHolding, Viewpoint, count, counted_elsewhere, reported_claims};
use rollcall_schemas::model::{Cluster, Node, NodeClaim, NodeState};

use crate::claims::{Ledger, StoreError};

/// Surveyed nodes, before a store's claims and drains are applied to them.
#[derive(Clone)]
pub(super) struct View {
    pub(super) cluster: Cluster,
    /// The moment to which the ages in the nodes' reports refer, or an earlier one.
    made_at: Instant,
    /// What a service's store holds of each node that has any, by the node's index. A service tells
    /// only the sum, and that must not get lost when the node is counted again.
    in_service: HashMap<usize, StoredHolding>,
}

impl View {
    pub(super) fn new(cluster: Cluster, made_at: Instant) -> Self {
        Self {
            cluster,
            made_at,
            in_service: HashMap::new(),
        }
    }

    /// The view of nodes on which a service has already counted the claims of its own store.
    pub(super) fn of_service(cluster: Cluster, made_at: Instant) -> Self {
        let mut view = Self::new(cluster, made_at);
        for (index, node) in view.cluster.nodes.iter().enumerate() {
            if let Some(holding) = counted_elsewhere(node) {
                view.in_service.insert(index, holding);
            }
        }
        view
    }

    pub(super) fn age(&self) -> Duration {
        self.made_at.elapsed()
    }

    /// The nodes with their drains, and with the claims that bind the caller. `ledger` must have
    /// been read by now. The other two arguments are those of a [`Viewpoint`].
    ///
    /// Without those two, it must change only nodes that the ledger names, or that have no weight by
    /// `weigh_if_unmarked`. A map may not have copied the others.
    pub(super) fn apply(
        mut self,
        ledger: &Ledger,
        allocation: Option<&str>,
        replaced: Option<&str>,
    ) -> Cluster {
        let viewpoint = Viewpoint {
            allocation,
            replaced,
            view_age_s: self.age().as_secs_f64(),
        };
        let ignores_some = allocation.is_some() || replaced.is_some();
        let mut stored_by_node = ledger.apply(&mut self.cluster.nodes).into_iter();

        for (index, node) in self.cluster.nodes.iter_mut().enumerate() {
            let mut stored = stored_by_node.next().unwrap_or_default();
            // Whoever made the view has counted the node's own claims, and on most nodes of a large
            // cluster that count stands.
            let has_claims =
                || !reported_claims(node).is_empty() || self.in_service.contains_key(&index);
            let is_counted = node.claimed.is_some() || !has_claims();
            if is_counted && stored.is_empty() && !ignores_some {
                continue;
            }
            stored.extend(self.in_service.remove(&index));
            node.claimed = count(node, &stored, viewpoint).map(Arc::new);
            if ignores_some {
                remove_ignored_claims(node, viewpoint);
            }
        }
        self.cluster
    }

    /// As [`View::apply`], for no caller in particular. Any node may be drained while the store
    /// cannot be read, so then none counts as up.
    pub(super) fn apply_if_read(self, ledger: Result<Ledger, StoreError>) -> Cluster {
        let error = match ledger {
            Ok(ledger) => return self.apply(&ledger, None, None),
            Err(error) => error,
        };
        let mut cluster = self.apply(&Ledger::default(), None, None);
        for node in &mut cluster.nodes {
            if node.state == NodeState::Up {
                node.state = NodeState::Unknown;
                node.reason = Some(format!("drains cannot be read: {error}"));
            }
        }
        cluster
    }

    /// Takes out of the nodes' claims whose they are, and what their jobs are called.
    pub(super) fn hide_holders(&mut self) {
        for node in &mut self.cluster.nodes {
            node.hide_holders();
        }
    }
}

/// Keeps a refusal from blaming the user of a claim that did not count.
fn remove_ignored_claims(node: &mut Node, viewpoint: Viewpoint<'_>) {
    let binds = |claim: &NodeClaim| {
        let id = claim.id.as_deref().unwrap_or_default();
        viewpoint.is_bound_by(id, claim.allocation.as_deref())
    };
    if !reported_claims(node).iter().all(binds)
        && let Some(report) = &mut node.availability
    {
        Arc::make_mut(report).claims.retain(binds);
    }
}

#[cfg(test)]
mod tests {
    use super::super::hints::ClaimHints;
    use super::*;

    /// A view that is this old, of one node with these claims.
    fn view(claims: &str, age_s: u64) -> View {
        let xml = format!(
            "<cluster><node name='n1' state='up'>
               <capability><cpu cores='8'/></capability>
               <availability claims_age_ms='0'><cpu free_cores='8'/>{claims}</availability>
             </node></cluster>"
        );
        let cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
        View::new(cluster, Instant::now() - Duration::from_secs(age_s))
    }

    /// A store with the claim `a` of 2 cores, which the node took 20 s ago.
    fn ledger() -> Ledger {
        let json = r#"{"version": 1, "granted_unix_s": 0, "lasts_s": 60, "job_has_started": true,
            "confirmation": {"at_unix_s": 0, "on_nodes": ["n1"]},
            "nodes": [{"name": "n1", "cores": 2, "bytes": 0, "gpus": [], "core_ids": [],
                       "used_cores": 0, "used_bytes": 0}]}"#;
        let mut ledger = Ledger {
            claims: vec![serde_json::from_str(json).unwrap()],
            drains: Vec::new(),
            now_s: 20.0,
        };
        ledger.claims[0].id = "a".into();
        ledger
    }

    fn claimed_cores(view: View, replaced: Option<&str>) -> Option<u32> {
        let cluster = view.apply(&ledger(), None, replaced);
        cluster.nodes[0].claimed.as_ref()?.cores
    }

    #[test]
    fn a_view_from_before_a_long_wait_for_the_lock_does_not_end_a_later_job() {
        assert_eq!(claimed_cores(view("", 25), None), Some(2));
        assert_eq!(claimed_cores(view("", 0), None), None);
    }

    #[test]
    fn the_claim_that_is_replaced_counts_neither_in_the_store_nor_on_the_node() {
        let claims = "<claim id='a' cores='2'/><claim id='b' cores='3'/>";
        assert_eq!(claimed_cores(view(claims, 0), None), Some(5));
        assert_eq!(claimed_cores(view(claims, 0), Some("a")), Some(3));
    }

    #[test]
    fn what_an_agent_has_read_takes_the_place_of_a_stale_report() {
        let mut view = view("<claim id='a' cores='2'/>", 0);
        view.cluster = view.clone().apply(&Ledger::default(), None, None);
        let mut hints = ClaimHints::default();
        let fresh = NodeClaim::with(|claim| claim.cores = Some(3));
        hints.on_nodes.insert("n1".into(), vec![fresh]);
        hints.update_reports(&mut view.cluster, Duration::ZERO);
        assert_eq!(claimed_cores(view, None), Some(3));
    }
}
