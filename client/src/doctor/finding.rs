//! A finding, and what all findings of one kind share.

use rollcall_schemas::model::Node;
use serde::Serialize;

/// Something that is wrong with a node.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The node's name.
    pub node: String,
    /// The port of the node's daemon, which tells apart nodes of one name.
    pub port: Option<u32>,
    /// The kind of fault, for programs, such as `slow`. Later releases add more kinds.
    pub kind: &'static str,
    /// The fault and its evidence, for a person. It may quote the node.
    pub message: String,
    /// What to do about the fault. In a command, `NODE` stands for the node, and `NAME` for
    /// [`Finding::plugin`].
    pub next_step: &'static str,
    /// The name of the check or other plug-in that the finding is about, if it is about one.
    pub plugin: Option<String>,
    /// Whether jobs should keep off the node until someone has looked at it.
    pub suspect: bool,
    /// Since when the fault is known to have lasted, in seconds since 1970. One examination alone
    /// seldom tells.
    pub since_unix_s: Option<u64>,
}

impl Finding {
    /// The kinds of those `findings` that make their node a suspect, each once.
    pub(crate) fn grave_kinds<'a>(
        findings: impl IntoIterator<Item = &'a Self>,
    ) -> Vec<&'static str> {
        let mut kinds = Vec::new();
        for finding in findings {
            if finding.suspect && !kinds.contains(&finding.kind) {
                kinds.push(finding.kind);
            }
        }
        kinds
    }
}

/// The kinds that only repeat a node's state.
pub(crate) const KINDS_OF_STATE: [&str; 4] = ["down", "late", "unknown", "unready"];
/// The kinds that leave open whether a node is sound.
pub(crate) const KINDS_OF_DOUBT: [&str; 3] = ["pending", "unknown", "unmeasured"];

/// A kind of finding. Each is a constant beside the code that looks for it.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub(super) name: &'static str,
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

    /// A finding of this kind on `node`.
    pub(super) fn on(self, node: &Node, message: String) -> Finding {
        Finding {
            node: node.name.clone(),
            port: node.port,
            since_unix_s: None,
            plugin: None,
            kind: self.name,
            message,
            next_step: self.next_step,
            suspect: self.suspect,
        }
    }
}
