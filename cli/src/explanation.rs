//! The lines of `--explain`, and those that give each node's reason.

use std::collections::BTreeSet;

use rollcall_client::model::{Fault, GpuCapability};
use rollcall_client::{Assignment, Bytes, Placement, Rejection};
use rollcall_schemas::nodeset::{fold, fold_by};
use rollcall_support::text::{counted, excerpt};

/// The nodes that were taken with their GPUs, the others, and a summary.
pub fn of(placement: &Placement) -> Vec<String> {
    let taken = placement.nodes.iter().map(|node| {
        let ranks = counted(node.slots.into(), "rank");
        let text = format!("takes {ranks}, with room for {}", node.room);
        (&*node.name, text)
    });
    let gpus = placement.nodes.iter().flat_map(|node| {
        let texts = gpus_of(node, placement).into_iter();
        texts.map(|text| (&*node.name, text))
    });
    let ranks = counted(placement.ranks().into(), "rank");
    let nodes = counted(placement.nodes.len() as u64, "node");

    let mut lines = folded_lines(taken);
    lines.extend(folded_lines(gpus));
    lines.extend(reasons(&placement.spare));
    lines.extend(reasons(&placement.rejected));
    lines.push(format!("{ranks} on {nodes}"));
    lines
}

/// What a user should know of a placement, though it fulfils the request. `node_flags` name
/// the nodes in another command.
pub fn warnings(placement: &Placement, node_flags: &str) -> Vec<String> {
    let mut troubles = Vec::new();
    let mut vendors = BTreeSet::new();
    for node in &placement.nodes {
        let capability = node.node.capability.iter();
        let mut gaps = capability.flat_map(|capability| &capability.unavailable);
        if gaps.any(|gap| gap.fault == Some(Fault::WrongResult)) {
            let text = format!(
                "a benchmark has computed a wrong result there; see `rollcall doctor{node_flags}`"
            );
            troubles.push((&*node.name, text));
        } else if let Some(finding) = node.node.suspicion() {
            let text = format!(
                "taken though a suspect, since the others do not suffice: {}",
                excerpt(&finding.message, 200)
            );
            troubles.push((&*node.name, text));
        }
        let gpus = node.gpus.iter().filter_map(|uuid| node.gpu_facts(uuid));
        vendors.extend(gpus.filter_map(|gpu| gpu.vendor.as_deref()));
    }

    let mut lines = folded_lines(troubles.into_iter());
    let passed_over = placement
        .spare
        .iter()
        .filter(|node| node.code() == "suspect");
    let passed_over = fold(passed_over.map(|node| &*node.name));
    if !passed_over.is_empty() {
        lines.push(format!(
            "kept off the suspects {}; see `rollcall doctor{node_flags}`",
            excerpt(&passed_over, 200)
        ));
    }
    if vendors.len() > 1 {
        lines.push("the job's GPUs are of several vendors; --gpu-model keeps to one".into());
    }
    let prefixed = lines.iter().map(|line| format!("rollcall: {line}"));
    prefixed.collect()
}

pub fn reasons(rejections: &[Rejection]) -> Vec<String> {
    folded_lines(rejections.iter().map(|node| (&*node.name, node.reason())))
}

/// A text such as `GPU 1, NVIDIA A10G: 22.4 GiB, 31200 GFLOP/s, 480 GB/s` for each of the node's.
fn gpus_of(node: &Assignment, placement: &Placement) -> Vec<String> {
    let mut texts = Vec::new();
    for uuid in node.distinct_gpus() {
        let Some(gpu) = node.gpu_facts(&uuid) else {
            continue;
        };
        let mut text = match gpu.index {
            Some(index) => format!("GPU {index}"),
            None => uuid.clone(),
        };
        if let Some(model) = &gpu.model {
            text += &format!(", {}", excerpt(model, 60));
        }
        let memory = gpu.memory_bytes.map(|bytes| Bytes(bytes).to_string());
        let facts: Vec<_> = memory.into_iter().chain([speed(gpu, placement)]).collect();
        text += &format!(": {}", facts.join(", "));
        if placement.ranks_per_gpu.is_some() {
            let ranks = node.gpus.iter().filter(|own| **own == uuid).count();
            text += &format!("; a share for {}", counted(ranks as u64, "rank"));
        }
        texts.push(text);
    }
    texts
}

fn speed(gpu: &GpuCapability, placement: &Placement) -> String {
    match gpu.benchmark("flops").zip(gpu.benchmark("triad")) {
        Some((flops, triad)) => format!("{flops:.0} GFLOP/s, {triad:.0} GB/s"),
        None if placement.unmeasured_gpus => "unmeasured".into(),
        None => "as fast as others of its model".into(),
    }
}

/// A line for each distinct text, which starts with the nodes that have that text.
fn folded_lines<'a>(texts_by_node: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    fold_by(texts_by_node)
        .into_iter()
        .map(|(names, text)| format!("{names}: {text}"))
        .collect()
}
