//! Makes the slowest rank as fast as it can be, then uses the fewest nodes, then breaks ties at
//! random.

use super::candidate::{Candidate, fill_fewest_nodes};
use crate::speed::EQUAL_SPEED_RATIO;

/// The search for the best speed ends when its two bounds are within this ratio.
const SEARCH_PRECISION: f64 = 1.0 + 1e-6;

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, rng: &mut fastrand::Rng) {
    let fast_enough = best_speed(candidates, ranks) * EQUAL_SPEED_RATIO;
    for candidate in candidates.iter_mut() {
        candidate.is_too_slow = room_at(candidate, fast_enough) == 0;
    }
    // Any node that holds the remaining ranks ends the job with equally few nodes. The last one is
    // picked at random, because always taking the largest would send every small job to one node.
    fill_fewest_nodes(
        candidates,
        ranks,
        |candidate| room_at(candidate, fast_enough),
        |large_enough| rng.usize(..large_enough),
    );
}

/// The ranks that a node can run at `speed` or faster. An unmeasured node may be the slowest of
/// all, so it has room only at a speed of 0.
fn room_at(candidate: &Candidate, speed: f64) -> u32 {
    if speed == 0.0 {
        return candidate.room;
    }
    match candidate.speed {
        Some(own) if own.alone >= speed => candidate.room.min((own.total / speed) as u32),
        _ => 0,
    }
}

/// Whether all `ranks` can run at `speed` or faster.
fn all_fit_at(candidates: &[&Candidate], ranks: u32, speed: f64) -> bool {
    let mut room = 0;
    for candidate in candidates {
        room += u64::from(room_at(candidate, speed));
        if room >= ranks.into() {
            return true;
        }
    }
    false
}

/// The highest speed at which all ranks fit, or 0 if the measured nodes cannot hold them.
fn best_speed(candidates: &[Candidate], ranks: u32) -> f64 {
    // The answer lies between the speed of a rank on the slowest node when that is full, less a
    // margin for rounding, and the speed of a rank that is alone on the fastest node.
    let mut low = f64::MAX;
    let mut high = 0.0_f64;
    for candidate in candidates {
        if let Some(speed) = candidate.speed {
            low = low.min(speed.per_rank(candidate.room.max(1)) * 0.999);
            high = high.max(speed.alone);
        }
    }

    let mut contenders: Vec<&Candidate> = candidates.iter().collect();
    if high == 0.0 || !all_fit_at(&contenders, ranks, low) {
        return 0.0;
    }
    if all_fit_at(&contenders, ranks, high) {
        return high;
    }
    // Speeds can differ by orders of magnitude, so the search halves their ratio.
    while high / low > SEARCH_PRECISION {
        let middle = low.sqrt() * high.sqrt();
        if all_fit_at(&contenders, ranks, middle) {
            low = middle;
            contenders.retain(|candidate| candidate.speed.is_some_and(|speed| speed.alone >= low));
        } else {
            high = middle;
        }
    }
    low
}
