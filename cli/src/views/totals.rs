//! The summary of a cluster: how many nodes are in each state, and how much is free.

use std::collections::BTreeMap;

use rollcall_client::Bytes;
use rollcall_client::model::{Capability, Cluster, Node, NodeState};
use rollcall_support::text::counted;

/// A text such as `12 nodes: 11 up, 1 down`.
pub fn states(cluster: &Cluster) -> String {
    let mut counts = BTreeMap::<NodeState, usize>::new();
    for node in &cluster.nodes {
        *counts.entry(node.state).or_default() += 1;
    }
    let counts: Vec<_> = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    let nodes = counted(cluster.nodes.len() as u64, "node");
    format!("{nodes}: {}", counts.join(", "))
}

/// A text such as `free: 7.5 of 8 cores, 12 GiB of 16 GiB`, if any of that is known. Only nodes
/// that are up count, and what is claimed is not free.
pub fn free(cluster: &Cluster) -> Option<String> {
    let mut totals = Totals::default();
    for node in &cluster.nodes {
        if node.state == NodeState::Up
            && let Some(capability) = &node.capability
            && node.availability.is_some()
        {
            totals.add(node, capability);
        }
    }

    let mut parts = Vec::new();
    if let Some(Sum { free, total }) = totals.cores {
        parts.push(format!("{free:.1} of {}", counted(total, "core")));
    }
    if let Some(Sum { free, total }) = totals.bytes {
        parts.push(format!("{} of {}", Bytes(free), Bytes(total)));
    }
    let Sum { free, total } = totals.gpus;
    if total > 0 {
        parts.push(format!("{free} of {}", counted(total, "GPU")));
    }
    (!parts.is_empty()).then(|| format!("free: {}", parts.join(", ")))
}

/// The sums over some nodes. Cores and bytes are `None` until a node has told them.
#[derive(Default)]
struct Totals {
    cores: Option<Sum<f64>>,
    bytes: Option<Sum<u64>>,
    gpus: Sum<u64>,
}

#[derive(Default)]
struct Sum<T> {
    free: T,
    total: u64,
}

impl Totals {
    /// Adds a node. It never counts with more free than it has, whatever it says.
    fn add(&mut self, node: &Node, capability: &Capability) {
        if let Some(free) = node.free_cores()
            && let Some(total) = capability.usable_cores()
        {
            let cores = self.cores.get_or_insert_default();
            cores.free += free.min(total.into());
            cores.total += u64::from(total);
        }
        if let Some(free) = node.free_bytes()
            && let Some(total) = capability.usable_bytes()
        {
            let bytes = self.bytes.get_or_insert_default();
            bytes.free = bytes.free.saturating_add(free.min(total));
            bytes.total = bytes.total.saturating_add(total);
        }
        let (gpus, free_gpus) = node.gpu_counts();
        self.gpus.free += free_gpus as u64;
        self.gpus.total += gpus as u64;
    }
}
