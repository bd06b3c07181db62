//! Makes the slowest rank as fast as it can be, then uses the fewest nodes, then breaks ties at random.

use std::cmp::Reverse;

use super::Candidate;

/// Speeds within 10% count as equal, since benchmarks are no more exact than that.
const BAND: f64 = 0.9;

/// Gives out `ranks`, for which the candidates have room. Returns the least speed that was good enough.
pub(crate) fn place(candidates: &mut [Candidate], ranks: u32, rng: &mut fastrand::Rng) -> f64 {
    // An unmeasured node may be the slowest of all.
    let speed = |candidate: &Candidate| candidate.speed.unwrap_or(0.0);
    candidates.sort_unstable_by(|a, b| speed(b).total_cmp(&speed(a)).then(a.node.cmp(&b.node)));
    let mut room = 0;
    let slowest_needed = candidates.iter().find(|candidate| {
        room += u64::from(candidate.room);
        room >= ranks.into()
    });
    let least = slowest_needed.map_or(0.0, speed) * BAND;
    let fast_enough = candidates.partition_point(|candidate| speed(candidate) >= least);
    let candidates = &mut candidates[..fast_enough];

    rng.shuffle(candidates);
    candidates.sort_by_key(|candidate| Reverse(candidate.room));
    let mut left = ranks;
    for next in 0..candidates.len() {
        // Any node that holds the rest ends the job with as few nodes. Always taking the largest would send
        // every small job to one node.
        let enough = candidates[next..].partition_point(|candidate| candidate.room >= left);
        if enough > 0 {
            candidates[next + rng.usize(..enough)].ranks = left;
            break;
        }
        candidates[next].ranks = candidates[next].room;
        left -= candidates[next].room;
    }
    least
}
