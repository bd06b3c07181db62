//! A short cut to the room of a node, for the requests that ask only for cores and memory.
//!
//! It must give what the rules in `room` give. A property test compares the two.

use std::sync::LazyLock;

use rollcall_schemas::model::Node;
use rollcall_schemas::shared::Weight;

use super::room;
use crate::request::{Choice, Request};
use crate::speed::{Bound, Speed};

/// A node that has no room for this has room for no request that goes by weight.
static ONE_CORE: LazyLock<Request> = LazyLock::new(|| Request::new(1));

/// The weight of a node, or `None` if its place in a map depends on more than that.
pub fn weigh(node: &Node) -> Option<Weight> {
    if node.tells_users_apart() || node.local.is_some() || node.suspicion().is_some() {
        return None;
    }
    let has_gpus = node.gpu_uses().len() > 0;
    if room::now(node, &ONE_CORE, &mut Vec::new()).is_err() {
        return Some(Weight {
            has_gpus,
            ..Weight::default()
        });
    }

    let usable_bytes = node.capability.as_ref()?.usable_bytes().unwrap_or(0);
    let free_bytes = room::free_memory(node).map_or(0, |bytes| bytes.0);
    Some(Weight {
        free_cores: room::free_cores(node)?,
        slot_limit: node.slot_limit.unwrap_or(u32::MAX),
        free_bytes: free_bytes.min(usable_bytes),
        core_speed: Speed::of(node, Bound::Compute, 1).map(|speed| speed.alone),
        has_gpus,
    })
}

/// Whether a node's weight tells its room and its speed for `request`.
pub(crate) fn decides(request: &Request) -> bool {
    // Every field is named, so that a new one cannot be overlooked.
    let Request {
        gpus,
        same_gpu_model,
        oversubscribes,
        cpu_flags,
        labels,
        mounts,
        network,
        conditions,
        within,
        choice,
        bound,
        // `ranks_in` heeds these.
        cores: _,
        memory: _,
        per_node: _,
        // These matter only with `gpus`.
        gpu_memory: _,
        shares_gpus: _,
        gpu_models: _,
        ranks_per_gpu: _,
        gpu_indices: _,
        // These matter only on nodes that have no weight.
        avoids_local: _,
        user: _,
        // These concern the whole job.
        min_ranks: _,
        max_ranks: _,
        shape: _,
        seed: _,
    } = request;

    let has_filter = !cpu_flags.is_empty()
        || !labels.is_empty()
        || !mounts.is_empty()
        || !conditions.is_empty()
        || network.is_some()
        || within.is_some();
    let needs_gpus = *gpus > 0 || *same_gpu_model;
    let goes_by_core_speed =
        matches!(choice, Choice::Policy(_)) && matches!(bound, None | Some(Bound::Compute));
    goes_by_core_speed && !has_filter && !needs_gpus && !oversubscribes
}

/// Whether a weight can show that a node is of no use to `request`.
pub(crate) fn can_rule_out(request: &Request) -> bool {
    decides(request) || request.gpus > 0
}

/// The ranks of `request` that a node of this weight has room for.
pub(crate) fn ranks_in(weight: &Weight, request: &Request) -> u32 {
    let mut ranks = (weight.free_cores / request.cores).min(weight.slot_limit);
    if let Some(limit) = request.per_node {
        ranks = ranks.min(limit);
    }
    if let Some(memory) = request.memory
        && let Some(by_memory) = weight.free_bytes.checked_div(memory.0)
    {
        ranks = ranks.min(u32::try_from(by_memory).unwrap_or(u32::MAX));
    }
    ranks
}
