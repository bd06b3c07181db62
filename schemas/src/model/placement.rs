//! The XML form of the mapper's answer.

use super::document::ErrorReply;
use crate::xml::{XmlError, read_document, write_document};
use crate::{Layout, Words};

elements! {
    /// Where a job's ranks go, or why they do not fit.
    PlacementReport {
        children {
            nodes: Vec<PlacedNode> = "node",
            rejected: Vec<UnplacedNode> = "rejected",
            spare: Vec<UnplacedNode> = "spare",
            /// Here the code is `not_now` or `never`.
            error: Option<ErrorReply> = "error",
        }
    }

    /// One node's part of a job.
    PlacedNode {
        attributes {
            /// The host as the user wrote it, without scheme, user or port.
            name: String,
            /// How many ranks the node gets.
            slots: Option<u32>,
            /// The UUIDs of the GPUs that its ranks get, in the order of the ranks.
            gpus: Option<Words>,
            /// The node's part of the job's total speed, from 0 to 1.
            share: Option<f64>,
            /// The indices of the same GPUs, if the request asked for them.
            gpu_indices: Option<Words>,
        }
    }

    /// A node that gets no rank, because it cannot take one or was not needed.
    UnplacedNode {
        attributes {
            /// The host as the user wrote it, without scheme, user or port.
            name: String,
            /// The kind of reason, for programs.
            code: Option<String>,
            /// The reason, for a person.
            reason: Option<String>,
        }
    }
}

impl PlacementReport {
    pub(crate) const TAG: &str = "placement";

    /// Reads what [`PlacementReport::write_xml`] wrote.
    pub fn from_xml(xml: &[u8]) -> Result<Self, XmlError> {
        read_document(Self::TAG, xml)
    }

    /// Appends the report to `out` as one document, in UTF-8.
    pub fn write_xml(&self, layout: Layout, out: &mut Vec<u8>) {
        write_document(Self::TAG, self, layout, out);
    }
}
