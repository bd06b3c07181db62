//! Whose running jobs hold what a request needs of a node.

use rollcall_schemas::model::{GpuUse, Node, NodeClaim};

use crate::placement::Holders;

pub(super) fn of_cores(node: &Node) -> Holders {
    users_of(node, |claim| claim.cores.is_some_and(|cores| cores > 0))
}

pub(super) fn of_memory(node: &Node) -> Holders {
    users_of(node, |claim| {
        claim.memory_bytes.is_some_and(|bytes| bytes > 0)
    })
}

/// The users who have a claim or a process on one of `gpus`.
pub(super) fn of_gpus(node: &Node, gpus: &[GpuUse<'_>]) -> Holders {
    let holds_one = |claim: &NodeClaim| {
        let mut uuids = gpus.iter().filter_map(|gpu| gpu.card.uuid.as_deref());
        uuids.any(|uuid| claim.holds_gpu(uuid))
    };
    let states = gpus.iter().filter_map(|gpu| gpu.state);
    let processes = states.flat_map(|state| &state.holders);
    let with_processes = processes.filter_map(|process| process.user.as_deref());
    Holders::new(claimants(node, holds_one).chain(with_processes))
}

fn users_of(node: &Node, holds: impl Fn(&NodeClaim) -> bool) -> Holders {
    Holders::new(claimants(node, holds))
}

fn claimants(node: &Node, holds: impl Fn(&NodeClaim) -> bool) -> impl Iterator<Item = &str> {
    let claims = node.availability.iter().flat_map(|report| &report.claims);
    claims
        .filter(move |claim| holds(claim))
        .filter_map(|claim| claim.user.as_deref())
}
