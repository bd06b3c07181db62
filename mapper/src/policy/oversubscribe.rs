//! Places more ranks than there are free cores. Each further rank goes to the node whose cores are
//! then shared least.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::candidate::Candidate;
use crate::nodes::Nodes;

pub(crate) fn place(
    candidates: &mut [Candidate],
    ranks: u32,
    nodes: Nodes<'_>,
    cores_per_rank: u32,
) {
    let mut placed = 0;
    let mut least_crowded = BinaryHeap::with_capacity(candidates.len());
    for (index, candidate) in candidates.iter_mut().enumerate() {
        candidate.ranks = candidate.room;
        placed += candidate.room;
        if let Some(crowding) = crowding_with_one_more(candidate, nodes, cores_per_rank) {
            least_crowded.push((Reverse(crowding), index));
        }
    }
    for _ in placed..ranks {
        let Some((_, index)) = least_crowded.pop() else {
            return;
        };
        let candidate = &mut candidates[index];
        candidate.ranks += 1;
        if let Some(crowding) = crowding_with_one_more(candidate, nodes, cores_per_rank) {
            least_crowded.push((Reverse(crowding), index));
        }
    }
}

/// A sort key for how crowded the node would be with one more rank: the cores that it would then
/// lack, as a part of its usable cores. It is `None` if the node can take no more.
fn crowding_with_one_more(
    candidate: &Candidate,
    nodes: Nodes<'_>,
    cores_per_rank: u32,
) -> Option<u64> {
    if candidate.ranks >= candidate.oversubscribed_room {
        return None;
    }
    let capability = nodes.get(candidate.node_index).capability.as_ref();
    let usable_cores = capability.and_then(|capability| capability.usable_cores());
    let excess_ranks = candidate.ranks + 1 - candidate.room;
    let excess_cores = f64::from(excess_ranks) * f64::from(cores_per_rank);
    let crowding = excess_cores / f64::from(usable_cores.unwrap_or(1).max(1));
    // The bits of positive floats sort as the numbers do, and unlike floats they are `Ord`.
    Some(crowding.to_bits())
}
