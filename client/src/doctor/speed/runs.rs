//! One node's or one card's runs of one benchmark, as scores.
//!
//! A score is a benchmark's value, turned so that more is always better: the score of a time is
//! its reciprocal.

use rollcall_schemas::model::Benchmark;

use crate::doctor::statistics::{median, sorted};

/// A node is judged by this many runs in a row.
const JUDGED_RUNS: usize = 3;
/// With fewer runs, only a shortfall of this share or more is reported.
const GLARING_SHORTFALL: f64 = 0.2;
/// Runs beyond this many are ignored, however many a node sends.
const MAX_RUNS: usize = 64;
const TIME_UNITS: [&str; 13] = [
    "ns", "us", "µs", "ms", "s", "nsec", "usec", "msec", "sec", "secs", "seconds", "min", "minutes",
];

pub(super) struct Runs<'a> {
    /// Tells the node or the card from the others that it is compared with.
    pub(super) owner: usize,
    /// The benchmark's name, such as `triad.node`.
    pub(super) name: &'a str,
    pub(super) unit: Option<&'a str>,
    pub(super) is_time: bool,
    /// The score of each run, newest first. There is at least one.
    scores: Vec<f64>,
    /// The median of the latest scores, which stands for the node.
    pub(super) score: f64,
}

impl<'a> Runs<'a> {
    /// Returns `None` if the benchmark has no value.
    pub(super) fn of(owner: usize, benchmark: &'a Benchmark) -> Option<Self> {
        let recent = benchmark.recent.as_deref().unwrap_or_default();
        let mut values: Vec<f64> = recent
            .split_whitespace()
            .filter_map(|value| value.parse().ok())
            .filter(|value: &f64| value.is_finite())
            .take(MAX_RUNS)
            .collect();
        if values.is_empty() {
            values.push(benchmark.value?);
        }

        let unit = benchmark.unit.as_deref();
        let is_time = unit.is_some_and(|unit| TIME_UNITS.contains(&unit));
        let scores: Vec<f64> = values.iter().map(|value| turn(*value, is_time)).collect();
        Some(Self {
            owner,
            name: benchmark.name.as_deref().unwrap_or_default(),
            unit,
            is_time,
            score: median(scores.iter().copied().take(JUDGED_RUNS))?,
            scores,
        })
    }

    /// The first part of the name, such as `triad`.
    pub(super) fn suite(&self) -> &'a str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// The score that a value of this benchmark would get.
    pub(super) fn score_of(&self, value: f64) -> f64 {
        turn(value, self.is_time)
    }

    /// The value, in the benchmark's unit, that a score stands for.
    pub(super) fn value_of(&self, score: f64) -> f64 {
        turn(score, self.is_time)
    }

    /// Whether there are enough runs to call the node slow.
    pub(super) fn are_enough(&self) -> bool {
        self.scores.len() >= JUDGED_RUNS
    }

    /// The scores that the node is judged by.
    pub(super) fn latest(&self) -> &[f64] {
        &self.scores[..self.scores.len().min(JUDGED_RUNS)]
    }

    /// The range of the latest scores, as a share of their median.
    pub(super) fn relative_range(&self) -> Option<f64> {
        if !self.are_enough() || self.score <= 0.0 {
            return None;
        }
        let latest = sorted(self.latest().iter().copied());
        Some((latest[JUDGED_RUNS - 1] - latest[0]) / self.score)
    }

    /// The best score that the node had before the latest runs.
    pub(super) fn best_earlier_score(&self) -> Option<f64> {
        let earlier = self.scores.get(JUDGED_RUNS..)?;
        earlier
            .windows(JUDGED_RUNS)
            .filter_map(|runs| median(runs.iter().copied()))
            .reduce(f64::max)
    }

    /// Whether the score is under `expected` by more than the share `margin`.
    pub(super) fn fall_short_of(&self, expected: f64, margin: f64) -> bool {
        let margin = if self.are_enough() {
            margin
        } else {
            margin.max(GLARING_SHORTFALL)
        };
        // Each run must be somewhat low too, so that one good run clears a node that was mended.
        self.score < expected * (1.0 - margin)
            && self.are_all_below(expected * (1.0 - margin / 3.0))
    }

    /// Whether each of the latest scores is under `limit`.
    pub(super) fn are_all_below(&self, limit: f64) -> bool {
        self.latest().iter().all(|score| *score < limit)
    }
}

/// Turns a value into a score, or a score back into a value. Nothing takes no time, so a time of 0
/// is a failed measurement, and gets the worst score.
fn turn(number: f64, is_time: bool) -> f64 {
    if number <= 0.0 {
        0.0
    } else if is_time {
        1.0 / number
    } else {
        number
    }
}
