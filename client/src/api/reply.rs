//! The JSON bodies of successful replies.
//!
//! A view of the nodes is a [`Cluster`](crate::model::Cluster), and a request that does not fit
//! gets a [`NoFit`](crate::NoFit). Replies that only the web page or Prometheus read are defined
//! beside their routes.

use rollcall_mapper::WirePlacement;
use serde::{Deserialize, Serialize};

use crate::claims::listing::{ListedClaim, ListedDrain};

/// The reply to a map or a claim.
#[derive(Serialize, Deserialize)]
pub struct PlacementReply {
    /// Where the ranks go.
    #[serde(flatten)]
    pub placement: WirePlacement,
    /// The id of the claim, if one was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

/// The live claims and the drains.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimsReply {
    /// The claims, oldest first.
    pub claims: Vec<ListedClaim>,
    /// The drains, in no order.
    pub drains: Vec<ListedDrain>,
    /// The files that cannot be read, each with the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
}

/// The drains alone.
#[derive(Serialize, Deserialize)]
pub struct DrainsReply {
    /// The drains, in no order.
    pub drains: Vec<ListedDrain>,
    /// The files that cannot be read, each with the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
}

/// The reply to a renewal, a confirmation or a release.
#[derive(Serialize, Deserialize)]
pub struct ClaimIdReply {
    /// The id of the claim that was changed.
    pub claim: String,
}

/// The reply to a drain or a resume.
#[derive(Serialize, Deserialize)]
pub struct NodeNamesReply {
    /// The names of the nodes that were changed.
    pub nodes: Vec<String>,
}
