//! The nodes of a live source, of which a map copies only those that it must change.

use rollcall_schemas::model::Cluster;
use rollcall_schemas::shared::{SharedNode, UNWEIGHED};

/// All nodes of a view. It goes with a cluster that holds the copies of some, in any order. That
/// cluster's nodes may be changed, but not added, removed or moved.
#[derive(Clone)]
pub(crate) struct Uncopied {
    nodes: Vec<SharedNode>,
    is_copied: Vec<bool>,
    /// For each node of the cluster, its index in `nodes`.
    indices_of_copies: Vec<usize>,
}

impl Uncopied {
    /// Adds copies of the nodes that have no weight to `copies`, which must be empty.
    pub(super) fn new(nodes: Vec<SharedNode>, copies: &mut Cluster) -> Self {
        let mut uncopied = Self {
            is_copied: vec![false; nodes.len()],
            nodes,
            indices_of_copies: Vec::new(),
        };
        uncopied.copy_into(copies, |node| node.weight().is_none());
        uncopied
    }

    /// Adds copies of the wanted nodes to `copies`, unless it has them.
    pub(crate) fn copy_into(
        &mut self,
        copies: &mut Cluster,
        is_wanted: impl Fn(&SharedNode) -> bool,
    ) {
        for (index, node) in self.nodes.iter().enumerate() {
            if !self.is_copied[index] && is_wanted(node) {
                self.is_copied[index] = true;
                self.indices_of_copies.push(index);
                copies.nodes.push(node.copy());
            }
        }
    }

    /// All nodes in their order, with the copies in the place of their originals.
    pub(crate) fn merged_with(mut self, copies: Cluster) -> Vec<SharedNode> {
        for (index, copy) in self.indices_of_copies.into_iter().zip(copies.nodes) {
            self.nodes[index] = SharedNode::new(copy, UNWEIGHED);
        }
        self.nodes
    }
}
