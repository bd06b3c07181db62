//! How much all claims on a node may hold together, for a node that checks a claim by itself.

use super::room;
use crate::placement::Assignment;
use crate::request::Request;

/// What the claims on a node held when a job was placed there, plus what was free for the job.
/// `None` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClaimCeiling {
    /// Physical cores. A job that may oversubscribe has no such limit.
    pub cores: Option<u32>,
    /// Memory. A job that asks for none has no such limit.
    pub bytes: Option<u64>,
}

impl Assignment {
    /// The limits within which this part of `request` still fits, when other claims arrive.
    #[doc(hidden)]
    pub fn claim_ceiling(&self, request: &Request) -> ClaimCeiling {
        let node = &self.node;
        let mut ceiling = ClaimCeiling {
            cores: None,
            bytes: None,
        };
        if !request.oversubscribes {
            let free = room::free_cores(node).unwrap_or(0);
            ceiling.cores = Some(room::claimed_cores(node).saturating_add(free));
        }
        if room::memory_per_rank(node, request).is_some() {
            let free = room::free_memory(node).map_or(0, |free| free.0);
            ceiling.bytes = Some(room::claimed_bytes(node).saturating_add(free));
        }
        ceiling
    }
}
