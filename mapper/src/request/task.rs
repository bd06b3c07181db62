//! What a sweep needs to know of a request, which there describes one task.

use rollcall_schemas::model::Node;

use super::builder::{Choice, Request};
use crate::policy::Policy;
use crate::speed::{Bound, Speed, speed_of_gpu};

#[doc(hidden)]
impl Request {
    /// Whether it asks for exactly one rank.
    pub fn is_for_one_rank(&self) -> bool {
        self.max_ranks == 1
    }

    /// The most ranks that the request and the host list allow on `node`.
    pub fn rank_limit_on(&self, node: &Node) -> Option<u32> {
        self.per_node.into_iter().chain(node.slot_limit).min()
    }

    /// For a request that nothing bounds, since it may oversubscribe and takes no GPU: the ranks
    /// that `node` has cores for.
    pub fn natural_limit_on(&self, node: &Node) -> Option<u32> {
        if !self.oversubscribes || self.gpus > 0 {
            return None;
        }
        let cores = node.capability.as_ref()?.usable_cores()?;
        Some((cores / self.cores).max(1))
    }

    /// The speed of a rank that gets these GPUs of `node`, or else cores of it. `None` if that is
    /// unmeasured, or if the request does not choose by speed.
    pub fn speed_on(&self, node: &Node, gpus: &[String]) -> Option<f64> {
        if self.choice != Choice::Policy(Policy::Fastest) {
            return None;
        }
        if gpus.is_empty() || !self.goes_by_gpu_speed() {
            let bound = self.bound.unwrap_or(Bound::Compute);
            return Speed::of(node, bound, self.cores).map(|speed| speed.alone);
        }
        let cards = node.capability.as_ref()?.gpus.iter();
        let own = cards.filter(|card| card.uuid.as_ref().is_some_and(|uuid| gpus.contains(uuid)));
        own.map(|card| speed_of_gpu(card, self.bound)).sum()
    }
}
