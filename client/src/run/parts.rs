//! Turns a placement into what the launcher needs: the way to each node, and each rank's variables.

use rollcall_collector::Host;
use rollcall_launcher::{Part, Route};
use rollcall_mapper::{Assignment, Placement};
use rollcall_schemas::model::Node;
use rollcall_schemas::nodeset::fold_for_slurm;
use rollcall_ssh::Target;

use crate::Allocation;

pub(super) fn route(node: &Node, allocation: Option<&Allocation>) -> Route {
    let entry = node
        .ssh
        .as_deref()
        .and_then(|entry| entry.parse::<Host>().ok());
    let user = entry.as_ref().and_then(Host::user);
    let is_us = || {
        user.is_none_or(|user| user == crate::os::user::name(rustix::process::geteuid().as_raw()))
    };
    match allocation.and_then(|allocation| allocation.slurm_name(node)) {
        _ if node.local == Some(true) && is_us() => Route::Here,
        Some(name) => Route::Srun(name.into()),
        None => Route::Ssh(
            entry
                .as_ref()
                .map_or_else(|| Target::new(&node.name, None, None), Host::target),
        ),
    }
}

/// The listed name may be an alias that only this machine's ssh knows.
fn meeting_point(nodes: &[Assignment]) -> &str {
    match nodes {
        [first, _, ..] => first.node.address.as_deref().unwrap_or(&first.node.name),
        _ => "127.0.0.1",
    }
}

fn named<const N: usize>(variables: [(&[&str], &dyn ToString); N]) -> Vec<(String, String)> {
    variables
        .iter()
        .flat_map(|(names, value)| names.iter().map(|name| ((*name).into(), value.to_string())))
        .collect()
}

pub(super) fn of(
    placement: &Placement,
    attempt: u32,
    node_gpus: bool,
    allocation: Option<&Allocation>,
) -> Vec<Part> {
    let (names, size) = (
        fold_for_slurm(placement.nodes.iter().map(|node| &*node.name)),
        placement.ranks(),
    );
    let mut ranks = 0_u32..;
    let part = |(place, node): (usize, &Assignment)| {
        let shared = named([
            (&["ROLLCALL_SIZE", "WORLD_SIZE"], &size),
            (&["ROLLCALL_LOCAL_SIZE", "LOCAL_WORLD_SIZE"], &node.slots),
            (&["ROLLCALL_SHARE"], &(node.share / f64::from(node.slots))),
            (&["ROLLCALL_ATTEMPT"], &attempt),
            (&["ROLLCALL_NODES"], &names),
            (&["ROLLCALL_NODE"], &node.name),
            (&["GROUP_RANK", "NODE_RANK"], &place),
            (&["MASTER_ADDR"], &meeting_point(&placement.nodes)),
        ]);
        let mut gpus = node.gpus_by_rank();
        let rank = |part: Part, (local, rank): (u32, u32)| {
            let mut own = named([
                (&["ROLLCALL_RANK", "RANK"], &rank),
                (&["ROLLCALL_LOCAL_RANK", "LOCAL_RANK"], &local),
            ]);
            let uuids = gpus
                .next()
                .map(|own| if node_gpus { &node.gpus } else { own });
            own.extend(uuids.map(|uuids| (node.gpu_variable().into(), uuids.join(","))));
            part.rank(own)
        };
        (0..node.slots).zip(&mut ranks).fold(
            Part::new(&node.name, route(&node.node, allocation), shared),
            rank,
        )
    };
    placement.nodes.iter().enumerate().map(part).collect()
}
