//! How the ranks of an MPI job find each other. Each puts some *keys*, such as its address, and then
//! enters a barrier. After the barrier, every rank can get the keys of all.
//!
//! An agent collects the keys of its ranks, and sends them once all of those are in the barrier. When
//! all nodes have, the caller sends each node all keys. So a rank's `get` never leaves its node.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The limits that ranks are told. Each counts a string's closing NUL.
pub(crate) const MAX_KEY_BYTES: usize = 64;
pub(crate) const MAX_VALUE_BYTES: usize = 1024;
/// How many keys a rank may put, from its `MPI_Init` on.
pub(crate) const MAX_KEYS_PER_RANK: usize = 4096;
/// With this, one message has about 1 MiB at most.
pub(crate) const KEYS_PER_MESSAGE: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) name: String,
    pub(crate) value: String,
}

/// What all ranks of one attempt are told of their job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MpiPlan {
    /// No other job has it. MPI names its shared memory after it.
    pub(crate) name: String,
    pub(crate) size: u32,
    /// Which ranks share a node, in the form of the key `PMI_process_mapping`.
    pub(crate) mapping: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum MpiOrder {
    /// Some of the keys that were put before the barrier.
    Keys(Arc<[Key]>),
    /// All ranks are in the barrier, and all keys have been sent.
    LeaveBarrier,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum MpiNotice {
    /// A rank is the node's first to call `MPI_Init` so many times.
    Joined(u32),
    /// Some of the keys that the node's ranks have put since the last barrier.
    Keys(Vec<Key>),
    /// All of the node's ranks are in the barrier, and their keys have been sent.
    InBarrier,
}

impl MpiPlan {
    /// The plan of a job with so many ranks on each node, which are numbered node by node.
    pub(crate) fn new(ranks_by_node: &[usize]) -> Self {
        let with_ranks: Vec<_> = ranks_by_node.iter().filter(|ranks| **ranks > 0).collect();
        let mut mapping = String::from("(vector");
        let mut first_node = 0;
        for alike in with_ranks.chunk_by(|one, next| one == next) {
            mapping += &format!(",({first_node},{},{})", alike.len(), alike[0]);
            first_node += alike.len();
        }
        mapping += ")";
        // Without the mapping, the ranks compare their host names.
        if mapping.len() >= MAX_VALUE_BYTES {
            mapping.clear();
        }
        Self {
            name: format!("rollcall_{:016x}", fastrand::u64(..)),
            size: ranks_by_node.iter().sum::<usize>() as u32,
            mapping,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mapping_has_a_block_for_each_run_of_like_nodes_and_is_empty_if_too_long() {
        assert_eq!(
            MpiPlan::new(&[2, 2, 4, 4, 1]).mapping,
            "(vector,(0,2,2),(2,2,4),(4,1,1))"
        );
        assert_eq!(MpiPlan::new(&[256; 4096]).mapping, "(vector,(0,4096,256))");
        assert_eq!(MpiPlan::new(&[1, 2].repeat(100)).mapping, "");
    }
}
