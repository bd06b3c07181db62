//! A finding, and what all findings of one kind share.

use serde::Serialize;

/// Something that is wrong with a node.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The node's name.
    pub node: String,
    /// The kind of fault, for programs, such as `slow`. Later releases add more kinds.
    pub kind: &'static str,
    /// The fault and its evidence, for a person. It may quote the node.
    pub message: String,
    /// What to do about the fault. In a command, `NODE` stands for the node.
    pub next_step: &'static str,
    /// Whether jobs should keep off the node until someone has looked at it.
    pub suspect: bool,
}

/// A kind of finding. Each is a constant beside the code that looks for it.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    name: &'static str,
    next_step: &'static str,
    suspect: bool,
}

impl Kind {
    /// A fault that spoils jobs, and so makes its node a suspect.
    pub(super) const fn suspect(name: &'static str, next_step: &'static str) -> Self {
        Self {
            name,
            next_step,
            suspect: true,
        }
    }

    /// A fault that deserves a look, while jobs go on.
    pub(super) const fn advisory(name: &'static str, next_step: &'static str) -> Self {
        Self {
            name,
            next_step,
            suspect: false,
        }
    }

    /// A finding of this kind on the node with this name.
    pub(super) fn on(self, node: &str, message: String) -> Finding {
        Finding {
            node: node.to_owned(),
            kind: self.name,
            message,
            next_step: self.next_step,
            suspect: self.suspect,
        }
    }
}
