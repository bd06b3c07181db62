//! Puts together what a node's sections say of one GPU, and decides whether it is free.

use super::cluster::Node;
use super::gpu::{GpuAvailability, GpuCapability, GpuShare};
use super::unavailable::Unavailable;

/// One GPU of a node, with its state and its claims.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct GpuUse<'a> {
    pub card: &'a GpuCapability,
    /// `None` if the node has not told it.
    pub state: Option<&'a GpuAvailability>,
    pub claim: GpuClaim<'a>,
}

/// How much of a GPU is claimed.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GpuClaim<'a> {
    Unclaimed,
    /// This holds the sum of the shares.
    Shared(&'a GpuShare),
    Whole,
}

impl GpuUse<'_> {
    /// Whether the GPU is idle, is not claimed, and is not split by MIG.
    pub fn is_free(&self) -> bool {
        self.card.mig != Some(true)
            && self.claim == GpuClaim::Unclaimed
            && self.state.is_some_and(GpuAvailability::is_idle)
    }

    /// Whether the GPU is shared, and more of its memory is in use than the shares explain. It then
    /// has a job without a claim, or one that has taken more than its share.
    pub fn has_work_beyond_shares(&self) -> bool {
        /// What a rank's runtime may hold beside the memory that its user has thought of.
        const RUNTIME_BYTES: u64 = 1 << 30;

        let (GpuClaim::Shared(shares), Some(state)) = (self.claim, self.state) else {
            return false;
        };
        let listed = state
            .holders
            .iter()
            .filter_map(|holder| holder.memory_bytes);
        let listed_bytes = listed.fold(0, u64::saturating_add);
        // Unified memory is used by the node's other work too.
        let taken_bytes = match (shares.max_bytes, state.free_bytes) {
            (Some(at_first), Some(now)) if self.card.unified_memory != Some(true) => {
                at_first.saturating_sub(now)
            }
            _ => 0,
        };
        let runtimes = RUNTIME_BYTES * u64::from(shares.ranks.unwrap_or(1));
        listed_bytes.max(taken_bytes) > runtimes.saturating_add(shares.memory_bytes.unwrap_or(0))
    }

    /// The GPU's memory that is neither used nor claimed.
    pub fn free_bytes(&self) -> Option<u64> {
        let free_bytes = self.state.and_then(|state| state.free_bytes);
        match self.claim {
            GpuClaim::Unclaimed => free_bytes,
            // Nothing tells then how much of their memory the shares have yet to take.
            GpuClaim::Shared(shares) if self.has_work_beyond_shares() => {
                Some(free_bytes?.saturating_sub(shares.memory_bytes.unwrap_or(0)))
            }
            GpuClaim::Shared(shares) => Some(shares.bytes_left(free_bytes?)),
            GpuClaim::Whole => Some(0),
        }
    }
}

impl Node {
    /// How many GPUs the node has, and how many of them are free. A free GPU is idle, is not
    /// claimed, and is not split by MIG.
    pub fn gpu_counts(&self) -> (usize, usize) {
        let gpus = self.gpu_uses();
        (gpus.len(), gpus.filter(GpuUse::is_free).count())
    }

    /// As [`Node::gpu_counts`], but a count is `None` if the node has not reported it.
    pub fn known_gpus(&self) -> (Option<usize>, Option<usize>) {
        let (all, free) = self.gpu_counts();
        let Some(capability) = &self.capability else {
            return (None, None);
        };
        if all == 0 && may_hide_gpus(&capability.unavailable) {
            return (None, None);
        }
        match &self.availability {
            Some(availability) if !may_hide_gpus(&availability.unavailable) => {
                (Some(all), Some(free))
            }
            _ => (Some(all), None),
        }
    }

    /// The node's GPUs, in the order of its capability.
    #[doc(hidden)]
    pub fn gpu_uses(&self) -> impl ExactSizeIterator<Item = GpuUse<'_>> {
        let cards = match &self.capability {
            Some(capability) => capability.gpus.as_slice(),
            None => &[],
        };
        cards.iter().enumerate().map(|(position, card)| {
            let uuid = card.uuid.as_deref();
            GpuUse {
                card,
                state: uuid.and_then(|uuid| self.state_of_gpu(uuid, position)),
                claim: uuid.map_or(GpuClaim::Unclaimed, |uuid| self.claim_on_gpu(uuid)),
            }
        })
    }

    /// A daemon lists the GPUs in the same order in both sections, so `position` is tried first.
    fn state_of_gpu(&self, uuid: &str, position: usize) -> Option<&GpuAvailability> {
        let states = &self.availability.as_ref()?.gpus;
        let mut likeliest_first = states.get(position).into_iter().chain(states);
        likeliest_first.find(|state| state.uuid.as_deref() == Some(uuid))
    }

    fn claim_on_gpu(&self, uuid: &str) -> GpuClaim<'_> {
        let Some(claimed) = &self.claimed else {
            return GpuClaim::Unclaimed;
        };
        if let Some(shares) = claimed.gpu_shares.iter().find(|share| share.uuid == uuid) {
            return GpuClaim::Shared(shares);
        }
        match &claimed.gpus {
            Some(uuids) if uuids.contains(uuid) => GpuClaim::Whole,
            _ => GpuClaim::Unclaimed,
        }
    }
}

/// Whether one of a section's gaps is its GPUs, or the whole section.
fn may_hide_gpus(gaps: &[Unavailable]) -> bool {
    let mut sources = gaps.iter().filter_map(|gap| gap.source.as_deref());
    sources.any(|source| [Unavailable::GPUS, "capability", "availability"].contains(&source))
}
