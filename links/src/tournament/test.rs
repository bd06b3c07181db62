//! The nodes of a tournament, and one test between two of them.

use crate::transfer::{Figures, Transfer};

/// Two nodes, by their indices.
pub type Pair = [usize; 2];

/// What a node's port says of itself. Nodes with equal ports are compared with each other.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    /// Such as `ethernet`.
    pub kind: Option<String>,
    pub speed_mbit: Option<u64>,
}

/// What may be wrong with a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Blocked,
    Slow,
    Loss,
    /// Large packets vanish.
    BlackHole,
    /// The node's own MTU is not that of its like nodes.
    OddMtu,
}

/// A test of two nodes in both directions.
#[derive(Debug, Clone, PartialEq)]
pub struct Test {
    pub pair: Pair,
    /// What each of the two has sent to the other.
    pub sent: [Transfer; 2],
    /// The round's number, from 1.
    pub round: usize,
    /// Whether no other pair was tested at the same time.
    pub is_alone: bool,
}

impl Test {
    pub(super) fn partner_of(&self, node: usize) -> usize {
        self.pair[usize::from(self.pair[0] == node)]
    }

    pub(super) fn sent_by(&self, node: usize) -> Option<&Figures> {
        self.sent[usize::from(self.pair[0] != node)].figures()
    }

    pub(super) fn received_by(&self, node: usize) -> Option<&Figures> {
        self.sent_by(self.partner_of(node))
    }

    pub(super) fn figures(&self) -> impl Iterator<Item = &Figures> {
        self.sent.iter().filter_map(Transfer::figures)
    }

    /// The rate of the slower direction, of those that were measured.
    pub(super) fn least_rate(&self) -> Option<f64> {
        self.figures()
            .map(|figures| figures.bytes_per_s)
            .reduce(f64::min)
    }

    pub(super) fn is_of(&self, [one, other]: Pair) -> bool {
        self.pair == [one, other] || self.pair == [other, one]
    }
}
