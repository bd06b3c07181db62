//! Where a job's ranks go.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use rollcall_schemas::model::{GpuCapability, Node};
use serde::{Deserialize, Serialize};

use super::rejection::Rejection;
use crate::network::Network;

/// Where a job's ranks go.
///
/// Every node of the cluster is in one of the three lists, and each list is in the cluster's order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The nodes that get ranks.
    pub nodes: Vec<Assignment>,
    /// The nodes that cannot take a rank.
    pub rejected: Vec<Rejection>,
    /// The nodes that could take a rank, but were not chosen.
    pub spare: Vec<Rejection>,
    /// Whether a chosen node has no measured speed, so that the shares go by ranks.
    pub unmeasured: bool,
    /// Whether a GPU was chosen by its memory, since no card of its model has a measured speed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmeasured_gpus: bool,
    /// The physical cores that each rank asked for.
    pub cores_per_rank: u32,
    /// The memory that each rank asked for.
    pub bytes_per_rank: Option<u64>,
    /// The memory that each rank asked of each of its GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_gpu: Option<u64>,
    /// If the ranks take shares of GPUs, the most ranks on one GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks_per_gpu: Option<u32>,
    /// The network that the request has named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
}

/// One node's part of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assignment {
    /// The node's name.
    pub name: String,
    /// How many ranks the node gets.
    pub slots: u32,
    /// The UUIDs of the GPUs that its ranks get, in the order of the ranks. A GPU that ranks share
    /// stands here once for each.
    pub gpus: Vec<String>,
    /// The indices of the same GPUs, if the request asked for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_indices: Vec<u32>,
    /// The node's part of the job's total speed, from 0 to 1. That is the speed of the GPUs if the
    /// job has some and all are measured, and else that of the cores. If any chosen node is
    /// unmeasured too, this is its part of the ranks instead.
    pub share: f64,
    /// How many ranks the node had room for.
    pub room: u32,
    /// The cores that its ranks should run on, in the order of the ranks. Each is named by its
    /// lowest CPU.
    pub core_ids: Vec<u32>,
    /// The same cores by their logical indices, which is how MPI numbers them.
    #[serde(skip)]
    pub(crate) core_indices: Vec<u32>,
    /// The node's index in the cluster.
    #[serde(skip)]
    pub(crate) node_index: usize,
    /// The node as it was when it was chosen.
    #[serde(skip)]
    pub node: Node,
}

impl Assignment {
    /// The UUIDs of each rank's GPUs. The iterator is empty if the ranks get none.
    pub fn gpus_by_rank(&self) -> std::slice::Chunks<'_, String> {
        let gpus_per_rank = self.gpus.len() / self.slots.max(1) as usize;
        self.gpus.chunks(gpus_per_rank.max(1))
    }

    /// The UUIDs of the GPUs, each once.
    pub fn distinct_gpus(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let first_mentions = self.gpus.iter().filter(|uuid| seen.insert(*uuid));
        first_mentions.cloned().collect()
    }

    /// What the node has told of its GPU with this UUID.
    #[doc(hidden)]
    pub fn gpu_facts(&self, uuid: &str) -> Option<&GpuCapability> {
        let mut gpus = self.node.capability.as_ref()?.gpus.iter();
        gpus.find(|gpu| gpu.uuid.as_deref() == Some(uuid))
    }

    /// The node's name for a program that logs in to it.
    #[doc(hidden)]
    pub fn reachable_name(&self) -> &str {
        let has_listed_name = self.name == self.node.name;
        if has_listed_name {
            self.node.reachable_name()
        } else {
            &self.name
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.node.local == Some(true)
    }
}

impl Placement {
    /// How many ranks are placed.
    pub fn ranks(&self) -> u32 {
        self.nodes.iter().map(|node| node.slots).sum()
    }

    /// Two chosen nodes whose names are alike up to the first dot. Open MPI takes such nodes for
    /// one host.
    pub fn short_name_clash(&self) -> Option<(&str, &str)> {
        let mut by_short_name = HashMap::new();
        for node in &self.nodes {
            let name = node.reachable_name();
            if name.parse::<IpAddr>().is_ok() {
                continue;
            }
            if let Some(earlier) = by_short_name.insert(name.split('.').next(), name)
                && earlier != name
            {
                return Some((earlier, name));
            }
        }
        None
    }
}
