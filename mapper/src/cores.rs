//! Which of a node's cores its ranks get.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::Node;

/// `count` of the usable cores: each by its lowest CPU, and by its place in the node's order of cores. The free come
/// first, then the busy, then the claimed. A node that is oversubscribed has fewer than `count`.
pub(crate) fn choose(node: &Node, count: usize) -> Vec<(u32, u32)> {
    let capability = node.capability.as_deref();
    let order = capability.and_then(|capability| capability.cpu.as_ref()?.core_order.as_deref());
    let usable = capability
        .and_then(|capability| capability.usable_cores())
        .unwrap_or(1)
        .min(IdSet::MAX_ID);
    let listed = order
        .into_iter()
        .flat_map(|order| order.split(','))
        .filter_map(IdSet::parse)
        .flat_map(|run| run.iter().collect::<Vec<_>>());
    let mut cores: Vec<(u32, u32)> = listed.zip(0..IdSet::MAX_ID).collect();
    if cores.is_empty() {
        cores = (0..usable).zip(0..).collect();
    }
    let free = node
        .availability
        .as_ref()
        .and_then(|availability| availability.cpu.as_ref()?.free_core_ids.as_ref());
    let claimed = node
        .claimed
        .as_ref()
        .and_then(|claimed| claimed.core_ids.as_ref());
    cores.sort_by_key(|(id, _)| {
        (
            claimed.is_some_and(|ids| ids.contains(*id)),
            free.is_some_and(|ids| !ids.contains(*id)),
        )
    });
    cores.truncate(count);
    cores
}
