//! The parts of a node's reason that speak of its GPUs.

use std::fmt;

/// Which of a node's GPUs a reason counts. It prints as the words that follow "2 GPUs".
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Counted {
    All,
    NotSplit,
    OfModelAsked,
    OfOneModel,
}

/// What keeps a job off a GPU, other than a claim or a listed process. The gravest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GpuTrouble {
    NeedsReset,
    Prohibited,
    UnlistedWork,
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::All => "",
            Self::NotSplit => " not split by MIG",
            Self::OfModelAsked => " of that model",
            Self::OfOneModel => " of one model",
        })
    }
}

impl fmt::Display for GpuTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeedsReset => "a card needs a reset",
            Self::Prohibited => "a card's compute mode is Prohibited",
            Self::UnlistedWork => "a card may have work that its driver does not list",
        })
    }
}
