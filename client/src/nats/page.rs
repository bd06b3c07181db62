//! How a collector's nodes lie in the bucket: `state.COLLECTOR.N` holds the Nth page of them without their
//! capabilities, and `capability.COLLECTOR.N` holds those, which change rarely.

use std::collections::BTreeMap;
use std::sync::Arc;

use rollcall_schemas::model::{Capability, Node};
use serde::{Deserialize, Serialize};

pub(crate) const BUCKET: &str = "rollcall_nodes";
pub(super) const VERSION: u32 = 1;
pub(super) const NODES: usize = 250;

#[derive(Serialize, Deserialize)]
pub(super) struct States {
    pub(super) version: u32,
    pub(super) interval_s: f64,
    /// That of the page of capabilities.
    pub(super) revision: u64,
    pub(super) nodes: Vec<Node>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Capabilities {
    pub(super) version: u32,
    /// By [`key`].
    pub(super) nodes: BTreeMap<String, Arc<Capability>>,
}

pub(super) fn key(node: &Node) -> String {
    format!("{}:{}", node.name, node.port.unwrap_or(0))
}
