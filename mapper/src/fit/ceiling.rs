//! How much all claims on a node may hold together, for a node that checks a claim by itself.

use super::room;
use super::user_share::UserShare;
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
        // The node cannot tell the user's claims from others', so any claim that arrives counts
        // against what the user has left. The job is then placed again.
        let share = UserShare::of(node, request);
        if !request.oversubscribes {
            let left = share.and_then(UserShare::free_cores).unwrap_or(u32::MAX);
            let free = room::free_cores(node).unwrap_or(0).min(left);
            ceiling.cores = Some(room::claimed_cores(node).saturating_add(free));
        }
        if room::memory_per_rank(node, request).is_some() {
            let left = share.and_then(UserShare::free_memory);
            let free = room::free_memory(node).map_or(0, |free| free.0);
            let free = left.map_or(free, |left| free.min(left.0));
            ceiling.bytes = Some(room::claimed_bytes(node).saturating_add(free));
        }
        ceiling
    }
}
