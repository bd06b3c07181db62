//! Makes the slowest rank as fast as it can be, then uses the fewest nodes, then breaks ties at random.

use super::{Candidate, fewest};

/// Speeds within 10% count as equal, since benchmarks are no more exact than that.
const BAND: f64 = 0.9;

/// The ranks that it can run at `speed` or faster. An unmeasured node may be the slowest of all.
fn room_at(candidate: &Candidate, speed: f64) -> u32 {
    match candidate.speed {
        _ if speed == 0.0 => candidate.room,
        Some(own) if own.alone >= speed => candidate.room.min((own.shared / speed) as u32),
        _ => 0,
    }
}

/// The highest speed at which all ranks fit.
fn best_speed(candidates: &[Candidate], ranks: u32) -> f64 {
    let fits = |candidates: &[&Candidate], speed: f64| {
        let mut room = 0;
        candidates.iter().any(|candidate| {
            room += u64::from(room_at(candidate, speed));
            room >= ranks.into()
        })
    };
    let mut rivals: Vec<_> = candidates.iter().collect();
    let speeds = candidates.iter().filter_map(|candidate| {
        Some((
            candidate.speed?.with(candidate.room.max(1)),
            candidate.speed?.alone,
        ))
    });
    let (mut low, mut high) = speeds.fold((f64::MAX, 0.0_f64), |(low, high), (slow, fast)| {
        (low.min(slow * 0.999), high.max(fast))
    });
    if high == 0.0 || !fits(&rivals, low) {
        return 0.0;
    }
    if fits(&rivals, high) {
        return high;
    }
    while high / low > 1.0 + 1e-6 {
        let middle = low.sqrt() * high.sqrt();
        if fits(&rivals, middle) {
            low = middle;
            rivals.retain(|candidate| candidate.speed.is_some_and(|speed| speed.alone >= low));
        } else {
            high = middle;
        }
    }
    low
}

pub(super) fn place(candidates: &mut [Candidate], ranks: u32, rng: &mut fastrand::Rng) {
    let least = best_speed(candidates, ranks) * BAND;
    candidates
        .iter_mut()
        .for_each(|candidate| candidate.is_too_slow = room_at(candidate, least) == 0);
    // Any node that holds the rest ends the job with as few nodes. Always taking the largest would send every
    // small job to one node.
    fewest(
        candidates,
        |candidate| room_at(candidate, least),
        ranks,
        |enough| rng.usize(..enough),
    );
}
