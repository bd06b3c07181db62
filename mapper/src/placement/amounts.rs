//! What a job's part on one node takes of that node, for the claim that holds it.

use rollcall_schemas::model::{GpuClaim, GpuShare};

use super::assignment::{Assignment, Placement};

#[doc(hidden)]
impl Placement {
    /// The node's memory that `part` takes. That includes what it asks of GPUs that have no memory
    /// of their own.
    pub fn bytes_of(&self, part: &Assignment) -> u64 {
        let cards = part.gpus.iter().filter_map(|uuid| part.gpu_facts(uuid));
        let unified = cards.filter(|card| card.unified_memory == Some(true));
        let of_gpus = self
            .bytes_per_gpu
            .unwrap_or(0)
            .saturating_mul(unified.count() as u64);
        let of_ranks = self
            .bytes_per_rank
            .unwrap_or(0)
            .saturating_mul(part.slots.into());
        of_ranks.saturating_add(of_gpus)
    }

    /// The shares of GPUs that `part` takes. There are none if it takes whole GPUs.
    pub fn gpu_shares_of(&self, part: &Assignment) -> Vec<GpuShare> {
        let (Some(max_ranks), Some(bytes)) = (self.ranks_per_gpu, self.bytes_per_gpu) else {
            return Vec::new();
        };
        let mut shares = Vec::new();
        for uuid in part.distinct_gpus() {
            let mut gpus = part.node.gpu_uses();
            let Some(gpu) = gpus.find(|gpu| gpu.card.uuid.as_ref() == Some(&uuid)) else {
                continue;
            };
            let held_by_others = match gpu.claim {
                GpuClaim::Shared(others) => others.memory_bytes.unwrap_or(0),
                _ => 0,
            };
            let ranks = part.gpus.iter().filter(|own| **own == uuid).count() as u32;
            shares.push(GpuShare::with(|share| {
                share.uuid = uuid;
                share.ranks = Some(ranks);
                share.memory_bytes = Some(bytes.saturating_mul(ranks.into()));
                share.max_ranks = Some(max_ranks);
                share.max_bytes = gpu
                    .free_bytes()
                    .map(|free| free.saturating_add(held_by_others));
            }));
        }
        shares
    }
}
