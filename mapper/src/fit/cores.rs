//! Which of a node's cores its ranks get.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::Node;

use super::user_share::UserShare;
use crate::request::Request;

/// A physical core, by both of its names.
pub(crate) struct Core {
    /// The lowest CPU of the core, as the kernel numbers CPUs.
    pub(crate) id: u32,
    /// The core's place in the node's order of cores, which is how MPI numbers them.
    pub(crate) index: u32,
}

/// Chooses `count` of the node's usable cores: first the free, then the busy, then the claimed.
/// A node that is oversubscribed has fewer than `count`.
pub(crate) fn choose(node: &Node, request: &Request, count: usize) -> Vec<Core> {
    let free_ids = node
        .availability
        .as_ref()
        .and_then(|availability| availability.cpu.as_ref()?.free_core_ids.as_ref());
    let claimed_ids = node
        .claimed
        .as_ref()
        .and_then(|claimed| claimed.core_ids.as_ref());

    let mut cores = usable_cores(node);
    if let Some(allowed) = UserShare::of(node, request).and_then(UserShare::cpu_ids) {
        keep_to(&mut cores, allowed);
    }
    cores.sort_by_key(|core| {
        let is_claimed = claimed_ids.is_some_and(|ids| ids.contains(core.id));
        let is_busy = free_ids.is_some_and(|ids| !ids.contains(core.id));
        (is_claimed, is_busy)
    });
    cores.truncate(count);
    cores
}

/// Leaves the cores that are among `allowed`, and numbers them anew, as MPI does inside a cpuset.
fn keep_to(cores: &mut Vec<Core>, allowed: &IdSet) {
    // A cpuset of only second threads names no core by its lowest CPU.
    if !cores.iter().any(|core| allowed.contains(core.id)) {
        return;
    }
    cores.retain(|core| allowed.contains(core.id));
    for (core, index) in cores.iter_mut().zip(0..) {
        core.index = index;
    }
}

/// The node's usable cores in its own order. If it reports no order, they are numbered from 0.
fn usable_cores(node: &Node) -> Vec<Core> {
    let capability = node.capability.as_deref();
    let order = capability.and_then(|capability| capability.cpu.as_ref()?.core_order.as_deref());

    // The order is written like a set of ids, but a set would sort it. So each run is read alone.
    let runs = order.into_iter().flat_map(|order| order.split(','));
    let mut cores = Vec::new();
    for run in runs.filter_map(IdSet::parse) {
        for id in run.iter() {
            let index = cores.len() as u32;
            if index == IdSet::MAX_ID {
                return cores;
            }
            cores.push(Core { id, index });
        }
    }
    if cores.is_empty() {
        let usable = capability.and_then(|capability| capability.usable_cores());
        let ids = 0..usable.unwrap_or(1).min(IdSet::MAX_ID);
        cores.extend(ids.map(|id| Core { id, index: id }));
    }
    cores
}
