//! Makes one list of the claims in a store and those on the nodes.

use std::collections::{HashMap, HashSet};

use rollcall_claims::count::{Holding, StoredHolding, has_ended, reported_claims};
use rollcall_schemas::model::{Node, NodeClaim, NodeState, Unavailable};

use super::listing::{ListedClaim, ListedNode, Listing, UnaskedNode};
use super::matching::{NodeIndex, RecordedNode};

/// Stands for a user whom the node does not name to this caller.
const UNKNOWN_USER: &str = "?";

/// A node's report of a claim: the node's index, and the claim's id.
type ReportKey = (usize, String);

impl Listing {
    /// Takes out what `nodes` show to have ended, and adds what only they know. They must have been
    /// surveyed after the store was read. `own_user` is the name of the user who asks.
    pub(crate) fn merge(&mut self, nodes: &[Node], own_user: Option<&str>) {
        let listed_reports = self.check_stored_claims(nodes);
        self.add_reported_claims(nodes, &listed_reports, own_user);
        self.unasked = nodes.iter().filter_map(unasked).collect();
    }

    /// Returns those of the nodes' reports that the stored claims already stand for.
    fn check_stored_claims(&mut self, nodes: &[Node]) -> HashSet<ReportKey> {
        let node_index = NodeIndex::new(nodes);
        let mut listed_reports = HashSet::new();
        for claim in &mut self.claims {
            for mut part in std::mem::take(&mut claim.nodes) {
                let mut is_over = false;
                let found: Vec<_> = node_index.find(recorded_node(&part, claim.age_s)).collect();
                for index in found {
                    let node = &nodes[index];
                    let mut reports = reported_claims(node).iter();
                    if reports.any(|report| report.id.as_ref() == Some(&claim.id)) {
                        part.held_by_node = true;
                        listed_reports.insert((index, claim.id.clone()));
                    }
                    is_over |= has_ended(node, &holding(&claim.id, &part), 0.0);
                }
                if !is_over {
                    claim.nodes.push(part);
                }
            }
        }
        self.claims.retain(|claim| !claim.nodes.is_empty());
        listed_reports
    }

    fn add_reported_claims(
        &mut self,
        nodes: &[Node],
        listed: &HashSet<ReportKey>,
        own_user: Option<&str>,
    ) {
        let ids = self.claims.iter().map(|claim| claim.id.clone());
        let mut positions: HashMap<String, usize> = ids.zip(0..).collect();
        let stored_count = self.claims.len();

        for (index, node) in nodes.iter().enumerate() {
            for report in reported_claims(node) {
                let id = report.id.clone().unwrap_or_default();
                if listed.contains(&(index, id.clone())) {
                    continue;
                }
                let position = *positions.entry(id.clone()).or_insert(self.claims.len());
                if position == self.claims.len() {
                    self.claims.push(claim_outside_store(id));
                }
                let claim = &mut self.claims[position];
                claim.nodes.push(reported_part(node, report));
                if !claim.in_store {
                    describe(claim, report, own_user);
                }
            }
        }
        // The store's claims keep their order, which scripts may rely on.
        let age_s = |claim: &ListedClaim| claim.age_s.unwrap_or(0.0);
        self.claims[stored_count..].sort_by(|a, b| age_s(b).total_cmp(&age_s(a)));
    }
}

fn recorded_node(part: &ListedNode, age_s: Option<f64>) -> RecordedNode<'_> {
    RecordedNode {
        name: &part.name,
        hostname: part.hostname.as_deref(),
        boot_id: part.boot_id.as_deref(),
        address: None,
        port: part.port,
        age_s,
    }
}

/// As much of a stored part as tells whether it has ended.
fn holding(id: &str, part: &ListedNode) -> StoredHolding {
    StoredHolding {
        holding: Holding {
            id: id.to_owned(),
            ..Holding::default()
        },
        on_node_for_s: part.on_node_for_s,
    }
}

fn claim_outside_store(id: String) -> ListedClaim {
    ListedClaim {
        id,
        user: UNKNOWN_USER.to_owned(),
        mine: false,
        expires_in_s: 0.0,
        note: None,
        job: true,
        in_store: false,
        age_s: None,
        nodes: Vec::new(),
    }
}

/// Fills in what `report` knows of the whole claim. Each node decides how much it tells the caller.
fn describe(claim: &mut ListedClaim, report: &NodeClaim, own_user: Option<&str>) {
    if let Some(user) = &report.user
        && claim.user == UNKNOWN_USER
    {
        claim.user.clone_from(user);
        claim.mine = own_user == Some(user);
    }
    if claim.note.is_none() {
        claim.note.clone_from(&report.name);
    }
    if claim.age_s.is_none() {
        claim.age_s = report.age_s.map(f64::floor);
    }
}

fn reported_part(node: &Node, report: &NodeClaim) -> ListedNode {
    let holding = Holding::from(report);
    ListedNode {
        name: node.name.clone(),
        cores: holding.cores,
        bytes: holding.bytes,
        gpus: holding.gpus,
        held_by_node: true,
        on_node_for_s: None,
        hostname: None,
        boot_id: None,
        port: None,
    }
}

/// Why the claims on `node` are unknown, if they are.
fn unasked(node: &Node) -> Option<UnaskedNode> {
    let reason = match &node.availability {
        Some(report) if node.state != NodeState::Late => {
            let mut gaps = report.unavailable.iter();
            match gaps.find(|gap| gap.source.as_deref() == Some(Unavailable::CLAIMS)) {
                Some(gap) => gap.to_string(),
                None if report.claims_age_ms.is_some() => return None,
                None => "it is asked through a release that reports no claims".to_owned(),
            }
        }
        _ => match &node.reason {
            Some(reason) => format!("{}: {reason}", node.state),
            None => node.state.to_string(),
        },
    };
    Some(UnaskedNode {
        name: node.name.clone(),
        reason,
    })
}
