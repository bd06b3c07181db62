//! Which of a node's GPUs a request can have. Every function here expects a request for at least
//! one GPU.

use std::collections::BTreeMap;

use rollcall_schemas::model::{
    ComputeMode, GpuAvailability, GpuCapability, GpuClaim, GpuUse, Node, Unavailable,
};
use rollcall_schemas::text::Bytes;

use super::holders;
use crate::gpu::{FreeGpu, ranks_in_slots};
use crate::placement::{Cause, Counted, Figure, GpuTrouble, cuda_index};
use crate::request::Request;

/// The ranks that the node's GPUs could serve if they were idle, which is at least 1.
pub(super) fn ranks_at_best(node: &Node, request: &Request) -> Result<u32, Cause> {
    let suitable = || all_gpus(node).filter(|gpu| is_suitable(gpu, request));
    let slots = suitable().map(|gpu| (gpu, slots_at_best(gpu, request)));
    if let ranks @ 1.. = most_ranks(slots, request) {
        return Ok(ranks);
    }

    if let Some(capability) = &node.capability {
        check_reported(&capability.unavailable)?;
    }
    let too_small = suitable().filter(|gpu| slots_at_best(gpu, request) == 0);
    let mut usable = suitable().count() as u32;
    if usable >= request.gpus
        && let Some(memory) = too_small.filter_map(|gpu| gpu.memory_bytes).max()
        && let Some(asked) = request.gpu_memory
    {
        let memory = Bytes(memory);
        return Err(Cause::GpuTooSmall { memory, asked });
    }

    let counted = if usable >= request.gpus {
        usable = most_of_one_model(suitable());
        Counted::OfOneModel
    } else if !request.gpu_models.is_empty() && all_gpus(node).next().is_some() {
        Counted::OfModelAsked
    } else if all_gpus(node).any(is_split) {
        Counted::NotSplit
    } else {
        Counted::All
    };
    Err(Cause::TooFewGpus {
        usable,
        asked: request.gpus,
        counted,
    })
}

/// The ranks that the node's GPUs could serve if they were idle, for each model by itself.
pub(crate) fn ranks_at_best_by_model<'a>(
    node: &'a Node,
    request: &Request,
) -> BTreeMap<&'a str, u32> {
    let suitable = all_gpus(node).filter(|gpu| is_suitable(gpu, request));
    ranks_by_model(
        suitable.map(|gpu| (gpu, slots_at_best(gpu, request))),
        request,
    )
}

/// The ranks that the node's GPUs can serve now, which is at least 1. `free` gets those GPUs.
pub(super) fn ranks_now<'a>(
    node: &'a Node,
    request: &Request,
    free: &mut Vec<FreeGpu<'a>>,
) -> Result<u32, Cause> {
    for (position, gpu) in (0..).zip(node.gpu_uses()) {
        let slots = slots_now(&gpu, request);
        // A GPU that a node lists twice must not go to two ranks.
        let is_new = || free.iter().all(|other| other.facts.uuid != gpu.card.uuid);
        if slots > 0 && is_suitable(gpu.card, request) && is_new() {
            free.push(FreeGpu {
                facts: gpu.card,
                position,
                slots,
                is_shared: gpu.claim != GpuClaim::Unclaimed,
            });
        }
    }

    let ranks = most_ranks(free.iter().map(|gpu| (gpu.facts, gpu.slots)), request);
    if ranks == 0 {
        return Err(why_none_now(node, request, free));
    }
    if request.gpu_indices && free.iter().any(|gpu| cuda_index(node, gpu.facts).is_none()) {
        return Err(Cause::NoGpuIndices);
    }
    Ok(ranks)
}

/// The node's memory that each rank takes through GPUs that have none of their own.
pub(super) fn unified_bytes_per_rank(node: &Node, request: &Request) -> u64 {
    let Some(asked) = request.gpu_memory else {
        return 0;
    };
    let unified = all_gpus(node).filter(|gpu| gpu.unified_memory == Some(true));
    let cards = unified.take(request.gpus as usize).count();
    asked.0.saturating_mul(cards as u64)
}

/// The ranks that fit on GPUs with these numbers of slots, on one model if the request keeps to one.
fn most_ranks<'a>(
    slots: impl Iterator<Item = (&'a GpuCapability, u32)> + Clone,
    request: &Request,
) -> u32 {
    if request.same_gpu_model {
        ranks_by_model(slots, request)
            .into_values()
            .max()
            .unwrap_or(0)
    } else {
        ranks_in_slots(slots.map(|(_, slots)| slots), request.gpus)
    }
}

fn ranks_by_model<'a>(
    slots: impl Iterator<Item = (&'a GpuCapability, u32)>,
    request: &Request,
) -> BTreeMap<&'a str, u32> {
    let mut slots_by_model = BTreeMap::<_, Vec<u32>>::new();
    for (gpu, slots) in slots {
        if let Some(model) = gpu.model.as_deref() {
            slots_by_model.entry(model).or_default().push(slots);
        }
    }
    let ranks = |slots: Vec<u32>| ranks_in_slots(slots.iter().copied(), request.gpus);
    let by_model = slots_by_model.into_iter();
    by_model
        .map(|(model, slots)| (model, ranks(slots)))
        .collect()
}

fn most_of_one_model<'a>(gpus: impl Iterator<Item = &'a GpuCapability>) -> u32 {
    let mut counts = BTreeMap::<_, u32>::new();
    for model in gpus.filter_map(|gpu| gpu.model.as_deref()) {
        *counts.entry(model).or_default() += 1;
    }
    counts.into_values().max().unwrap_or(0)
}

/// How many ranks could get the GPU if it were idle. One whose size is unknown may be large enough.
fn slots_at_best(gpu: &GpuCapability, request: &Request) -> u32 {
    let most = request.ranks_per_gpu.unwrap_or(1);
    most.min(ranks_in_memory(
        gpu.memory_bytes.or(Some(u64::MAX)),
        request,
    ))
}

/// How many ranks can get the GPU now.
fn slots_now(gpu: &GpuUse<'_>, request: &Request) -> u32 {
    let by_memory = ranks_in_memory(gpu.free_bytes(), request);
    by_memory.min(slots_with_any_memory(gpu, request))
}

fn slots_with_any_memory(gpu: &GpuUse<'_>, request: &Request) -> u32 {
    let Some(state) = gpu.state.filter(|state| state.takes_jobs()) else {
        return 0;
    };
    let is_exclusive = state.compute_mode == Some(ComputeMode::Exclusive);
    match (gpu.claim, request.ranks_per_gpu) {
        (GpuClaim::Unclaimed, _) if is_exclusive => state.is_idle().into(),
        (GpuClaim::Unclaimed, most) if state.is_idle() || request.shares_gpus => most.unwrap_or(1),
        (GpuClaim::Shared(_), _) if gpu.has_work_beyond_shares() && !request.shares_gpus => 0,
        (GpuClaim::Shared(shares), Some(most)) if !is_exclusive => {
            let most = most.min(shares.max_ranks.unwrap_or(0));
            most.saturating_sub(shares.ranks.unwrap_or(1))
        }
        _ => 0,
    }
}

/// How many ranks get what they ask of a GPU's memory, from `bytes` of it.
fn ranks_in_memory(bytes: Option<u64>, request: &Request) -> u32 {
    match (request.gpu_memory, bytes) {
        (None, _) => u32::MAX,
        (Some(_), None) => 0,
        (Some(asked), Some(bytes)) => match bytes.checked_div(asked.0) {
            Some(ranks) => ranks.try_into().unwrap_or(u32::MAX),
            None => u32::MAX,
        },
    }
}

/// Why the GPUs in `free` do not serve one rank.
fn why_none_now(node: &Node, request: &Request, free: &[FreeGpu<'_>]) -> Cause {
    if let Some(availability) = &node.availability
        && availability.gpus.is_empty()
        && let Err(cause) = check_reported(&availability.unavailable)
    {
        return cause;
    }
    let suitable: Vec<_> = node
        .gpu_uses()
        .filter(|gpu| is_suitable(gpu.card, request))
        .collect();

    // If enough GPUs are idle, the fullest of those that a rank would get is the obstacle.
    if let Some(asked) = request.gpu_memory {
        let idle = suitable
            .iter()
            .filter(|gpu| slots_with_any_memory(gpu, request) > 0);
        let mut free_bytes: Vec<_> = idle.map(GpuUse::free_bytes).collect();
        free_bytes.sort_unstable();
        match free_bytes.iter().nth_back(request.gpus as usize - 1) {
            Some(&Some(free)) if free < asked.0 => {
                let free = Bytes(free);
                return Cause::GpuMemoryBusy { free, asked };
            }
            Some(None) => {
                return Cause::Unreported {
                    figure: Figure::FreeGpuMemory,
                    reason: None,
                };
            }
            _ => {}
        }
    }

    let (free, counted) = if free.len() as u32 >= request.gpus {
        (
            most_of_one_model(free.iter().map(|gpu| gpu.facts)),
            Counted::OfOneModel,
        )
    } else if request.gpu_models.is_empty() {
        (free.len() as u32, Counted::All)
    } else {
        (free.len() as u32, Counted::OfModelAsked)
    };
    let unclaimed = suitable
        .iter()
        .filter(|gpu| gpu.claim == GpuClaim::Unclaimed);
    Cause::GpusBusy {
        free,
        usable: suitable.len() as u32,
        asked: request.gpus,
        counted,
        trouble: unclaimed.filter_map(|gpu| trouble(gpu.state?)).min(),
        holders: holders::of_gpus(node, &suitable),
    }
}

/// What keeps a job off a GPU, other than a claim or a listed process.
fn trouble(state: &GpuAvailability) -> Option<GpuTrouble> {
    if state.needs_reset == Some(true) {
        Some(GpuTrouble::NeedsReset)
    } else if state.compute_mode == Some(ComputeMode::Prohibited) {
        Some(GpuTrouble::Prohibited)
    } else if state.processes.is_none() {
        Some(GpuTrouble::UnlistedWork)
    } else {
        None
    }
}

fn all_gpus(node: &Node) -> impl Iterator<Item = &GpuCapability> + Clone {
    node.capability
        .iter()
        .flat_map(|capability| &capability.gpus)
}

/// Whether the GPU is of a kind that the request can be given.
fn is_suitable(gpu: &GpuCapability, request: &Request) -> bool {
    !is_split(gpu)
        && gpu.uuid.as_deref().is_some_and(is_safe_uuid)
        && request.allows_gpu_model(gpu.model.as_deref())
}

/// A GPU that MIG has split would run a job on only one of its slices, so it is never given out.
fn is_split(gpu: &GpuCapability) -> bool {
    gpu.mig == Some(true)
}

/// Whether a UUID can be put into an environment variable that lists GPUs.
fn is_safe_uuid(uuid: &str) -> bool {
    // The range holds `-`, `.`, `/`, the digits and `:`. Without branches, the compiler checks many
    // bytes at once.
    let is_plain =
        |byte: u8| matches!(byte, b'-'..=b':') | byte.is_ascii_alphabetic() | (byte == b'_');
    uuid.bytes()
        .fold(!uuid.is_empty(), |all, byte| all & is_plain(byte))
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
