//! Finds the nodes that are slow: beside their like nodes, beside a floor, or beside their own
//! past.

pub(super) mod gpus;
mod judge;
mod runs;
mod shortfall;

use std::collections::BTreeMap;

use rollcall_schemas::model::{Capability, Node};

use self::runs::Runs;
use self::shortfall::{Shortfall, Subject};
use super::finding::{Finding, Kind};
use super::peers::Class;

const SLOW: Kind = Kind::suspect(
    "slow",
    "repeat with `rollcall bench -w NODE`; \
     then check its cooling, power settings, DIMMs and CPU quota",
);
const UNCONFIRMED: Kind = Kind::advisory(
    "unconfirmed",
    "a node is judged by three runs: run `rollcall bench --runs 3 -w NODE`",
);

const UNMEASURED: Kind = Kind::advisory(
    "unmeasured",
    "measure it with `rollcall bench --runs 3 -w NODE`",
);

/// The built-in suites whose work does not leave the processor.
const PROCESSOR_SUITES: [&str; 3] = ["flops", "integer", "solve"];
const OTHER_BUILT_IN_SUITES: [&str; 3] = ["triad", "latency", "disk"];

/// Judges the classes of one model of processor. A node gets one finding at most.
pub(super) fn findings(classes: &[Class<'_>], floors: &BTreeMap<String, f64>) -> Vec<Finding> {
    let mut nodes = Vec::new();
    let mut comparisons = BTreeMap::<Comparison<'_>, Vec<Runs<'_>>>::new();
    for (class_index, class) in classes.iter().enumerate() {
        for member in &class.members {
            let node_index = nodes.len();
            nodes.push(member.node);
            for benchmark in member.capability.own_benchmarks() {
                if let Some(runs) = Runs::of(node_index, benchmark) {
                    let comparison = Comparison::of(&runs, class_index, member.capability);
                    comparisons.entry(comparison).or_default().push(runs);
                }
            }
        }
    }

    let mut by_node = BTreeMap::<usize, Vec<Shortfall<'_>>>::new();
    for (comparison, all_runs) in &comparisons {
        let user_floor = floors.get(comparison.benchmark).copied();
        for shortfall in judge::shortfalls(all_runs, Subject::Node, user_floor) {
            let node_index = shortfall.runs.owner;
            by_node.entry(node_index).or_default().push(shortfall);
        }
    }

    by_node
        .into_iter()
        .filter_map(|(node_index, shortfalls)| finding(nodes[node_index], shortfalls))
        .collect()
}

/// A floor would pass in silence a node that has no figure for it.
pub(super) fn unmeasured(node: &Node, floors: &BTreeMap<String, f64>) -> Option<Finding> {
    let capability = node.capability.as_ref()?;
    let names = floors.keys().map(String::as_str);
    let is_measured = |name: &str| {
        let mut benchmarks = capability.benchmarks.iter();
        benchmarks.any(|benchmark| benchmark.name.as_deref() == Some(name))
    };
    let missing: Vec<_> = names.filter(|name| !is_measured(name)).collect();
    if missing.is_empty() {
        return None;
    }
    let message = format!(
        "it has no figure for the floor on {}",
        missing.join(" and ")
    );
    Some(UNMEASURED.on(node, message))
}

/// Figures are compared with each other if all of this is the same. What does not bear on a
/// benchmark is left out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Comparison<'a> {
    benchmark: &'a str,
    unit: Option<&'a str>,
    class_index: Option<usize>,
    usable_cores: Option<u32>,
    first_gpu: Option<GpuModel<'a>>,
}

/// The model of a card, which may be unknown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GpuModel<'a>(Option<&'a str>);

impl<'a> Comparison<'a> {
    fn of(runs: &Runs<'a>, class_index: usize, capability: &'a Capability) -> Self {
        let mut comparison = Self {
            benchmark: runs.name,
            unit: runs.unit,
            class_index: Some(class_index),
            usable_cores: None,
            first_gpu: None,
        };
        let is_processor_suite = PROCESSOR_SUITES.contains(&runs.suite());
        let is_built_in = is_processor_suite || OTHER_BUILT_IN_SUITES.contains(&runs.suite());

        // What one core computes depends on the processor alone.
        if is_processor_suite && runs.name.ends_with(".core") {
            comparison.class_index = None;
        }
        // A whole node's figure depends on the cores that it was measured on.
        if runs.name.ends_with(".node") {
            comparison.usable_cores = capability.usable_cores();
        }
        // A plug-in may measure the GPUs.
        if !is_built_in && let Some(gpu) = capability.gpus.first() {
            comparison.first_gpu = Some(GpuModel(gpu.model.as_deref()));
        }
        comparison
    }
}

fn finding(node: &Node, shortfalls: Vec<Shortfall<'_>>) -> Option<Finding> {
    let summary = shortfall::summary(shortfalls)?;
    let kind = if summary.is_confirmed {
        SLOW
    } else {
        UNCONFIRMED
    };
    Some(kind.on(node, summary.message))
}
