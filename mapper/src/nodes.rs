//! The nodes that a map is made on.

use rollcall_schemas::model::Node;
use rollcall_schemas::shared::{SharedNode, Weight};

/// The nodes of a cluster, or those that a live source shares.
#[derive(Clone, Copy)]
pub(crate) enum Nodes<'a> {
    Owned(&'a [Node]),
    Shared(&'a [SharedNode]),
}

impl<'a> Nodes<'a> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Owned(nodes) => nodes.len(),
            Self::Shared(nodes) => nodes.len(),
        }
    }

    pub(crate) fn get(self, index: usize) -> &'a Node {
        match self {
            Self::Owned(nodes) => &nodes[index],
            Self::Shared(nodes) => nodes[index].node(),
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = &'a Node> {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// The node as a placement holds it.
    pub(crate) fn copy(self, index: usize) -> Node {
        match self {
            Self::Owned(nodes) => nodes[index].clone(),
            Self::Shared(nodes) => nodes[index].copy(),
        }
    }

    pub(crate) fn weight(self, index: usize) -> Option<&'a Weight> {
        match self {
            Self::Owned(_) => None,
            Self::Shared(nodes) => nodes[index].weight(),
        }
    }

    /// False if the node's weight shows, without a look at the node, that it has no GPU.
    pub(crate) fn may_have_gpus(self, index: usize) -> bool {
        self.weight(index).is_none_or(|weight| weight.has_gpus)
    }

    /// No suspect has a weight, so this reads only the nodes that have none.
    pub(crate) fn is_suspect(self, index: usize) -> bool {
        self.weight(index).is_none() && self.get(index).suspicion().is_some()
    }
}
