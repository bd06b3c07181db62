//! Places more ranks than there are free cores: each further rank goes where cores are then shared least.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rollcall_schemas::model::Cluster;

use super::Candidate;

pub(crate) fn place(candidates: &mut [Candidate], ranks: u32, cluster: &Cluster, cores: u32) {
    candidates
        .iter_mut()
        .for_each(|candidate| candidate.ranks = candidate.room);
    let crowding = |candidate: &Candidate| {
        let node = &cluster.nodes[candidate.node];
        let usable = f64::from(
            node.capability
                .as_ref()
                .and_then(|all| all.usable_cores())
                .unwrap_or(1)
                .max(1),
        );
        let beyond = f64::from(candidate.ranks + 1 - candidate.room) * f64::from(cores);
        // The bits of positive numbers are in their order.
        Reverse((beyond / usable).to_bits())
    };
    let has_more = |candidate: &Candidate| candidate.ranks < candidate.crowded_room;
    let mut next: BinaryHeap<_> = candidates
        .iter()
        .zip(0..)
        .filter(|(one, _)| has_more(one))
        .map(|(one, place)| (crowding(one), place))
        .collect();
    for _ in candidates
        .iter()
        .map(|candidate| candidate.room)
        .sum::<u32>()..ranks
    {
        let Some((_, place)) = next.pop() else { return };
        let candidate: &mut Candidate = &mut candidates[place];
        candidate.ranks += 1;
        next.extend(has_more(candidate).then(|| (crowding(candidate), place)));
    }
}
