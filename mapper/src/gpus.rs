//! Which of a node's GPUs a request can have.

use rollcall_schemas::model::{GpuCapability, Node, Unavailable};
use rollcall_schemas::text::Bytes;
use rollcall_support::text::counted;

use crate::rejection::{Cause, more};
use crate::request::Request;

/// The UUID becomes part of an environment variable. A card that is split runs a job on one slice.
fn cards(node: &Node) -> impl Iterator<Item = (&str, &GpuCapability)> {
    let is_plain = |uuid: &&str| {
        !uuid.is_empty()
            && uuid
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte))
    };
    let cards = node
        .capability
        .iter()
        .flat_map(|capability| &capability.gpus)
        .filter(|card| card.mig != Some(true));
    cards.filter_map(move |card| Some((card.uuid.as_deref().filter(is_plain)?, card)))
}

fn unreported(gaps: Option<&Vec<Unavailable>>) -> Option<Cause> {
    let gap = gaps?.iter().find(|gap| gap.is_of_gpus())?;
    Some(Cause::Unreported(
        "GPUs",
        Some(gap.reason.clone().unwrap_or_else(|| gap.to_string())),
    ))
}

/// The ranks that its GPUs could serve if they were idle; at least 1.
pub(crate) fn at_best(node: &Node, request: &Request) -> Result<u32, Cause> {
    let is_large = |card: &GpuCapability| {
        card.memory_bytes
            .zip(request.gpu_memory)
            .is_none_or(|(own, asked)| own >= asked.0)
    };
    let (all, large) = (
        cards(node).count() as u64,
        cards(node).filter(|(_, card)| is_large(card)).count() as u64,
    );
    if large >= request.gpus.into() {
        return Ok((large / u64::from(request.gpus)) as u32);
    }
    let largest = cards(node)
        .filter(|(_, card)| !is_large(card))
        .filter_map(|(_, card)| card.memory_bytes)
        .max()
        .map(Bytes);
    let is_split = node
        .capability
        .iter()
        .flat_map(|capability| &capability.gpus)
        .any(|card| card.mig == Some(true));
    let reason = match largest
        .zip(request.gpu_memory)
        .filter(|_| all >= request.gpus.into())
    {
        Some((largest, asked)) => format!("has a GPU of {largest}, {} asked", more(asked, largest)),
        None => format!(
            "has {}{}, {} asked",
            counted(all, "GPU"),
            if is_split { " not split by MIG" } else { "" },
            request.gpus
        ),
    };
    Err(unreported(
        node.capability
            .as_ref()
            .map(|capability| &capability.unavailable),
    )
    .unwrap_or(Cause::Filtered("too_few_gpus", reason)))
}

/// The cards that are free now, roomiest first; enough for one rank.
pub(crate) fn free<'a>(node: &'a Node, request: &Request) -> Result<Vec<&'a str>, Cause> {
    let claimed = node
        .claimed
        .as_ref()
        .and_then(|claimed| claimed.gpus.as_ref());
    let state = |uuid: &str| {
        node.availability
            .as_ref()?
            .gpus
            .iter()
            .find(|gpu| gpu.uuid.as_deref() == Some(uuid))
    };
    let mut idle: Vec<_> = cards(node)
        .filter(|(uuid, _)| !claimed.is_some_and(|claimed| claimed.contains(uuid)))
        .filter_map(|(uuid, _)| {
            state(uuid)
                .filter(|gpu| request.shares_gpus || gpu.processes == Some(0))
                .map(|gpu| (uuid, gpu.free_bytes))
        })
        .collect();
    idle.sort_by_key(|(uuid, bytes)| (std::cmp::Reverse(*bytes), *uuid));
    idle.dedup_by_key(|(uuid, _)| *uuid);
    let roomy =
        idle.partition_point(|(_, bytes)| *bytes >= request.gpu_memory.map(|asked| asked.0));
    if roomy >= request.gpus as usize {
        return Ok(idle[..roomy].iter().map(|(uuid, _)| *uuid).collect());
    }
    let reason = match idle
        .get(request.gpus as usize - 1)
        .and_then(|(_, bytes)| bytes.map(Bytes))
        .zip(request.gpu_memory)
    {
        Some((free, asked)) => format!("{free} free on a GPU, {} asked", more(asked, free)),
        None => {
            format!(
                "{roomy} of {} free, {} asked",
                counted(cards(node).count() as u64, "GPU"),
                request.gpus
            )
        }
    };
    let availability = node
        .availability
        .as_ref()
        .filter(|availability| availability.gpus.is_empty());
    Err(
        unreported(availability.map(|availability| &availability.unavailable))
            .unwrap_or(Cause::Filtered("gpus_busy", reason)),
    )
}
