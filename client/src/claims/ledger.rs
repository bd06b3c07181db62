//! What a store holds, and which nodes of a view that concerns.

use std::collections::HashMap;

use rollcall_claims::count::StoredHolding;
use rollcall_schemas::model::{Node, NodeState};
use rollcall_schemas::shared::NameSieve;
use rollcall_support::text::excerpt;

use super::matching::{Likeness, NodeIndex, RecordedNode};
use super::records::{Claim, Drain};

const MAX_SHOWN_REASON_CHARS: usize = 300;
const MAX_SHOWN_NAME_CHARS: usize = 100;

/// The live claims and the drains at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    /// The claims, oldest first.
    pub(crate) claims: Vec<Claim>,
    /// The drains, in no order.
    pub(crate) drains: Vec<Drain>,
    /// The store's clock when it was read.
    pub(crate) now_s: f64,
}

impl Ledger {
    /// Marks the `nodes` that are drained, and returns what the claims hold of each, in order. The
    /// list is empty if the ledger is.
    pub(crate) fn apply(&self, nodes: &mut [Node]) -> Vec<Vec<StoredHolding>> {
        if self.claims.is_empty() && self.drains.is_empty() {
            return Vec::new();
        }
        let node_index = NodeIndex::new(nodes);
        let mut holdings = vec![Vec::new(); nodes.len()];
        for claim in &self.claims {
            for (part, recorded) in claim.nodes.iter().zip(self.recorded_nodes(claim)) {
                for index in node_index.find(recorded) {
                    holdings[index].push(claim.holding(part, self.now_s));
                }
            }
        }
        for (index, reason) in self.drain_reasons(&node_index) {
            nodes[index].state = NodeState::Drained;
            nodes[index].reason = Some(reason);
        }
        holdings
    }

    /// The names of all nodes that [`Ledger::apply`] may concern, but for those with aliases.
    pub(crate) fn node_names(&self) -> NameSieve {
        let claimed = self
            .claims
            .iter()
            .flat_map(|claim| self.recorded_nodes(claim));
        let drained = self.drains.iter().flat_map(|drain| &drain.nodes);
        let drained = drained.map(|node| RecordedNode::of_drain(node, None));
        claimed
            .chain(drained)
            .flat_map(RecordedNode::names)
            .collect()
    }

    /// Why each drained node is drained, by its index.
    fn drain_reasons(&self, node_index: &NodeIndex<'_>) -> HashMap<usize, String> {
        let mut reasons = HashMap::new();
        for drain in &self.drains {
            let reason = excerpt(&drain.reason, MAX_SHOWN_REASON_CHARS);
            let age_s = drain_age_s(drain, self.now_s);
            for node in &drain.nodes {
                for (index, likeness) in node_index.compare(RecordedNode::of_drain(node, age_s)) {
                    match likeness {
                        Likeness::Same => {
                            reasons.insert(index, reason.clone());
                        }
                        // The machine may be broken, so a drain holds in case of doubt.
                        Likeness::Doubtful => {
                            let name = excerpt(&node.name, MAX_SHOWN_NAME_CHARS);
                            let reason = format!("{reason} (as {name}, which has its host name)");
                            reasons.entry(index).or_insert(reason);
                        }
                        Likeness::Other => {}
                    }
                }
            }
        }
        reasons
    }

    /// Whether another claim has got one of the nodes of `claim` since that expired. It must then
    /// not come back.
    pub(crate) fn has_overtaken(&self, claim: &Claim, renewed_s: f64) -> bool {
        let mut own_by_name = HashMap::<_, Vec<_>>::new();
        for own in self.recorded_nodes(claim) {
            for name in own.names() {
                own_by_name.entry(name).or_default().push(own);
            }
        }
        let is_own = |node: RecordedNode<'_>| {
            let namesakes = node.names().filter_map(|name| own_by_name.get(&name));
            namesakes.flatten().any(|own| !own.is_twin_of(&node))
        };

        let expired_s = claim.expires_at_s(renewed_s);
        let claims = self.claims.iter();
        let mut later = claims.filter(|other| other.granted_unix_s >= expired_s);
        later.any(|other| self.recorded_nodes(other).any(is_own))
    }

    /// Each drain that has any of `nodes`: as it is without them, and their names.
    pub(crate) fn without(self, nodes: &[Node]) -> Vec<(Drain, Vec<String>)> {
        let node_index = NodeIndex::new(nodes);
        let mut changed = Vec::new();
        for mut drain in self.drains {
            let age_s = drain_age_s(&drain, self.now_s);
            let mut resumed_names = Vec::new();
            for drained in std::mem::take(&mut drain.nodes) {
                let recorded = RecordedNode::of_drain(&drained, age_s);
                let found: Vec<_> = node_index.find(recorded).collect();
                if found.is_empty() {
                    drain.nodes.push(drained);
                }
                for index in found {
                    resumed_names.push(nodes[index].name.clone());
                }
            }
            if !resumed_names.is_empty() {
                changed.push((drain, resumed_names));
            }
        }
        changed
    }

    fn recorded_nodes<'a>(&self, claim: &'a Claim) -> impl Iterator<Item = RecordedNode<'a>> {
        let age_s = claim.age_s(self.now_s);
        let parts = claim.nodes.iter();
        parts.map(move |part| RecordedNode::of_claim(part, age_s))
    }
}

pub(super) fn drain_age_s(drain: &Drain, now_s: f64) -> Option<f64> {
    drain.made_unix_s.map(|made_s| now_s - made_s)
}

#[cfg(test)]
mod tests {
    use rollcall_claims::count::{Viewpoint, count};
    use rollcall_schemas::model::Cluster;

    use super::*;

    const NOW_S: f64 = 1000.0;

    /// A claim as 0.1.0 stores it, which every later release must read.
    fn released_claim(cores: u32, used_cores: f64, age_s: f64) -> Claim {
        let granted_s = NOW_S - age_s;
        let json = format!(
            r#"{{"version":1,"note":null,"granted_unix_s":{granted_s},"lasts_s":60.0,
                "job_has_started":true,"allocation":null,"nodes":[
                {{"name":"192.0.2.1","hostname":"N1","cores":{cores},"bytes":0,"gpus":[],
                  "core_ids":[],"used_cores":{used_cores},"used_bytes":0}}]}}"#
        );
        serde_json::from_str(&json).unwrap()
    }

    fn ledger_with_drain(node_json: &str) -> Ledger {
        let json = format!(r#"{{"version":1,"reason":"fan","nodes":[{node_json}]}}"#);
        Ledger {
            drains: vec![serde_json::from_str(&json).unwrap()],
            ..Ledger::default()
        }
    }

    /// One node of 16 cores.
    fn nodes(busy_cores: f64) -> Vec<Node> {
        let free_cores = 16.0 - busy_cores;
        let xml = format!(
            "<cluster><node name='n1.lab' hostname='n1' address='192.0.2.1' state='up'>
               <status boot_id='second'/>
               <capability><cpu cores='16'/></capability>
               <availability><cpu free_cores='{free_cores}'/></availability>
             </node></cluster>"
        );
        Cluster::from_xml(xml.as_bytes()).unwrap().nodes
    }

    fn free_cores(busy_cores: f64, claims: &[Claim]) -> f64 {
        let ledger = Ledger {
            claims: claims.into(),
            now_s: NOW_S,
            ..Ledger::default()
        };
        let mut nodes = nodes(busy_cores);
        let holdings = ledger.apply(&mut nodes);
        let claimed = count(&nodes[0], &holdings[0], Viewpoint::default());
        claimed.unwrap().free_cores.unwrap()
    }

    #[test]
    fn a_job_counts_once_whether_or_not_its_load_shows() {
        let young = [released_claim(4, 2.0, 5.0)];
        assert_eq!(free_cores(2.0, &young), 10.0);
        assert_eq!(free_cores(6.0, &young), 10.0);
        assert_eq!(free_cores(9.0, &young), 7.0);

        let old_and_resting = [released_claim(4, 9.0, 100.0)];
        assert_eq!(free_cores(1.0, &old_and_resting), 12.0);

        let old_and_young = [
            released_claim(4, 0.0, 100.0),
            released_claim(2, 6.0, 9.0),
            released_claim(3, 7.0, 1.0),
        ];
        assert_eq!(free_cores(6.0, &old_and_young), 5.0);
    }

    #[test]
    fn a_drain_matches_the_reported_host_name() {
        let mut nodes = nodes(0.0);
        ledger_with_drain(r#"{"name":"n1","hostname":null}"#).apply(&mut nodes);
        assert_eq!(nodes[0].state, NodeState::Drained);
        assert_eq!(nodes[0].reason.as_deref(), Some("fan"));
    }

    #[test]
    fn a_drain_that_may_be_a_twins_holds_and_is_not_resumed() {
        let ledger = ledger_with_drain(
            r#"{"name":"n1.other","hostname":"n1","boot_id":"first","address":"192.0.2.2"}"#,
        );
        let mut nodes = nodes(0.0);
        ledger.apply(&mut nodes);
        let reason = "fan (as n1.other, which has its host name)";
        assert_eq!(nodes[0].reason.as_deref(), Some(reason));
        assert_eq!(ledger.without(&nodes), []);
    }

    #[test]
    fn a_claim_on_a_twin_does_not_keep_an_expired_one_from_coming_back() {
        let mut expired = released_claim(1, 0.0, 100.0);
        expired.nodes[0].boot_id = Some("first".into());
        let mut ledger = Ledger {
            claims: vec![released_claim(1, 0.0, 1.0)],
            ..Ledger::default()
        };
        ledger.claims[0].nodes[0].name = "192.0.2.2".into();
        assert!(ledger.has_overtaken(&expired, NOW_S - 100.0));

        ledger.claims[0].nodes[0].boot_id = Some("twin".into());
        assert!(!ledger.has_overtaken(&expired, NOW_S - 100.0));
    }
}
