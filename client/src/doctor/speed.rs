//! Names the nodes that are slow: beside their like nodes, beside their own past, or beside a floor.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Benchmark, Node};
use rollcall_support::text::counted;

use super::peers::Class;
use super::{Finding, Kind, median, quantile, sorted};

const SLOW: Kind = Kind::grave(
    "slow",
    "repeat with `rollcall bench` on the node; then check its cooling, power settings, DIMMs and CPU quota",
);
const UNCONFIRMED: Kind = Kind::mild(
    "unconfirmed",
    "a node is judged by three runs: run `rollcall bench --runs 3` on it",
);

/// How many runs in a row make a verdict.
const RUNS: usize = 3;
/// Halfway between sound and 10% slow, which runs with 2% of noise tell apart.
const LEAST_SHORTFALL: f64 = 0.055;
/// A node's own past is one node's noise at two times, in seasons that may differ.
const LEAST_DECLINE: f64 = 0.1;
/// What is worth a word after fewer runs.
const GLARING: f64 = 0.2;
/// How many standard deviations of sound nodes a slow one must be from them.
const DEVIATIONS: f64 = 3.5;
/// The built-in suites. The first three do not leave the processor.
const SUITES: [&str; 6] = ["flops", "integer", "solve", "triad", "latency", "disk"];
const TIME_UNITS: &str = "ns us µs ms s nsec usec msec sec secs seconds min minutes";
/// No processor of this century is slower.
const FLOORS: [(&str, f64); 4] = [
    ("flops.core", 0.2),
    ("flops.node", 0.2),
    ("triad.core", 0.2),
    ("triad.node", 0.2),
];

/// One node's runs of one benchmark, newest first, turned so that more is better.
struct Runs<'a> {
    /// Its place in the class.
    node: usize,
    benchmark: &'a Benchmark,
    is_time: bool,
    scores: Vec<f64>,
    /// The median of the last few.
    score: f64,
}

struct Evidence<'a> {
    runs: &'a Runs<'a>,
    /// The score that it should have.
    expected: f64,
    /// What that is taken from.
    beside: String,
}

impl<'a> Runs<'a> {
    fn of(node: usize, benchmark: &'a Benchmark) -> Option<Self> {
        let is_time = TIME_UNITS
            .split(' ')
            .any(|unit| benchmark.unit.as_deref() == Some(unit));
        let recent = benchmark
            .recent
            .iter()
            .flat_map(|recent| recent.split_whitespace())
            .filter_map(|value| value.parse().ok());
        let mut values: Vec<f64> = recent
            .filter(|value: &f64| value.is_finite())
            .take(64)
            .collect();
        values.extend(benchmark.value.filter(|_| values.is_empty()));
        let scores: Vec<_> = values
            .into_iter()
            .map(|value| turned(value, is_time))
            .collect();
        Some(Self {
            node,
            benchmark,
            is_time,
            score: median(scores.iter().copied().take(RUNS))?,
            scores,
        })
    }

    fn last(&self) -> &[f64] {
        &self.scores[..self.scores.len().min(RUNS)]
    }

    /// Each run must be low, and not only their median, so that a node that was mended is cleared at once.
    fn falls_short(&self, expected: f64, margin: f64) -> bool {
        let margin = if self.scores.len() < RUNS {
            margin.max(GLARING)
        } else {
            margin
        };
        self.score < expected * (1.0 - margin)
            && self
                .last()
                .iter()
                .all(|score| *score < expected * (1.0 - margin / 3.0))
    }
}

/// From a value to a score, and back. Nothing takes no time.
fn turned(value: f64, is_time: bool) -> f64 {
    if value <= 0.0 {
        0.0
    } else if is_time {
        1.0 / value
    } else {
        value
    }
}

/// The standard deviation of sound nodes' scores, as a share of them.
fn deviation(all: &[Runs<'_>], scores: &[f64]) -> f64 {
    // The slow half is left out, since it holds the faults. A quarter of a normal sample lies 0.674 above.
    let quartiles = quantile(scores, 0.5)
        .zip(quantile(scores, 0.75))
        .filter(|(middle, _)| scores.len() >= 8 && *middle > 0.0);
    let between = quartiles.map_or(0.0, |(middle, upper)| (upper / middle - 1.0) / 0.674);
    // Few nodes say little of that, but their own runs do. Three have a range of 1.59, and a median of 0.67.
    let range = |runs: &Runs<'_>| {
        Some(sorted(runs.last().iter().copied()))
            .filter(|last| last.len() == RUNS && runs.score > 0.0)
            .map(|last| (last[RUNS - 1] - last[0]) / runs.score)
    };
    let within = median(all.iter().filter_map(range)).map_or(0.0, |range| range / 1.59 * 0.67);
    between.max(within)
}

/// The median of sorted `scores` without one that equals `own`.
fn median_of_others(scores: &[f64], own: f64) -> Option<f64> {
    let (place, last) = (
        scores.partition_point(|score| *score < own),
        scores.len().checked_sub(2)?,
    );
    let other = |index: usize| scores[index + usize::from(index >= place)];
    Some((other(last / 2) + other(last.div_ceil(2))) / 2.0)
}

fn evidence<'a>(
    name: &str,
    all: &'a [Runs<'a>],
    floors: &BTreeMap<String, f64>,
) -> Vec<Evidence<'a>> {
    let scores = sorted(all.iter().map(|runs| runs.score));
    let (noise, peers) = (DEVIATIONS * deviation(all, &scores), all.len() - 1);
    // With few peers, their median is noisy too. No noise excuses half the speed.
    let margin = (noise.max(LEAST_SHORTFALL) * (1.0 + 1.57 / peers.max(1) as f64).sqrt()).min(0.4);
    let floor = floors.get(name).copied().or(FLOORS
        .iter()
        .find(|(own, _)| *own == name)
        .map(|(_, floor)| *floor));
    let judge = |runs: &'a Runs<'a>| {
        let by_peers =
            median_of_others(&scores, runs.score).filter(|usual| runs.falls_short(*usual, margin));
        let floor = floor.map_or(f64::MIN_POSITIVE, |floor| turned(floor, runs.is_time));
        let by_floor = runs
            .last()
            .iter()
            .all(|score| *score < floor)
            .then_some(floor);
        let earlier = runs.scores.get(RUNS..).unwrap_or_default().windows(RUNS);
        let past = earlier
            .filter_map(|three| median(three.iter().copied()))
            .reduce(f64::max);
        let by_past =
            past.filter(|past| runs.falls_short(*past, (noise * 1.4).clamp(LEAST_DECLINE, 0.4)));
        let standards = [
            (
                by_peers,
                format!("its {}", counted(peers as u64, "like node")),
            ),
            (by_floor, "the floor".into()),
            (by_past, "its own earlier runs".into()),
        ];
        standards.into_iter().find_map(|(expected, beside)| {
            Some(Evidence {
                runs,
                expected: expected?,
                beside,
            })
        })
    };
    all.iter().filter_map(judge).collect()
}

impl Evidence<'_> {
    fn name(&self) -> &str {
        self.runs.benchmark.name.as_deref().unwrap_or_default()
    }

    fn shortfall(&self) -> f64 {
        1.0 - self.runs.score / self.expected
    }

    fn describe(&self) -> String {
        let what = match self.name().split('.').next() {
            Some("flops") => "floating-point speed",
            Some("triad") => "memory bandwidth",
            Some("integer") => "integer speed",
            Some("solve") => "dense solve",
            _ => self.name(),
        };
        let [own, expected] =
            [self.runs.score, self.expected].map(|score| turned(score, self.runs.is_time));
        let runs = ["in its only run", "in both its runs", "three runs in a row"]
            [self.runs.last().len() - 1];
        let unit = self
            .runs
            .benchmark
            .unit
            .as_ref()
            .map(|unit| format!(" {unit}"))
            .unwrap_or_default();
        if self.runs.score == 0.0 {
            return format!("{what} measures nothing, {runs} ({}: 0{unit})", self.name());
        }
        let (percent, side) = (
            (own / expected - 1.0).abs() * 100.0,
            if self.runs.is_time { "over" } else { "under" },
        );
        let decimals = (2.0 - own.min(expected).log10().floor()).clamp(0.0, 6.0) as usize;
        format!(
            "{what} {percent:.0}% {side} {}, {runs} ({}: {own:.decimals$}{unit} against {expected:.decimals$})",
            self.beside,
            self.name()
        )
    }
}

/// One finding for a node, with its worst figure first.
fn finding(node: &Node, mut all: Vec<Evidence<'_>>) -> Option<Finding> {
    let is_confirmed = |evidence: &Evidence<'_>| evidence.runs.scores.len() >= RUNS;
    all.sort_by(|a, b| {
        is_confirmed(b)
            .cmp(&is_confirmed(a))
            .then(b.shortfall().total_cmp(&a.shortfall()))
    });
    let (worst, others) = all.split_first()?;
    let others: Vec<_> = others.iter().take(20).map(Evidence::name).collect();
    let also = if others.is_empty() {
        String::new()
    } else {
        format!("; also slow in {}", others.join(", "))
    };
    Some(
        if is_confirmed(worst) {
            SLOW
        } else {
            UNCONFIRMED
        }
        .at(node, worst.describe() + &also),
    )
}

pub(super) fn findings(classes: &[Class<'_>], floors: &BTreeMap<String, f64>) -> Vec<Finding> {
    let nodes: Vec<_> = classes
        .iter()
        .enumerate()
        .flat_map(|(class, own)| own.nodes.iter().map(move |node| (class, *node)))
        .collect();
    let mut by_benchmark = BTreeMap::<_, Vec<Runs<'_>>>::new();
    for (place, (class, (_, capability))) in nodes.iter().enumerate() {
        for runs in capability
            .benchmarks
            .iter()
            .filter_map(|benchmark| Runs::of(place, benchmark))
        {
            let name = runs.benchmark.name.as_deref().unwrap_or_default();
            let suite = name.split('.').next().unwrap_or_default();
            // What one core computes depends on its model alone. A whole node's figure goes with the cores that it
            // was measured on, and a plug-in's may go with the GPUs.
            let class =
                Some(class).filter(|_| !(name.ends_with(".core") && SUITES[..3].contains(&suite)));
            let cores = capability
                .usable_cores()
                .filter(|_| name.ends_with(".node"));
            let gpu = capability
                .gpus
                .first()
                .map(|gpu| &gpu.model)
                .filter(|_| !SUITES.contains(&suite));
            by_benchmark
                .entry((name, &runs.benchmark.unit, class, cores, gpu))
                .or_default()
                .push(runs);
        }
    }
    let mut by_node = BTreeMap::<usize, Vec<_>>::new();
    for evidence in by_benchmark
        .iter()
        .flat_map(|((name, ..), all)| evidence(name, all, floors))
    {
        by_node
            .entry(evidence.runs.node)
            .or_default()
            .push(evidence);
    }
    by_node
        .into_iter()
        .filter_map(|(place, all)| finding(nodes[place].1.0, all))
        .collect()
}
