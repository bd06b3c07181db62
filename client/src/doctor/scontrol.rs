//! Turns findings into commands for Slurm.

use std::collections::BTreeMap;

use rollcall_schemas::nodeset::fold_for_slurm;

use super::finding::Finding;

/// The `scontrol` commands that would drain the suspect nodes in Slurm. None is run.
///
/// Nodes with the same kinds of fault share a command. Its reason names only those kinds, so
/// nothing that a node says can reach the shell that runs it.
pub fn scontrol_commands(findings: &[Finding]) -> Vec<String> {
    let mut kinds_by_node = BTreeMap::<&str, Vec<&str>>::new();
    for finding in findings.iter().filter(|finding| finding.suspect) {
        let kinds = kinds_by_node.entry(&finding.node).or_default();
        if !kinds.contains(&finding.kind) {
            kinds.push(finding.kind);
        }
    }

    let mut nodes_by_reason = BTreeMap::<String, Vec<&str>>::new();
    for (node, kinds) in kinds_by_node {
        let reason = format!("rollcall doctor: {}", kinds.join(", "));
        nodes_by_reason.entry(reason).or_default().push(node);
    }

    nodes_by_reason
        .into_iter()
        .map(|(reason, nodes)| {
            let nodes = fold_for_slurm(nodes);
            format!("scontrol update NodeName='{nodes}' State=DRAIN Reason='{reason}'")
        })
        .collect()
}
