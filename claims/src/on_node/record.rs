//! What a claim on a node says.

use std::time::Duration;

use rollcall_schemas::model::{GpuShare, NodeClaim};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::share::Share;

/// What a job claims of one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Up to 16 letters and digits. It is the same on each of the job's nodes, and in its store.
    pub id: String,
    /// What the job is called. Every user of the node can read this.
    pub name: Option<String>,
    pub cores: u32,
    pub core_ids: Vec<u32>,
    pub bytes: u64,
    pub gpus: Vec<String>,
    /// Those of `gpus` of which the job holds only a share.
    pub gpu_shares: Vec<Share>,
    /// The node's busy cores when the job was placed.
    pub used_cores: f64,
    /// The node's used memory when the job was placed.
    pub used_bytes: u64,
    /// The batch job in which the claim is made.
    pub allocation: Option<String>,
    /// Whether the holder gives the claim up between two tasks if another job waits, as a sweep does.
    pub yields: bool,
    /// How long after the claim was taken the job reaches its time limit, if it has one.
    pub time_limit_s: Option<u64>,
}

/// A claim that was read from this node's sockets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FoundClaim {
    pub terms: Terms,
    /// Its user. That is unknown only if its holder has long been stopped, and so takes no more
    /// connections.
    pub uid: Option<u32>,
    pub age_s: f64,
    /// While the job waits for its other nodes: its [`Bid::ticket`](super::Bid::ticket).
    pub pending_ticket: Option<u64>,
    /// Whether its holder has yet to find out if there is room for it.
    pub is_undecided: bool,
}

impl FoundClaim {
    /// The claim as the node reports it, but for the user's name, which takes a look-up.
    pub fn report(&self) -> NodeClaim {
        let terms = &self.terms;
        NodeClaim::with(|claim| {
            claim.id = Some(terms.id.clone());
            claim.name.clone_from(&terms.name);
            claim.cores = Some(terms.cores);
            if !terms.core_ids.is_empty() {
                claim.core_ids = Some(terms.core_ids.iter().copied().collect());
            }
            claim.memory_bytes = Some(terms.bytes);
            if !terms.gpus.is_empty() {
                claim.gpus = Some(terms.gpus.iter().collect());
            }
            claim.gpu_shares = terms.gpu_shares.iter().map(GpuShare::from).collect();
            claim.age_s = Some(self.age_s);
            claim.used_cores = Some(terms.used_cores);
            claim.used_bytes = Some(terms.used_bytes);
            claim.allocation.clone_from(&terms.allocation);
            claim.yields = terms.yields.then_some(true);
            claim.time_limit_s = terms.time_limit_s;
            claim.pending = self.pending_ticket.map(|_| true);
        })
    }
}

/// The time since this node booted, in milliseconds. No change of the date disturbs it.
pub(super) fn uptime_ms() -> u64 {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime));
    uptime.unwrap_or_default().as_millis() as u64
}
