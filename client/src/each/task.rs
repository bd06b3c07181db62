//! One task of a sweep, and where it runs.

use std::ffi::OsString;
use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Task {
    /// Its place in the list, from 1.
    pub(super) number: u64,
    pub(super) values: Vec<OsString>,
    /// How many of its attempts have ended.
    pub(super) attempts: u32,
}

/// A node, or the cards of it that a slot has. A broken card thus does not cost its whole node.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) node: String,
    pub(super) gpus: Vec<String>,
}

impl Place {
    pub(super) fn whole_node(node: &str) -> Self {
        Self {
            node: node.into(),
            gpus: Vec::new(),
        }
    }

    /// Whether a task at `other` would use this node as a whole, or one of these cards.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let shares_a_card = other.gpus.iter().any(|uuid| self.gpus.contains(uuid));
        self.node == other.node && (self.gpus.is_empty() || shares_a_card)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gpus[..] {
            [] => f.write_str(&self.node),
            gpus => write!(f, "{} ({})", self.node, gpus.join(",")),
        }
    }
}
