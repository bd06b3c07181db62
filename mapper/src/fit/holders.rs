//! Whose running jobs hold what a request needs of a node.

use rollcall_schemas::model::{Node, NodeClaim};

use crate::placement::Holders;

pub(super) fn of_cores(node: &Node) -> Holders {
    users_of(node, |claim| claim.cores.is_some_and(|cores| cores > 0))
}

pub(super) fn of_memory(node: &Node) -> Holders {
    users_of(node, |claim| {
        claim.memory_bytes.is_some_and(|bytes| bytes > 0)
    })
}

pub(super) fn of_gpus(node: &Node) -> Holders {
    users_of(node, |claim| claim.gpus.is_some())
}

fn users_of(node: &Node, holds: impl Fn(&NodeClaim) -> bool) -> Holders {
    let claims = node.availability.iter().flat_map(|report| &report.claims);
    let users = claims
        .filter(|claim| holds(claim))
        .filter_map(|claim| claim.user.as_deref());
    Holders::new(users)
}
