//! Who holds what of each node, by the store and by the nodes themselves.

use rollcall_claims::count::{Holding, has_ended, reported_claims};
use rollcall_schemas::model::{Cluster, Node};

use super::ledger::{Ledger, drain_age_s};
use super::matching::{Likeness, NodeIndex, RecordedNode};
use super::owners::UserNames;

/// A survey of the nodes, with who holds what of each.
pub struct HolderSurvey {
    /// The nodes, with their claims and drains counted.
    pub cluster: Cluster,
    /// The holders, in the order of the nodes.
    pub holders: Vec<Holders>,
    /// Why the store's claims and drains are missing, if they are.
    pub store_error: Option<String>,
}

/// The claims and the drains of one node.
#[derive(Debug, Clone, Default)]
pub struct Holders {
    /// Those in the store, and then those that only the node holds.
    pub claims: Vec<HeldClaim>,
    /// Those in the store. A node's own drain, and Slurm's, are in the node.
    pub drains: Vec<HeldDrain>,
}

/// What one claim holds of one node.
#[derive(Debug, Clone)]
pub struct HeldClaim {
    /// The claim's id, its age and its amounts.
    pub holding: Holding,
    /// `None` if only the node has the claim, and the caller is not told whose it is.
    pub user: Option<String>,
    /// The job's name, or the claim's note.
    pub name: Option<String>,
    /// Whether the claim ends with a job that has started.
    pub is_job: bool,
    /// The time until the claim expires, or until its job reaches its time limit if it has one.
    pub left_s: Option<f64>,
}

/// A drain of one node.
#[derive(Debug, Clone)]
pub struct HeldDrain {
    /// Who has drained the node.
    pub user: String,
    /// Why they have.
    pub reason: String,
    /// The first release did not record when a drain was made.
    pub age_s: Option<f64>,
}

impl Holders {
    /// The holders of each of `nodes`, in order. The view of the nodes was made `view_age_s` ago.
    pub(crate) async fn of(nodes: &[Node], ledger: &Ledger, view_age_s: f64) -> Vec<Self> {
        let mut all = vec![Self::default(); nodes.len()];
        if !ledger.claims.is_empty() || !ledger.drains.is_empty() {
            let names = UserNames::of_owners(ledger, None).await;
            let node_index = NodeIndex::new(nodes);
            for (index, claim) in stored_claims(nodes, &node_index, ledger, &names, view_age_s) {
                all[index].claims.push(claim);
            }
            for (index, drain) in stored_drains(&node_index, ledger, &names) {
                all[index].drains.push(drain);
            }
        }
        for (holders, node) in all.iter_mut().zip(nodes) {
            holders.add_reported_claims(node);
        }
        all
    }

    /// A claim that the store has too is listed once.
    fn add_reported_claims(&mut self, node: &Node) {
        let stored_count = self.claims.len();
        for report in reported_claims(node) {
            let holding = Holding::from(report);
            let left_s = report
                .time_limit_s
                .map(|limit_s| (limit_s as f64 - holding.age_s).max(0.0));
            let mut stored = self.claims[..stored_count].iter_mut();
            match stored.find(|claim| claim.holding.id == holding.id) {
                Some(claim) => {
                    claim.name = report.name.clone().or(claim.name.take());
                    claim.left_s = claim.left_s.or(left_s);
                }
                None => self.claims.push(HeldClaim {
                    holding,
                    user: report.user.clone(),
                    name: report.name.clone(),
                    is_job: true,
                    left_s,
                }),
            }
        }
    }
}

/// Each part of a claim that has not ended, with the index of its node.
fn stored_claims(
    nodes: &[Node],
    node_index: &NodeIndex<'_>,
    ledger: &Ledger,
    names: &UserNames,
    view_age_s: f64,
) -> Vec<(usize, HeldClaim)> {
    let mut found = Vec::new();
    for claim in &ledger.claims {
        let user = names.owner(claim.user.as_deref(), claim.uid);
        for part in &claim.nodes {
            let stored = claim.holding(part, ledger.now_s);
            for index in node_index.find(RecordedNode::of_claim(part, stored.holding.age_s)) {
                if has_ended(&nodes[index], &stored, view_age_s) {
                    continue;
                }
                let held = HeldClaim {
                    holding: stored.holding.clone(),
                    user: Some(user.clone()),
                    name: claim.note.clone(),
                    is_job: claim.job_has_started,
                    left_s: (!claim.job_has_started).then_some(claim.expires_in_s),
                };
                found.push((index, held));
            }
        }
    }
    found
}

/// Each drain, with the index of each node that it keeps out of use.
fn stored_drains(
    node_index: &NodeIndex<'_>,
    ledger: &Ledger,
    names: &UserNames,
) -> Vec<(usize, HeldDrain)> {
    let mut found = Vec::new();
    for drain in &ledger.drains {
        let held = HeldDrain {
            user: names.owner(drain.user.as_deref(), drain.uid),
            reason: drain.reason.clone(),
            age_s: drain_age_s(drain, ledger.now_s),
        };
        for node in &drain.nodes {
            for (index, likeness) in node_index.compare(RecordedNode::of_drain(node, held.age_s)) {
                if likeness != Likeness::Other {
                    found.push((index, held.clone()));
                }
            }
        }
    }
    found
}
