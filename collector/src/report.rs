//! What a node's report makes of the node: which of its figures are believed, and its state.

use std::sync::Arc;

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{
    Availability, Document, Node, NodeState, Status, Unavailable, UnavailableCode,
};
use rollcall_support::text::excerpt;

/// A sample that a daemon itself calls older than this is not trusted, however promptly it came.
const MAX_SAMPLE_AGE_MS: u64 = 10_000;
/// No machine has more cores than this.
const MAX_CORES: f64 = 1e6;
/// The most claims of one node that are counted, and the most cores that they may name together.
/// A few bytes can name thousands of cores, so the limit on a reply's size does not bound the work.
pub(crate) const MAX_CLAIMS: usize = 10_000;
const MAX_CLAIMED_CORE_IDS: usize = 100_000;

/// Gives `node` the sections of a report that has just come, and the state that follows from them.
pub(crate) fn take_report(node: &mut Node, report: Document) {
    node.status = report.status;
    node.availability = report.availability;
    if let Some(availability) = &mut node.availability {
        drop_impossible_figures(availability);
        drop_excessive_claims(availability);
    }
    node.pids = None;
    node.mounts = None;
    if let Some(proc) = report.proc {
        node.pids = proc.pids;
        node.mounts = proc.mounts;
    }
    node.age_ms = Some(0);
    (node.state, node.reason) = state_and_reason(node);
}

/// The state of a node whose report has just come, and why that is not `up`.
fn state_and_reason(node: &Node) -> (NodeState, Option<String>) {
    if let Some(availability) = &node.availability
        && let Some(sample_age_ms) = availability.age_ms
        && sample_age_ms > MAX_SAMPLE_AGE_MS
    {
        let reason = format!("its sample is {} s old", sample_age_ms / 1000);
        return (NodeState::Late, Some(reason));
    }
    let (state, reason) = readiness(node.status.as_deref());
    if state == NodeState::Up
        && let Some(gap) = gap_in_claims(node)
    {
        return (NodeState::Unready, Some(excerpt(&gap.to_string(), 300)));
    }
    (state, reason)
}

/// Why the node cannot tell what its jobs hold, if it cannot.
fn gap_in_claims(node: &Node) -> Option<&Unavailable> {
    let mut gaps = node.availability.as_ref()?.unavailable.iter();
    gaps.find(|gap| gap.source.as_deref() == Some(Unavailable::CLAIMS))
}

/// The state and the reason of a node whose reports are fresh, by what it says of itself.
fn readiness(status: Option<&Status>) -> (NodeState, Option<String>) {
    let Some(status) = status else {
        let reason = "it answers, but reports no status; is it rollcalld?".into();
        return (NodeState::Unready, Some(reason));
    };
    let Some(obstacle) = status.obstacle() else {
        return (NodeState::Up, None);
    };
    let state = match status.drain {
        Some(_) => NodeState::Drained,
        None => NodeState::Unready,
    };
    (state, Some(excerpt(&obstacle, 300)))
}

/// Makes a number of free cores that cannot be true unknown.
fn drop_impossible_figures(availability: &mut Arc<Availability>) {
    if let Some(cores) = availability.free_cores()
        && !(0.0..=MAX_CORES).contains(&cores)
        && let Some(cpu) = &mut Arc::make_mut(availability).cpu
    {
        cpu.free_cores = None;
    }
}

/// Replaces claims that are too many to count with a gap.
fn drop_excessive_claims(availability: &mut Arc<Availability>) {
    let claims = &availability.claims;
    let core_ids = claims.iter().filter_map(|claim| claim.core_ids.as_ref());
    if claims.len() <= MAX_CLAIMS && core_ids.map(IdSet::len).sum::<usize>() <= MAX_CLAIMED_CORE_IDS
    {
        return;
    }
    let reason = format!(
        "it reports over {MAX_CLAIMS} of them, or over {MAX_CLAIMED_CORE_IDS} cores in them"
    );
    let gap = Unavailable::new(Unavailable::CLAIMS, UnavailableCode::Failed, reason);
    let availability = Arc::make_mut(availability);
    availability.claims = Vec::new();
    availability.claims_age_ms = None;
    availability.unavailable.push(gap);
}
