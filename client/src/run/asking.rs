//! Asks sweeps to leave room for a job that waits, if only their tasks stand in its way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rollcall_claims::count::reported_claims;
use rollcall_claims::on_node::Waiter;
use rollcall_launcher::{Pool, RoomRequest};
use rollcall_schemas::model::{Availability, Capability, Node, NodeClaim};
use rollcall_support::Backoff;

use super::parts;
use crate::allocation::Allocation;
use crate::engine::Snapshot;

/// A node stays asked for this long after it was last of use, since the load of a task that has
/// ended still shows for a moment.
const SETTLING_TIME: Duration = Duration::from_secs(6);
/// The pauses after asking has brought no room, as when other work hides behind a sweep's tasks.
const PAUSES_AFTER_FAILURE: Backoff =
    Backoff::new(Duration::from_secs(2), Duration::from_secs(600));
/// So many nodes are asked beyond those that a job needs. Each costs a login.
const MAX_SPARE_NODES: usize = 64;

/// The requests of one waiting job. They are withdrawn when this is dropped.
pub(crate) struct SweepAsker {
    pool: Pool,
    allocation: Option<Allocation>,
    ticket: u64,
    asked: HashMap<String, AskedNode>,
    pauses: Backoff,
    quiet_until: Instant,
}

struct AskedNode {
    _request: RoomRequest,
    was_of_use_at: Instant,
}

/// The place of a job that begins to ask now, in the order in which races are decided.
pub(crate) fn new_ticket() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}

impl SweepAsker {
    pub(crate) fn new(pool: &Pool, allocation: Option<&Allocation>, ticket: u64) -> Self {
        Self {
            pool: pool.clone(),
            allocation: allocation.cloned(),
            ticket,
            asked: HashMap::new(),
            pauses: PAUSES_AFTER_FAILURE,
            quiet_until: Instant::now(),
        }
    }

    pub(crate) fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Whether room may come free at any moment.
    pub(crate) fn is_asking(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Is called after each refusal, with a snapshot of the nodes if any of them has a sweep.
    pub(crate) async fn update(&mut self, snapshot: Option<&Snapshot>) {
        let was_asking = self.is_asking();
        if let Some(snapshot) = snapshot
            && Instant::now() >= self.quiet_until
        {
            let useful_names = nodes_of_use_without_sweeps(snapshot).await;
            for node in snapshot.nodes() {
                if useful_names.contains(&node.name) {
                    self.ask(node);
                }
            }
        }
        self.asked
            .retain(|_, node| node.was_of_use_at.elapsed() < SETTLING_TIME);
        if was_asking && !self.is_asking() {
            self.quiet_until = Instant::now() + self.pauses.next_delay();
        }
    }

    /// A node that a sweep has left already stays asked, or the sweep would come back.
    fn ask(&mut self, node: &Node) {
        if let Some(asked) = self.asked.get_mut(&node.name) {
            asked.was_of_use_at = Instant::now();
        } else if reported_claims(node).iter().any(yields) {
            let route = parts::route(node, self.allocation.as_ref());
            let waiter = Waiter {
                ticket: self.ticket,
                allocation: self.allocation.as_ref().map(|job| job.id.clone()),
            };
            let asked = AskedNode {
                _request: RoomRequest::new(&self.pool, route, waiter),
                was_of_use_at: Instant::now(),
            };
            self.asked.insert(node.name.clone(), asked);
        }
    }
}

fn yields(claim: &NodeClaim) -> bool {
    claim.yields == Some(true)
}

/// The nodes that could take a rank if all sweeps were gone. There are none unless the whole job
/// would fit then.
async fn nodes_of_use_without_sweeps(snapshot: &Snapshot) -> HashSet<String> {
    let mut imagined = snapshot.clone().without_scheduler();
    for node in imagined.nodes_mut() {
        remove_sweeps(node);
    }
    let Ok(placement) = imagined.place(snapshot.request().clone()).await else {
        return HashSet::new();
    };
    let chosen = placement.nodes.into_iter().map(|node| node.name);
    let spare = placement.spare.into_iter().map(|node| node.name);
    chosen.chain(spare.take(MAX_SPARE_NODES)).collect()
}

/// Makes `node` look as if the sweeps' tasks had ended, and had each used all that it claims.
fn remove_sweeps(node: &mut Node) {
    if !reported_claims(node).iter().any(yields) {
        return;
    }
    let (Some(capability), Some(report)) = (&node.capability, &mut node.availability) else {
        return;
    };
    let report = Arc::make_mut(report);
    let of_sweeps: Vec<_> = report
        .claims
        .extract_if(.., |claim| yields(claim))
        .collect();
    for claim in &of_sweeps {
        give_back_cores_and_memory(report, claim);
        give_back_gpus(report, capability, claim);
    }
    node.claimed = None;
}

/// The figures may come to more than the node has. The mapper gives out no more than that.
fn give_back_cores_and_memory(report: &mut Availability, claim: &NodeClaim) {
    let cores = claim.cores.unwrap_or(0);
    let bytes = claim.memory_bytes.unwrap_or(0);
    let more_cores = |free: f64| free + f64::from(cores);
    let more_bytes = |free: u64| free.saturating_add(bytes);

    if let Some(cpu) = &mut report.cpu {
        cpu.free_cores = cpu.free_cores.map(more_cores);
    }
    if let Some(memory) = &mut report.memory {
        memory.available_bytes = memory.available_bytes.map(more_bytes);
    }
    for limit in &mut report.user_limits {
        limit.free_cores = limit.free_cores.map(more_cores);
        limit.available_bytes = limit.available_bytes.map(more_bytes);
        limit.claimed_cores = limit.claimed_cores.map(|held| held.saturating_sub(cores));
        limit.claimed_bytes = limit.claimed_bytes.map(|held| held.saturating_sub(bytes));
    }
    // A later job has noted the task's load as a part of what was there before it.
    for later in report
        .claims
        .iter_mut()
        .filter(|other| other.age_s < claim.age_s)
    {
        later.used_cores = later
            .used_cores
            .map(|used| (used - f64::from(cores)).max(0.0));
        later.used_bytes = later.used_bytes.map(|used| used.saturating_sub(bytes));
    }
}

fn give_back_gpus(report: &mut Availability, capability: &Capability, claim: &NodeClaim) {
    for state in &mut report.gpus {
        let Some(uuid) = state.uuid.as_deref().filter(|uuid| claim.holds_gpu(uuid)) else {
            continue;
        };
        // What other jobs hold of a shared card still counts, by their claims.
        let card = capability
            .gpus
            .iter()
            .find(|card| card.uuid.as_deref() == Some(uuid));
        state.free_bytes = card.and_then(|card| card.memory_bytes);
        state.processes = Some(0);
        state.holders.clear();
    }
}
