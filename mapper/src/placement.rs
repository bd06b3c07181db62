//! The answer to a request.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;

use rollcall_schemas::model::Node;
use rollcall_support::text::counted;
use serde::{Deserialize, Serialize};

use crate::rejection::Rejection;

/// Where a job's ranks go. Every node of the cluster is in one of the three lists, in the cluster's order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The nodes that get ranks.
    pub nodes: Vec<Assignment>,
    /// The nodes that cannot take one.
    pub rejected: Vec<Rejection>,
    /// The nodes that could, and were not chosen.
    pub spare: Vec<Rejection>,
    /// Whether a chosen node has no measured speed, so that the shares go by ranks.
    pub unmeasured: bool,
    /// The physical cores that each rank asked for.
    pub cores_per_rank: u32,
    /// The memory that each rank asked for.
    pub bytes_per_rank: Option<u64>,
}

/// One node's part of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assignment {
    /// The node's name.
    pub name: String,
    /// How many ranks it gets.
    pub slots: u32,
    /// The UUIDs of the GPUs that its ranks get, in the order of the ranks.
    pub gpus: Vec<String>,
    /// Its part of the job's total speed, from 0 to 1. Unless every chosen node is measured, its part of the
    /// ranks.
    pub share: f64,
    /// How many ranks it had room for.
    pub room: u32,
    /// The cores that are best left to its ranks, each named by its lowest CPU.
    pub core_ids: Vec<u32>,
    /// The same cores, as MPI numbers them.
    #[serde(skip)]
    pub(crate) core_places: Vec<u32>,
    /// Its place in the cluster.
    #[serde(skip)]
    pub(crate) index: usize,
    /// The node as it was when it was chosen.
    #[serde(skip)]
    pub node: Node,
}

impl Assignment {
    /// The variable by which the vendor of its GPUs is told which ones a process may use.
    pub fn gpu_variable(&self) -> &'static str {
        let mut cards = self
            .node
            .capability
            .iter()
            .flat_map(|capability| &capability.gpus);
        let is_amd = cards.any(|card| {
            card.uuid.as_ref() == self.gpus.first() && card.vendor.as_deref() == Some("amd")
        });
        if is_amd {
            "ROCR_VISIBLE_DEVICES"
        } else {
            "CUDA_VISIBLE_DEVICES"
        }
    }

    /// The UUIDs of each rank's GPUs. It is empty if they get none.
    pub fn gpus_by_rank(&self) -> std::slice::Chunks<'_, String> {
        self.gpus
            .chunks((self.gpus.len() / self.slots.max(1) as usize).max(1))
    }

    pub(crate) fn is_local(&self) -> bool {
        self.node.local == Some(true)
    }
}

impl Placement {
    /// How many ranks it places.
    pub fn ranks(&self) -> u32 {
        self.nodes.iter().map(|node| node.slots).sum()
    }

    /// Two of its nodes whose names start alike up to the first dot. Open MPI takes such for one host.
    pub fn short_name_clash(&self) -> Option<(&str, &str)> {
        let mut seen = HashMap::new();
        let mut names = self
            .nodes
            .iter()
            .map(|node| &*node.name)
            .filter(|name| name.parse::<IpAddr>().is_err());
        names.find_map(|name| {
            seen.insert(name.split('.').next(), name)
                .filter(|other| *other != name)
                .map(|other| (other, name))
        })
    }

    /// Names each node by its address, where that is known.
    pub fn by_address(mut self) -> Self {
        for node in &mut self.nodes {
            let address = node
                .node
                .address
                .as_ref()
                .and_then(|address| address.parse::<IpAddr>().ok());
            node.name = address.map_or(std::mem::take(&mut node.name), |address| {
                address.to_string()
            });
        }
        self
    }
}

/// Why [`map_with`](crate::map_with) gave no placement.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// The request does not fit.
    #[error(transparent)]
    NoFit(#[from] NoFit),
    /// The scheduler failed, or its answer was wrong.
    #[error("the scheduler: {0}")]
    Scheduler(String),
}

/// The request does not fit. As JSON, it is a placement without nodes, and with an `error`.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct NoFit {
    /// The fewest ranks that would do.
    pub asked: u32,
    /// The ranks for which there is room now.
    pub room: u64,
    /// The ranks for which there would be room with every node up and idle, if every node's capability is
    /// known.
    pub room_at_best: Option<u64>,
    /// The label within one value of which both rooms are counted.
    pub within: Option<String>,
    /// Every node, with its reason.
    pub rejected: Vec<Rejection>,
}

impl NoFit {
    /// `never` or `not_now`.
    pub fn code(&self) -> &'static str {
        if self.is_never() { "never" } else { "not_now" }
    }

    /// Whether waiting cannot help.
    pub fn is_never(&self) -> bool {
        self.room_at_best
            .is_some_and(|room| room < self.asked.into())
    }
}

impl fmt::Display for NoFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let asked = counted(self.asked.into(), "rank");
        let within = self
            .within
            .as_ref()
            .map(|label| format!(" within one {label}"))
            .unwrap_or_default();
        match self.room_at_best.filter(|_| self.is_never()) {
            Some(room) => {
                write!(
                    f,
                    "{asked} can never fit: even idle, these nodes have room for {room}{within}"
                )
            }
            None => write!(
                f,
                "{asked} cannot be placed now: there is room for {}{within}",
                self.room
            ),
        }
    }
}
