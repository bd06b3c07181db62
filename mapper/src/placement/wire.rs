//! A placement as one process sends it to another.

use std::mem;

use rollcall_schemas::model::Node;
use rollcall_schemas::nodeset::is_host_name;
use serde::{Deserialize, Serialize};

use super::assignment::Placement;

/// A placement as one process sends it to another, as the service does to its clients.
///
/// The JSON of a [`Placement`] leaves out the chosen nodes' reports, without which the receiver can
/// neither start the job nor write every format. This type has the same JSON, and can add what is
/// left out under the key `details`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WirePlacement {
    #[serde(flatten)]
    placement: Placement,
    /// One entry for each of the placement's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Vec<Detail>>,
}

/// The fields of an assignment that its JSON leaves out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Detail {
    #[serde(rename = "core_places")]
    core_indices: Vec<u32>,
    #[serde(rename = "index")]
    node_index: usize,
    node: Node,
}

/// Why a placement that was received cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The details are absent, or are not one for each node.
    #[error("the placement lacks the details of its nodes")]
    MissingDetails,
    /// A chosen node has no ranks.
    #[error("the placement has a node without ranks")]
    NoRanks,
    /// A chosen node's name is not a host name.
    #[error("the placement has a name that is not a host name")]
    BadName,
}

impl WirePlacement {
    /// The placement with its details, for a receiver that calls [`WirePlacement::into_placement`].
    pub fn whole(mut placement: Placement) -> Self {
        let mut details = Vec::with_capacity(placement.nodes.len());
        for assignment in &mut placement.nodes {
            details.push(Detail {
                core_indices: mem::take(&mut assignment.core_indices),
                node_index: assignment.node_index,
                node: mem::take(&mut assignment.node),
            });
        }
        Self {
            placement,
            details: Some(details),
        }
    }

    /// The placement without its details, for a receiver that needs only its JSON.
    pub fn brief(placement: Placement) -> Self {
        Self {
            placement,
            details: None,
        }
    }

    /// Checks a placement that was sent whole, and puts it together again.
    pub fn into_placement(self) -> Result<Placement, WireError> {
        let mut placement = self.placement;
        let details = self.details.ok_or(WireError::MissingDetails)?;
        if details.len() != placement.nodes.len() {
            return Err(WireError::MissingDetails);
        }
        for (assignment, detail) in placement.nodes.iter_mut().zip(details) {
            if assignment.slots == 0 {
                return Err(WireError::NoRanks);
            }
            // The names go into hostfiles and onto ssh's command line.
            if !is_host_name(&assignment.name) || !is_host_name(&detail.node.name) {
                return Err(WireError::BadName);
            }
            assignment.core_indices = detail.core_indices;
            assignment.node_index = detail.node_index;
            assignment.node = detail.node;
        }
        Ok(placement)
    }
}
