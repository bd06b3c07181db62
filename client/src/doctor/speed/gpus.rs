//! Finds the GPUs that are slow: beside the cluster's other cards of their model, or beside their
//! own past.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Cluster, GpuCapability};
use rollcall_support::text::excerpt;

use super::judge;
use super::runs::Runs;
use super::shortfall::{self, Shortfall, Subject};
use crate::doctor::finding::{Finding, Kind};

const SLOW_GPU: Kind = Kind::suspect(
    "slow_gpu",
    "repeat with `rollcall bench gpu -w NODE`; \
     then check the card's cooling, power limit and clocks with the vendor's tool",
);
const UNCONFIRMED: Kind = Kind::advisory(
    "unconfirmed",
    "a card is judged by three runs: run `rollcall bench gpu --runs 3 -w NODE`",
);

/// Figures are compared with each other if all of this is the same.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Comparison<'a> {
    benchmark: &'a str,
    unit: Option<&'a str>,
    model: Model<'a>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Model<'a> {
    /// One name may stand for cards with more or less memory, on a wider or narrower bus.
    Named { name: &'a str, memory_gib: u64 },
    /// The card with this number has no peers.
    Unknown(usize),
}

/// A card gets one finding at most.
pub(in crate::doctor) fn findings(cluster: &Cluster) -> Vec<Finding> {
    let mut cards = Vec::new();
    for node in &cluster.nodes {
        let gpus = node
            .capability
            .iter()
            .flat_map(|capability| &capability.gpus);
        cards.extend(gpus.map(|gpu| (node, gpu)));
    }

    let mut comparisons = BTreeMap::<Comparison<'_>, Vec<Runs<'_>>>::new();
    for (number, (_, gpu)) in cards.iter().enumerate() {
        for runs in gpu
            .benchmarks
            .iter()
            .filter_map(|figure| Runs::of(number, figure))
        {
            let comparison = Comparison {
                benchmark: runs.name,
                unit: runs.unit,
                model: Model::of(gpu, number),
            };
            comparisons.entry(comparison).or_default().push(runs);
        }
    }

    let mut by_card = BTreeMap::<usize, Vec<Shortfall<'_>>>::new();
    for all_runs in comparisons.values() {
        for shortfall in judge::shortfalls(all_runs, Subject::Card, None) {
            by_card
                .entry(shortfall.runs.owner)
                .or_default()
                .push(shortfall);
        }
    }

    let mut findings = Vec::new();
    for (number, shortfalls) in by_card {
        let (node, gpu) = cards[number];
        if let Some(summary) = shortfall::summary(shortfalls) {
            let kind = if summary.is_confirmed {
                SLOW_GPU
            } else {
                UNCONFIRMED
            };
            findings.push(kind.on(node, format!("{}: {}", name_of(gpu), summary.message)));
        }
    }
    findings
}

impl<'a> Model<'a> {
    fn of(gpu: &'a GpuCapability, number: usize) -> Self {
        // Rounding to 4 GiB hides what error correction or a driver takes of the memory.
        let memory_gib = (gpu.memory_bytes.unwrap_or(0) >> 30).saturating_add(2) / 4 * 4;
        match &gpu.model {
            Some(name) => Self::Named { name, memory_gib },
            None => Self::Unknown(number),
        }
    }
}

/// Such as `GPU 1 (NVIDIA A10G, GPU-0f3e...)`.
fn name_of(gpu: &GpuCapability) -> String {
    let names = [&gpu.model, &gpu.uuid].into_iter().flatten();
    let names: Vec<_> = names.map(|name| excerpt(name, 60)).collect();
    match gpu.index {
        Some(index) => format!("GPU {index} ({})", names.join(", ")),
        None => format!("a GPU ({})", names.join(", ")),
    }
}
