//! How a collector's nodes lie in the bucket.
//!
//! The nodes are split into pages. `state.COLLECTOR.N` holds the Nth page without the nodes'
//! capabilities. Those change rarely, so they lie apart, in `capability.COLLECTOR.N`.

use std::collections::BTreeMap;
use std::sync::Arc;

use rollcall_schemas::Words;
use rollcall_schemas::model::{Capability, Node};
use serde::{Deserialize, Serialize};

pub(crate) const NODES_BUCKET: &str = "rollcall_nodes";
/// The version of the format of both kinds of page.
pub(crate) const VERSION: u32 = 1;
pub(crate) const NODES_PER_PAGE: usize = 250;
/// The NATS pattern that matches the key of every page of states.
pub(super) const ALL_STATE_KEYS: &str = "state.>";

/// Names one page of one collector.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PageId {
    pub(crate) collector: String,
    pub(crate) number: usize,
}

impl PageId {
    pub(super) fn of_state_key(key: &str) -> Option<Self> {
        let (collector, number) = key.strip_prefix("state.")?.split_once('.')?;
        Some(Self {
            collector: collector.to_owned(),
            number: number.parse().ok()?,
        })
    }

    pub(crate) fn state_key(&self) -> String {
        format!("state.{}.{}", self.collector, self.number)
    }

    pub(crate) fn capability_key(&self) -> String {
        format!("capability.{}.{}", self.collector, self.number)
    }
}

/// The NATS pattern that matches every key of one collector.
pub(crate) fn keys_of_collector(collector: &str) -> String {
    format!("*.{collector}.*")
}

/// A page of nodes without their capabilities.
#[derive(Serialize, Deserialize)]
pub(crate) struct States {
    pub(crate) version: u32,
    /// How often the collector writes the page.
    pub(crate) interval_s: f64,
    /// The revision of the page of capabilities that goes with this one.
    #[serde(rename = "revision")]
    pub(crate) capability_revision: u64,
    pub(crate) nodes: Vec<Node>,
}

/// The capabilities of a page's nodes.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    pub(crate) version: u32,
    /// Each capability under its [`node_key`].
    pub(crate) nodes: BTreeMap<String, Arc<Capability>>,
}

impl Capabilities {
    /// A copy that takes less memory, for a reader to keep. Its lists have no room to grow, and like
    /// nodes share their CPUs' flags.
    pub(super) fn compacted(&self) -> Self {
        let mut known_flags: Vec<Words> = Vec::new();
        let mut nodes = BTreeMap::new();
        for (key, capability) in &self.nodes {
            let mut capability = Capability::clone(capability);
            if let Some(flags) = capability.cpu.as_mut().and_then(|cpu| cpu.flags.as_mut()) {
                match known_flags.iter().find(|known| *known == flags) {
                    Some(known) => *flags = known.clone(),
                    None => known_flags.push(flags.clone()),
                }
            }
            nodes.insert(key.clone(), Arc::new(capability));
        }
        Self {
            version: self.version,
            nodes,
        }
    }
}

/// What tells a node from the others in a page.
pub(crate) fn node_key(node: &Node) -> String {
    format!("{}:{}", node.name, node.port.unwrap_or(0))
}
