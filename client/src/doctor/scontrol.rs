//! Turns findings into commands for Slurm.

use std::collections::{BTreeMap, HashMap, HashSet};

use rollcall_schemas::model::{Cluster, Node, NodeState, SlurmNode};
use rollcall_schemas::nodeset::{fold_for_slurm, is_host_name};

use super::finding::{Finding, KINDS_OF_DOUBT};
use super::peers;
use crate::slurm::{Change, Drainer, is_drained_by_slurm, kinds_in};

/// The kinds of fault that show only beside like nodes.
const KINDS_BY_COMPARISON: [&str; 7] = [
    "missing_cores",
    "missing_gpus",
    "missing_memory",
    "restricted",
    "slow",
    "slow_gpu",
    "slow_link",
];

/// The commands that would drain the suspect nodes in Slurm. None is run.
///
/// Each first asks `sinfo`, and leaves a node alone that is drained or down already. Its reason names
/// only the kinds of fault, so nothing that a node says can reach the shell that runs it.
pub fn scontrol_commands(findings: &[Finding]) -> Vec<String> {
    let mut findings_by_node = BTreeMap::<&str, Vec<&Finding>>::new();
    for finding in findings {
        findings_by_node
            .entry(&finding.node)
            .or_default()
            .push(finding);
    }

    let mut commands = Vec::new();
    for (name, findings) in findings_by_node {
        // To Slurm, `localhost` is whichever node the command happens to run on.
        if name == "localhost" || !is_host_name(name) {
            continue;
        }
        if let Some(reason) = reason_for(&findings) {
            let drain = command(&Change::Drain(reason), name);
            commands.push(format!("sinfo -ahR -n '{name}' | grep -q . || {drain}"));
        }
    }
    commands
}

/// The commands that would bring Slurm's drains into line with `findings`, for a `cluster` that has
/// Slurm's word. They drain the suspects, and resume the nodes that the doctor has drained and that
/// are sound again.
#[doc(hidden)]
pub fn scontrol_changes(cluster: &Cluster, findings: &[Finding]) -> Vec<String> {
    let mut findings_by_node = HashMap::<&str, Vec<&Finding>>::new();
    for finding in findings {
        findings_by_node
            .entry(&finding.node)
            .or_default()
            .push(finding);
    }
    let compared = nodes_with_peers(cluster);

    let mut names_by_change = BTreeMap::<Change, Vec<&str>>::new();
    for node in &cluster.nodes {
        let Some(slurm) = node.slurm.as_deref() else {
            continue;
        };
        let findings = findings_by_node
            .get(&*node.name)
            .map_or(&[][..], Vec::as_slice);
        let change = match reason_for(findings) {
            Some(reason) => Drainer::Doctor.drain(slurm, reason),
            None if is_cleared(node, slurm, findings, &compared) => Drainer::Doctor.resume(slurm),
            None => None,
        };
        if let Some(change) = change
            && let Some(name) = slurm.name.as_deref().filter(|name| is_host_name(name))
        {
            names_by_change.entry(change).or_default().push(name);
        }
    }

    let changes = names_by_change.into_iter();
    changes
        .map(|(change, names)| command(&change, &fold_for_slurm(names)))
        .collect()
}

/// The reason for which a node with these findings should be drained, if it should.
fn reason_for(findings: &[&Finding]) -> Option<String> {
    let kinds = Finding::grave_kinds(findings.iter().copied());
    (!kinds.is_empty()).then(|| Drainer::Doctor.reason(&kinds, None))
}

/// Whether a node that is no suspect would be one if it still had the fault that it is drained for.
fn is_cleared(
    node: &Node,
    slurm: &SlurmNode,
    findings: &[&Finding],
    compared: &HashSet<&str>,
) -> bool {
    let is_up = node.state == NodeState::Up || is_drained_by_slurm(node);
    let is_in_doubt = findings
        .iter()
        .any(|finding| KINDS_OF_DOUBT.contains(&finding.kind) || finding.kind == "unconfirmed");
    let Some(capability) = node.capability.as_deref().filter(|_| is_up && !is_in_doubt) else {
        return false;
    };

    let are_gpus_measured = capability.gpus.iter().all(|gpu| !gpu.benchmarks.is_empty());
    let would_show = |kind: &&str| match *kind {
        "slow" if capability.own_benchmarks().next().is_none() => false,
        // A driver that has died shows no fault of any card.
        "gpu_fault" | "missing_gpus" | "slow_gpu" if capability.gpus.is_empty() => false,
        "slow_gpu" if !are_gpus_measured => false,
        kind => !KINDS_BY_COMPARISON.contains(&kind) || compared.contains(&*node.name),
    };
    let kinds = kinds_in(slurm.reason.as_deref().unwrap_or_default());
    kinds.iter().all(would_show)
}

/// The names of the nodes that have like nodes to be compared with.
fn nodes_with_peers(cluster: &Cluster) -> HashSet<&str> {
    let mut names = HashSet::new();
    for class in peers::classes_by_processor(cluster).into_iter().flatten() {
        if class.design.is_some() {
            names.extend(class.members.iter().map(|member| &*member.node.name));
        }
    }
    names
}

/// Neither host names nor kinds hold a quote.
fn command(change: &Change, nodes: &str) -> String {
    let arguments = change.arguments(nodes, |value| format!("'{value}'"));
    format!("scontrol {}", arguments.join(" "))
}
