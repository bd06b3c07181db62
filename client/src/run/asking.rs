//! Asks sweeps to leave room for a job that waits, if only their tasks stand in its way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rollcall_claims::count::{Usage, reported_claims};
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
const PAUSES_BEFORE_BOLD_GUESS: Backoff =
    Backoff::new(Duration::from_secs(30), Duration::from_secs(86_400)).growth(8.0);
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
    bold_pauses: Backoff,
    bold_from: Instant,
}

/// How much of a node's load is taken to be that of its sweeps. The node does not tell.
#[derive(Clone, Copy)]
enum LoadGuess {
    /// What they claim, and what has come since they did.
    Careful,
    /// All of it. If that is wrong, the sweeps leave the node for nothing, so it is tried rarely.
    Bold,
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
        let mut bold_pauses = PAUSES_BEFORE_BOLD_GUESS;
        Self {
            bold_from: Instant::now() + bold_pauses.next_delay(),
            bold_pauses,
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
            let guess = if Instant::now() >= self.bold_from {
                LoadGuess::Bold
            } else {
                LoadGuess::Careful
            };
            let useful_names = nodes_of_use_without_sweeps(snapshot, guess).await;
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
            self.bold_from = Instant::now() + self.bold_pauses.next_delay();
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
async fn nodes_of_use_without_sweeps(snapshot: &Snapshot, guess: LoadGuess) -> HashSet<String> {
    let mut imagined = snapshot.clone().without_scheduler();
    for node in imagined.nodes_mut() {
        remove_sweeps(node, guess);
    }
    let Ok(placement) = imagined.place(snapshot.request().clone()).await else {
        return HashSet::new();
    };
    let chosen = placement.nodes.into_iter().map(|node| node.name);
    let spare = placement.spare.into_iter().map(|node| node.name);
    chosen.chain(spare.take(MAX_SPARE_NODES)).collect()
}

/// Makes `node` look as if the sweeps' tasks had ended.
fn remove_sweeps(node: &mut Node, guess: LoadGuess) {
    if !reported_claims(node).iter().any(yields) {
        return;
    }
    let usage = Usage::of(node);
    let (Some(capability), Some(report)) = (&node.capability, &mut node.availability) else {
        return;
    };
    let report = Arc::make_mut(report);
    let of_sweeps: Vec<_> = report
        .claims
        .extract_if(.., |claim| yields(claim))
        .collect();
    let remaining = match guess {
        LoadGuess::Careful => usage_without(usage, &of_sweeps),
        LoadGuess::Bold => Usage::default(),
    };
    give_back_cores_and_memory(report, usage, remaining);
    for claim in &of_sweeps {
        give_back_claimed(report, claim);
        give_back_gpus(report, capability, claim);
    }
    node.claimed = None;
}

/// What is left of `usage` once these jobs have ended. Tasks often use more than they claim, so it
/// is no more than what was there before any of them.
fn usage_without(usage: Usage, claims: &[NodeClaim]) -> Usage {
    let mut left = usage;
    for claim in claims {
        left.cores = (left.cores - f64::from(claim.cores.unwrap_or(0))).max(0.0);
        left.bytes = left.bytes.saturating_sub(claim.memory_bytes.unwrap_or(0));
    }
    for claim in claims {
        left.cores = left.cores.min(claim.used_cores.unwrap_or(f64::MAX));
        left.bytes = left.bytes.min(claim.used_bytes.unwrap_or(u64::MAX));
    }
    left
}

/// A user's figures may come to more than their limit. The mapper gives out no more than that.
fn give_back_cores_and_memory(report: &mut Availability, usage: Usage, remaining: Usage) {
    let more_cores = |free: f64| free + usage.cores - remaining.cores;
    let more_bytes = |free: u64| free.saturating_add(usage.bytes - remaining.bytes);
    if let Some(cpu) = &mut report.cpu {
        cpu.free_cores = cpu.free_cores.map(more_cores);
    }
    if let Some(memory) = &mut report.memory {
        memory.available_bytes = memory.available_bytes.map(more_bytes);
    }
    for limit in &mut report.user_limits {
        limit.free_cores = limit.free_cores.map(more_cores);
        limit.available_bytes = limit.available_bytes.map(more_bytes);
    }
    // Another job may have noted the tasks' load as a part of what was there before it.
    for other in &mut report.claims {
        other.used_cores = other.used_cores.map(|used| used.min(remaining.cores));
        other.used_bytes = other.used_bytes.map(|used| used.min(remaining.bytes));
    }
}

fn give_back_claimed(report: &mut Availability, claim: &NodeClaim) {
    let cores = claim.cores.unwrap_or(0);
    let bytes = claim.memory_bytes.unwrap_or(0);
    for limit in &mut report.user_limits {
        limit.claimed_cores = limit.claimed_cores.map(|held| held.saturating_sub(cores));
        limit.claimed_bytes = limit.claimed_bytes.map(|held| held.saturating_sub(bytes));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn task(used_cores_before: f64) -> NodeClaim {
        NodeClaim::with(|claim| {
            claim.cores = Some(1);
            claim.used_cores = Some(used_cores_before);
            claim.used_bytes = Some(100);
        })
    }

    #[test]
    fn load_beyond_the_claims_is_the_tasks_unless_it_was_there_before_them() {
        let usage = Usage {
            cores: 8.0,
            bytes: 900,
        };
        let left = usage_without(usage, &[task(3.0), task(5.0)]);
        assert_eq!((left.cores, left.bytes), (3.0, 100));
        assert_eq!(usage_without(usage, &[task(7.5), task(8.0)]).cores, 6.0);
    }
}
