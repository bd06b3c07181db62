//! Finds room for more slots in a snapshot of the nodes.
//!
//! A snapshot may be older than the sweep's own claims, so those are put into it by hand.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_claims::Share;
use rollcall_claims::count::{Usage, reported_claims};
use rollcall_claims::on_node::{Bid, Ceiling, FoundClaim, Terms};
use rollcall_launcher::{Route, SlotPlan};
use rollcall_mapper::{Assignment, NoFit, Placement};
use rollcall_schemas::model::{Node, NodeClaim};

use super::slot_table::{HeldSlot, SlotRoom, SlotTable};
use super::surveys::is_absent;
use super::task::Place;
use crate::allocation::Allocation;
use crate::engine::Snapshot;
use crate::error::Error;
use crate::run::parts;

/// Each slot takes a few sockets and a shell on its node.
const MAX_SLOTS_ON_NODE: u32 = 512;
/// For this long the claims that have outbid a slot stand in for a report that tells of no claims.
const RIVALS_LAST: Duration = Duration::from_secs(5);

pub(super) struct RoomFinder {
    /// What the ids of the claims of all sweeps with the same logs start with.
    folder_prefix: Option<String>,
    /// What the ids of this sweep's claims start with.
    id_prefix: String,
    claim_count: u16,
    /// What the nodes call the sweep.
    name: Option<String>,
    allocation: Option<Allocation>,
    /// Whether the user has said how many tasks may run.
    is_bounded: bool,
    /// The most slots on each node that has run out of processes or descriptors.
    node_limits: HashMap<String, u32>,
    rivals: HashMap<String, (Instant, Vec<NodeClaim>)>,
}

pub(super) struct FoundRoom {
    pub(super) placement: Placement,
    pub(super) nodes: Vec<NodeSlots>,
}

/// The slots to open on one node.
pub(super) struct NodeSlots {
    pub(super) name: String,
    pub(super) route: Route,
    pub(super) plans: Vec<SlotPlan>,
    pub(super) rooms: Vec<SlotRoom>,
}

impl RoomFinder {
    pub(super) fn new(
        name: Option<String>,
        folder_id: Option<u32>,
        allocation: Option<&Allocation>,
        is_bounded: bool,
    ) -> Self {
        // With the count, an id has the 16 characters that a claim's may.
        let start = format!(
            "{:07x}s",
            folder_id.unwrap_or_else(|| fastrand::u32(..)) >> 4
        );
        Self {
            id_prefix: format!("{start}{:04x}", fastrand::u16(..)),
            folder_prefix: folder_id.map(|_| start),
            node_limits: HashMap::new(),
            claim_count: 0,
            name,
            allocation: allocation.cloned(),
            is_bounded,
            rivals: HashMap::new(),
        }
    }

    /// Whether some node has a claim of another sweep with the same logs.
    pub(super) fn sees_earlier_sweep(&self, snapshot: &Snapshot) -> bool {
        let Some(prefix) = &self.folder_prefix else {
            return false;
        };
        let claims = snapshot.nodes().iter().flat_map(reported_claims);
        claims
            .filter_map(|claim| claim.id.as_ref())
            .any(|id| id.starts_with(prefix))
    }

    pub(super) fn limit_slots(&mut self, node: &str, most: u32) {
        self.node_limits.insert(node.into(), most);
    }

    pub(super) fn note_rivals(&mut self, node: &str, claims: &[FoundClaim]) {
        let claims = claims.iter().map(FoundClaim::report).collect();
        self.rivals.insert(node.into(), (Instant::now(), claims));
    }

    /// `snapshot` with the claims of `slots`, and with no room at the `closed` places.
    pub(super) fn view(
        &self,
        snapshot: &Snapshot,
        slots: &SlotTable,
        closed: &[Place],
    ) -> Snapshot {
        let mut slots_by_node = HashMap::<&str, Vec<&HeldSlot>>::new();
        for slot in slots.values() {
            slots_by_node
                .entry(&slot.room.place.node)
                .or_default()
                .push(slot);
        }
        let request = snapshot.request();
        let mut view = snapshot.clone();
        for node in view.nodes_mut() {
            let own = slots_by_node.remove(&*node.name).unwrap_or_default();
            self.update_claims(node, &own);

            let natural_limit = request.natural_limit_on(node).filter(|_| !self.is_bounded);
            let limit = request.rank_limit_on(node).or(natural_limit);
            let most = self.node_limits.get(&node.name).copied();
            let limit = limit
                .unwrap_or(u32::MAX)
                .min(most.unwrap_or(MAX_SLOTS_ON_NODE));
            node.slot_limit = Some(limit.saturating_sub(own.len() as u32));
            for place in closed {
                if place.node == node.name {
                    close(node, place);
                }
            }
        }
        view
    }

    fn update_claims(&self, node: &mut Node, own: &[&HeldSlot]) {
        let is_own = |claim: &NodeClaim| {
            claim
                .id
                .as_ref()
                .is_some_and(|id| id.starts_with(&self.id_prefix))
        };
        let tells_claims = node
            .availability
            .as_ref()
            .is_some_and(|report| report.claims_age_ms.is_some());
        let mut claims = match self.rivals.get(&node.name) {
            Some((seen_at, rivals)) if !tells_claims && seen_at.elapsed() < RIVALS_LAST => {
                rivals.clone()
            }
            _ if own.is_empty() && !reported_claims(node).iter().any(is_own) => return,
            _ => reported_claims(node).to_vec(),
        };
        claims.retain(|claim| !is_own(claim));
        let own_claims: Vec<_> = own
            .iter()
            .map(|slot| claim_of(slot, &claims, own, node))
            .collect();
        claims.extend(own_claims);
        if let Some(report) = &mut node.availability {
            Arc::make_mut(report).claims = claims;
        }
        node.claimed = None;
    }

    /// Places up to `count` slots in `view`. Their bids carry `ticket`.
    pub(super) async fn find(
        &mut self,
        view: Snapshot,
        count: u32,
        ticket: u64,
    ) -> Result<FoundRoom, Error> {
        let request = view.request().clone().ranks(1..=count);
        let placement = view.place(request.clone()).await?;

        let mut nodes = Vec::new();
        for assignment in &placement.nodes {
            let ceiling = assignment.claim_ceiling(&request);
            let mut slots = NodeSlots {
                name: assignment.name.clone(),
                route: parts::route(&assignment.node, self.allocation.as_ref()),
                plans: Vec::new(),
                rooms: Vec::new(),
            };
            for index in 0..assignment.slots as usize {
                let terms = self.terms(&placement, assignment, index);
                slots.plans.push(SlotPlan {
                    variables: variables(assignment, &terms.gpus),
                    bid: Bid {
                        terms: terms.clone(),
                        ceiling: Ceiling {
                            cores: ceiling.cores,
                            bytes: ceiling.bytes,
                        },
                        ticket,
                        replaces: None,
                    },
                });
                slots.rooms.push(SlotRoom {
                    place: Place {
                        node: assignment.name.clone(),
                        gpus: terms.gpus.clone(),
                    },
                    speed: request.speed_on(&assignment.node, &terms.gpus),
                    report_before: assignment.node.availability.clone(),
                    terms,
                });
            }
            nodes.push(slots);
        }
        Ok(FoundRoom { placement, nodes })
    }

    /// The claim of the rank with this index on its node.
    fn terms(&mut self, placement: &Placement, assignment: &Assignment, index: usize) -> Terms {
        let gpus = assignment.gpus_by_rank().nth(index).unwrap_or_default();
        let mut gpu_shares = Vec::new();
        for of_all_ranks in &placement.gpu_shares_of(assignment) {
            if gpus.contains(&of_all_ranks.uuid) {
                gpu_shares.push(Share {
                    ranks: 1,
                    bytes: placement.bytes_per_gpu.unwrap_or(0),
                    ..Share::from(of_all_ranks)
                });
            }
        }
        let mut core_ids_by_rank = assignment
            .core_ids
            .chunks(placement.cores_per_rank as usize);
        let usage = Usage::of(&assignment.node);
        self.claim_count = self.claim_count.wrapping_add(1);
        Terms {
            id: format!("{}{:x}", self.id_prefix, self.claim_count),
            name: self.name.clone(),
            cores: placement.cores_per_rank,
            core_ids: core_ids_by_rank.nth(index).unwrap_or_default().to_vec(),
            bytes: placement.bytes_of(assignment) / u64::from(assignment.slots),
            gpus: gpus.to_vec(),
            gpu_shares,
            used_cores: usage.cores,
            used_bytes: usage.bytes,
            allocation: self.allocation.as_ref().map(|job| job.id.clone()),
            yields: true,
            time_limit_s: None,
        }
    }
}

fn variables(assignment: &Assignment, gpus: &[String]) -> Vec<(String, String)> {
    let mut variables = vec![("ROLLCALL_NODE".to_owned(), assignment.name.clone())];
    if !gpus.is_empty() {
        let of_gpus = assignment.gpu_variables(gpus).into_iter();
        variables.extend(of_gpus.map(|(name, value)| (name.into(), value)));
    }
    variables
}

/// The claim of `slot`, beside the claims of `others` and the sweep's `own` slots on its node.
///
/// A young claim counts on top of the usage before it. What has ended since is taken off that usage,
/// or the room which it leaves would lie idle for a minute.
fn claim_of(slot: &HeldSlot, others: &[NodeClaim], own: &[&HeldSlot], node: &Node) -> NodeClaim {
    let mut terms = slot.room.terms.clone();
    for earlier in slot
        .room
        .report_before
        .iter()
        .flat_map(|report| &report.claims)
    {
        let is_live = others.iter().any(|claim| claim.id == earlier.id)
            || own
                .iter()
                .any(|slot| Some(&slot.room.terms.id) == earlier.id.as_ref());
        if !is_live {
            terms.used_cores -= f64::from(earlier.cores.unwrap_or(0));
            terms.used_bytes = terms
                .used_bytes
                .saturating_sub(earlier.memory_bytes.unwrap_or(0));
        }
    }
    let usage_now = Usage::of(node);
    terms.used_cores = terms.used_cores.min(usage_now.cores).max(0.0);
    terms.used_bytes = terms.used_bytes.min(usage_now.bytes);

    let claim = FoundClaim {
        terms,
        // Slots that were placed together must be of exactly one age.
        age_s: slot.opened_at.elapsed().as_secs() as f64,
        ..FoundClaim::default()
    };
    claim.report()
}

/// Leaves no room at `place`, which is on `node`.
fn close(node: &mut Node, place: &Place) {
    if place.gpus.is_empty() {
        node.slot_limit = Some(0);
    } else if let Some(report) = &mut node.availability {
        let claim = NodeClaim::with(|claim| claim.gpus = Some(place.gpus.iter().collect()));
        Arc::make_mut(report).claims.push(claim);
        node.claimed = None;
    }
}

/// The refusal that says why no task can ever run on the nodes that answer, unless one could. The
/// places in `closed` do not count.
pub(super) async fn why_hopeless(snapshot: &Snapshot, closed: &[Place]) -> Option<NoFit> {
    let mut view = snapshot.clone().without_scheduler();
    for node in view.nodes_mut() {
        if is_absent(node) {
            node.slot_limit = Some(0);
        }
        for place in closed.iter().filter(|place| place.node == node.name) {
            if place.gpus.is_empty() {
                node.slot_limit = Some(0);
            } else if let Some(capability) = &mut node.capability {
                let cards = &mut Arc::make_mut(capability).gpus;
                cards.retain(|card| {
                    !place
                        .gpus
                        .iter()
                        .any(|uuid| card.uuid.as_ref() == Some(uuid))
                });
            }
        }
    }
    match view.place(snapshot.request().clone()).await {
        Err(Error::NoFit(no_fit)) if no_fit.is_never() => Some(no_fit),
        _ => None,
    }
}
