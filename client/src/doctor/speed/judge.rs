//! Decides which of some like nodes are slow in one benchmark, allowing for its noise.

use super::runs::Runs;
use super::shortfall::{Shortfall, Standard, Subject};
use crate::doctor::statistics::{median, median_of_others, quantile, sorted};

/// A slow node lies this many standard deviations under the sound ones.
const DEVIATIONS: f64 = 3.5;
/// The least margin against peers. It lies halfway between sound and 10% slow, which runs with 2%
/// of noise can tell apart.
const MIN_PEER_MARGIN: f64 = 0.055;
/// Sound cards of one model differ more, since each sets its clock by its own heat and power.
const MIN_CARD_MARGIN: f64 = 0.1;
/// The least margin against a node's own past. It is wider, because the past may have been
/// measured in another season.
const MIN_PAST_MARGIN: f64 = 0.1;
/// No noise excuses half the speed.
const MAX_MARGIN: f64 = 0.4;
/// With fewer nodes, their quartiles say too little of the noise.
const MIN_NODES_FOR_QUARTILES: usize = 8;

// These hold for a normal distribution, in standard deviations.
const UPPER_QUARTILE: f64 = 0.674;
const TYPICAL_RANGE_OF_THREE: f64 = 1.59;
const DEVIATION_OF_MEDIAN_OF_THREE: f64 = 0.67;
/// The variance of the median of `n` normal values is this over `n`, times that of one value.
const VARIANCE_OF_MEDIAN: f64 = 1.57;
/// The difference of two equally noisy values is this much noisier than either.
const NOISE_OF_DIFFERENCE: f64 = 1.4;

/// Judges the runs of one benchmark on like nodes or cards. There must be at least one.
pub(super) fn shortfalls<'a>(
    all: &'a [Runs<'a>],
    subject: Subject,
    user_floor: Option<f64>,
) -> Vec<Shortfall<'a>> {
    let judge = Judge::new(all, subject, user_floor);
    all.iter()
        .filter_map(|runs| {
            judge
                .against_peers(runs)
                .or_else(|| judge.against_floor(runs))
                .or_else(|| judge.against_own_past(runs))
        })
        .collect()
}

struct Judge {
    subject: Subject,
    /// Each node's score, in ascending order.
    scores: Vec<f64>,
    /// The share by which a node may fall short of its peers.
    peer_margin: f64,
    /// The share by which a node may fall short of its own past.
    past_margin: f64,
    /// In the benchmark's unit.
    user_floor: Option<f64>,
}

impl Judge {
    fn new(all: &[Runs<'_>], subject: Subject, user_floor: Option<f64>) -> Self {
        let scores = sorted(all.iter().map(|runs| runs.score));
        let deviation = deviation_between_nodes(&scores).max(deviation_between_runs(all));
        let noise = DEVIATIONS * deviation;

        // The median of few peers is noisy itself.
        let peers = (all.len() - 1).max(1);
        let widening = (1.0 + VARIANCE_OF_MEDIAN / peers as f64).sqrt();
        let min_margin = match subject {
            Subject::Node => MIN_PEER_MARGIN,
            Subject::Card => MIN_CARD_MARGIN,
        };
        Self {
            subject,
            scores,
            peer_margin: (noise.max(min_margin) * widening).min(MAX_MARGIN),
            past_margin: (noise * NOISE_OF_DIFFERENCE).clamp(MIN_PAST_MARGIN, MAX_MARGIN),
            user_floor,
        }
    }

    fn against_peers<'a>(&self, runs: &'a Runs<'a>) -> Option<Shortfall<'a>> {
        let expected = median_of_others(&self.scores, runs.score)?;
        let is_slow = runs.fall_short_of(expected, self.peer_margin);
        is_slow.then_some(Shortfall {
            runs,
            standard: Standard::Peers(self.scores.len() - 1, self.subject),
            expected,
        })
    }

    fn against_floor<'a>(&self, runs: &'a Runs<'a>) -> Option<Shortfall<'a>> {
        let expected = match self.user_floor.or(built_in_floor(runs.name)) {
            Some(floor) => runs.score_of(floor),
            // Any benchmark must at least give more than nothing.
            None => f64::MIN_POSITIVE,
        };
        runs.are_all_below(expected).then_some(Shortfall {
            runs,
            standard: Standard::Floor,
            expected,
        })
    }

    fn against_own_past<'a>(&self, runs: &'a Runs<'a>) -> Option<Shortfall<'a>> {
        let expected = runs.best_earlier_score()?;
        let is_slow = runs.fall_short_of(expected, self.past_margin);
        is_slow.then_some(Shortfall {
            runs,
            standard: Standard::OwnPast,
            expected,
        })
    }
}

/// No processor of this century gives less, in GFLOP/s or GB/s.
fn built_in_floor(benchmark: &str) -> Option<f64> {
    match benchmark {
        "flops.core" | "flops.node" | "triad.core" | "triad.node" => Some(0.2),
        _ => None,
    }
}

/// Estimates the standard deviation of sound nodes' scores, as a share of them. Only the faster
/// half counts, because the slower half holds the faults.
fn deviation_between_nodes(sorted_scores: &[f64]) -> f64 {
    if sorted_scores.len() >= MIN_NODES_FOR_QUARTILES
        && let Some(middle) = quantile(sorted_scores, 0.5)
        && let Some(upper) = quantile(sorted_scores, 0.75)
        && middle > 0.0
    {
        (upper / middle - 1.0) / UPPER_QUARTILE
    } else {
        0.0
    }
}

/// Estimates the same from how each node's runs differ, which works with few nodes too.
fn deviation_between_runs(all: &[Runs<'_>]) -> f64 {
    match median(all.iter().filter_map(Runs::relative_range)) {
        Some(range) => range / TYPICAL_RANGE_OF_THREE * DEVIATION_OF_MEDIAN_OF_THREE,
        None => 0.0,
    }
}
