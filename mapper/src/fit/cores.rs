//! Which of a node's cores its ranks get.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{Node, NumaCpus};

use super::user_share::UserShare;
use crate::request::Request;

/// A physical core, by both of its names.
pub(crate) struct Core {
    /// The lowest CPU of the core, as the kernel numbers CPUs.
    pub(crate) id: u32,
    /// The core's place in the node's order of cores, which is how MPI numbers them.
    pub(crate) index: u32,
}

/// Chooses the node's cores for its ranks, in the order of the ranks: first the free, then the
/// busy, then the claimed. `wanted` has for each rank the NUMA node of its GPU, if that is known.
/// A node that is oversubscribed has too few.
pub(crate) fn choose(node: &Node, request: &Request, wanted: &[Option<u32>]) -> Vec<Core> {
    let per_rank = request.cores as usize;
    let count = wanted.len().saturating_mul(per_rank);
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
    let grade = |core: &Core| {
        let is_claimed = claimed_ids.is_some_and(|ids| ids.contains(core.id));
        let is_busy = free_ids.is_some_and(|ids| !ids.contains(core.id));
        (is_claimed, is_busy)
    };
    cores.sort_by_key(grade);

    let cpu = node.capability.as_deref().and_then(|it| it.cpu.as_ref());
    let numa_nodes = cpu.map_or(&[][..], |cpu| &cpu.numa_nodes);
    let last_needed = count.checked_sub(1).and_then(|index| cores.get(index));
    match last_needed.map(grade) {
        // Nearness is no reason to take a core of a worse grade.
        Some(worst) if !numa_nodes.is_empty() => {
            cores.retain(|core| grade(core) <= worst);
            share_out(cores, numa_nodes, wanted, per_rank)
        }
        _ => {
            cores.truncate(count);
            cores
        }
    }
}

/// The cores of one NUMA node that no rank has yet.
struct Stock {
    numa_node: Option<u32>,
    cores: VecDeque<Core>,
}

/// Gives each rank `per_rank` of `cores`, of which there are enough for all.
fn share_out(
    cores: Vec<Core>,
    numa_nodes: &[NumaCpus],
    wanted: &[Option<u32>],
    per_rank: usize,
) -> Vec<Core> {
    let mut stocks = Vec::<Stock>::new();
    for core in cores {
        let has_core =
            |it: &&NumaCpus| it.cpu_ids.as_ref().is_some_and(|ids| ids.contains(core.id));
        let numa_node = numa_nodes.iter().find(has_core).and_then(|it| it.id);
        match stocks.iter_mut().find(|stock| stock.numa_node == numa_node) {
            Some(stock) => stock.cores.push_back(core),
            None => stocks.push(Stock {
                numa_node,
                cores: [core].into(),
            }),
        }
    }

    // All ranks that fit beside their GPUs come first, so that no other takes their cores.
    let mut by_rank: Vec<Vec<Core>> = wanted.iter().map(|_| Vec::new()).collect();
    for must_be_near in [true, false] {
        for (own, wanted) in by_rank.iter_mut().zip(wanted) {
            let is_near = |stock: &Stock| wanted.is_some() && stock.numa_node == *wanted;
            let suits = |stock: &&mut Stock| {
                stock.cores.len() >= per_rank && (is_near(stock) || !must_be_near)
            };
            if own.is_empty()
                && let Some(stock) = stocks.iter_mut().find(suits)
            {
                own.extend(stock.cores.drain(..per_rank));
            }
        }
    }
    // The others span NUMA nodes, and as few as they can.
    for (own, wanted) in by_rank
        .iter_mut()
        .zip(wanted)
        .filter(|(own, _)| own.is_empty())
    {
        stocks.sort_by_key(|stock| (stock.numa_node != *wanted, Reverse(stock.cores.len())));
        for stock in &mut stocks {
            let count = stock.cores.len().min(per_rank - own.len());
            own.extend(stock.cores.drain(..count));
        }
    }
    by_rank.into_iter().flatten().collect()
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
