//! Which of a node's GPUs a request can have. Every function here expects a request for at least
//! one GPU.

use std::cmp::Reverse;

use rollcall_schemas::model::{GpuCapability, Node, Unavailable};
use rollcall_schemas::text::Bytes;

use super::holders;
use crate::placement::{Cause, Figure};
use crate::request::Request;

/// A GPU that a job can be given.
struct UsableGpu<'a> {
    uuid: &'a str,
    memory: Option<Bytes>,
}

/// A GPU that the request could take now, if enough of its memory is free.
struct IdleGpu<'a> {
    uuid: &'a str,
    free_memory: Option<Bytes>,
}

/// The ranks that the node's GPUs could serve if they were idle, which is at least 1.
pub(super) fn ranks_at_best(node: &Node, request: &Request) -> Result<u32, Cause> {
    let mut usable = 0;
    let mut large_enough = 0;
    let mut largest_too_small = None;
    for gpu in usable_gpus(node) {
        usable += 1;
        // A GPU whose size is unknown may be large enough.
        if gpu.memory.is_none() || gpu.memory >= request.gpu_memory {
            large_enough += 1;
        } else {
            largest_too_small = largest_too_small.max(gpu.memory);
        }
    }
    if large_enough >= request.gpus {
        return Ok(large_enough / request.gpus);
    }

    if let Some(capability) = &node.capability {
        check_reported(&capability.unavailable)?;
    }
    if usable >= request.gpus
        && let Some(memory) = largest_too_small
        && let Some(asked) = request.gpu_memory
    {
        return Err(Cause::GpuTooSmall { memory, asked });
    }
    Err(Cause::TooFewGpus {
        usable,
        asked: request.gpus,
        has_split_gpus: all_gpus(node).any(is_split),
    })
}

/// The ranks that the node's GPUs can serve now, which is at least 1.
pub(super) fn ranks_now(node: &Node, request: &Request) -> Result<u32, Cause> {
    let free = free_uuids(node, request)?.len() as u32;
    Ok(free / request.gpus)
}

/// The UUIDs of the GPUs that the request can have now, from the one with the most free memory.
/// They are enough for at least one rank.
pub(crate) fn free_uuids<'a>(node: &'a Node, request: &Request) -> Result<Vec<&'a str>, Cause> {
    let idle = idle_gpus(node, request);
    let free = idle.partition_point(|gpu| gpu.free_memory >= request.gpu_memory);
    if free >= request.gpus as usize {
        return Ok(idle[..free].iter().map(|gpu| gpu.uuid).collect());
    }

    if let Some(availability) = &node.availability
        && availability.gpus.is_empty()
    {
        check_reported(&availability.unavailable)?;
    }
    // If enough GPUs are idle, the fullest of those that a rank would get is the obstacle.
    if let Some(fullest) = idle.get(request.gpus as usize - 1)
        && let Some(free) = fullest.free_memory
        && let Some(asked) = request.gpu_memory
    {
        return Err(Cause::GpuMemoryBusy { free, asked });
    }
    Err(Cause::GpusBusy {
        free: free as u32,
        usable: usable_gpus(node).count() as u32,
        asked: request.gpus,
        holders: holders::of_gpus(node),
    })
}

/// The GPUs that are not claimed, and that have no compute processes unless the request shares
/// GPUs. The one with the most free memory comes first.
fn idle_gpus<'a>(node: &'a Node, request: &Request) -> Vec<IdleGpu<'a>> {
    let mut idle = Vec::new();
    let Some(availability) = &node.availability else {
        return idle;
    };
    let claimed = node
        .claimed
        .as_ref()
        .and_then(|claimed| claimed.gpus.as_ref());
    for UsableGpu { uuid, .. } in usable_gpus(node) {
        if claimed.is_some_and(|claimed| claimed.contains(uuid)) {
            continue;
        }
        let mut states = availability.gpus.iter();
        if let Some(state) = states.find(|state| state.uuid.as_deref() == Some(uuid))
            && (request.shares_gpus || state.processes == Some(0))
        {
            let free_memory = state.free_bytes.map(Bytes);
            idle.push(IdleGpu { uuid, free_memory });
        }
    }
    idle.sort_by_key(|gpu| (Reverse(gpu.free_memory), gpu.uuid));
    // A GPU that a node lists twice must not go to two ranks.
    idle.dedup_by_key(|gpu| gpu.uuid);
    idle
}

fn all_gpus(node: &Node) -> impl Iterator<Item = &GpuCapability> {
    node.capability
        .iter()
        .flat_map(|capability| &capability.gpus)
}

fn usable_gpus(node: &Node) -> impl Iterator<Item = UsableGpu<'_>> {
    all_gpus(node)
        .filter(|gpu| !is_split(gpu))
        .filter_map(|gpu| {
            Some(UsableGpu {
                uuid: gpu.uuid.as_deref().filter(|uuid| is_safe_uuid(uuid))?,
                memory: gpu.memory_bytes.map(Bytes),
            })
        })
}

/// A GPU that MIG has split would run a job on only one of its slices, so it is never given out.
fn is_split(gpu: &GpuCapability) -> bool {
    gpu.mig == Some(true)
}

/// Whether a UUID can be put into an environment variable that lists GPUs.
fn is_safe_uuid(uuid: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
    !uuid.is_empty() && uuid.bytes().all(is_plain)
}

/// Fails if the node says that it could not read its GPUs.
fn check_reported(gaps: &[Unavailable]) -> Result<(), Cause> {
    let Some(gap) = gaps.iter().find(|gap| gap.is_of_gpus()) else {
        return Ok(());
    };
    Err(Cause::Unreported {
        figure: Figure::Gpus,
        reason: Some(gap.reason.clone().unwrap_or_else(|| gap.to_string())),
    })
}
