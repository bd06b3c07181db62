//! How many ranks one node can take: now, and if it were idle.

use rollcall_schemas::model::{Capability, Node, NodeState, Unavailable, UnavailableCode};
use rollcall_schemas::text::Bytes;

use super::rounding::offered_cores;
use super::user_share::UserShare;
use super::{filter, gpus, holders};
use crate::gpu::FreeGpu;
use crate::placement::{Cause, Figure};
use crate::request::Request;

/// How many ranks a node can take.
pub(crate) struct Room {
    /// The ranks that get cores of their own. This can be 0 if the request allows oversubscribing.
    pub(crate) on_own_cores: u32,
    /// All the ranks that it can take, which is at least 1. Unless the request allows
    /// oversubscribing, this is the same as `on_own_cores`.
    pub(crate) oversubscribed: u32,
}

impl Room {
    /// The room on a node whose cores hold `by_cores` ranks, and whose memory, GPUs and limits hold
    /// `by_the_rest`.
    fn new(by_cores: u32, by_the_rest: u32, request: &Request) -> Self {
        let on_own_cores = by_cores.min(by_the_rest);
        let oversubscribed = if request.oversubscribes {
            by_the_rest
        } else {
            on_own_cores
        };
        Self {
            on_own_cores,
            oversubscribed,
        }
    }
}

/// The room that the node would have if it were up and idle.
pub(crate) fn at_best(node: &Node, request: &Request) -> Result<Room, Cause> {
    let mut room = at_best_but_for_gpus(node, request)?;
    if request.gpus > 0 {
        let by_gpus = gpus::ranks_at_best(node, request)?;
        room.on_own_cores = room.on_own_cores.min(by_gpus);
        room.oversubscribed = room.oversubscribed.min(by_gpus);
    }
    Ok(room)
}

fn at_best_but_for_gpus(node: &Node, request: &Request) -> Result<Room, Cause> {
    filter::check_allowed(node, request)?;
    let Some(capability) = node.capability.as_deref() else {
        return Err(unreported(Figure::Cores, &[]));
    };
    filter::check_lasting(node, capability, request)?;

    let Some(mut usable_cores) = capability.usable_cores() else {
        return Err(unreported(Figure::Cores, &capability.unavailable));
    };
    if usable_cores < request.cores {
        return Err(Cause::TooFewCores {
            usable: usable_cores,
            asked: request.cores,
        });
    }

    let share = UserShare::of(node, request);
    if let Some(allowed) = share.and_then(UserShare::usable_cores) {
        if allowed < request.cores {
            return Err(Cause::TooFewCoresForUser {
                allowed,
                asked: request.cores,
            });
        }
        usable_cores = usable_cores.min(allowed);
    }

    let slot_limit = node.slot_limit.unwrap_or(u32::MAX);
    let mut ranks = slot_limit.min(request.per_node.unwrap_or(u32::MAX));
    if let Some(asked) = memory_per_rank(node, request) {
        let Some(usable) = capability.usable_bytes().map(Bytes) else {
            return Err(unreported(Figure::Memory, &capability.unavailable));
        };
        if usable < asked {
            return Err(Cause::TooLittleMemory { usable, asked });
        }
        ranks = ranks.min(ranks_in_memory(usable, asked));
        if let Some(allowed) = share.and_then(UserShare::usable_memory) {
            if allowed < asked {
                return Err(Cause::TooLittleMemoryForUser { allowed, asked });
            }
            ranks = ranks.min(ranks_in_memory(allowed, asked));
        }
    }
    Ok(Room::new(usable_cores / request.cores, ranks, request))
}

/// The room that the node has now. `free_gpus` gets the GPUs that the request can have.
pub(crate) fn now<'a>(
    node: &'a Node,
    request: &Request,
    free_gpus: &mut Vec<FreeGpu<'a>>,
) -> Result<Room, Cause> {
    if node.state != NodeState::Up {
        return Err(Cause::NotUp {
            state: node.state,
            reason: node.reason.clone(),
        });
    }
    let ranks = at_best_but_for_gpus(node, request)?.oversubscribed;
    let room = free_room(node, request, ranks, free_gpus);
    // A lasting lack of GPUs is the better reason. Looking for it only here saves a pass over them.
    if room.is_err() && request.gpus > 0 {
        gpus::ranks_at_best(node, request)?;
    }
    room
}

/// The room for at most `ranks` in what is free of the node.
fn free_room<'a>(
    node: &'a Node,
    request: &Request,
    mut ranks: u32,
    free_gpus: &mut Vec<FreeGpu<'a>>,
) -> Result<Room, Cause> {
    filter::check_changing(node, request)?;

    let gaps = match &node.availability {
        Some(availability) => availability.unavailable.as_slice(),
        None => &[],
    };
    check_is_known(gaps, Unavailable::CLAIMS, Figure::Claims)?;
    check_is_known(gaps, Unavailable::USER_LIMITS, Figure::UserLimits)?;
    let share = UserShare::of(node, request);

    let free_cores = cores_for_request(node, request, share, gaps)?;
    if let Some(asked) = memory_per_rank(node, request) {
        let free = memory_for_request(node, asked, share, gaps)?;
        ranks = ranks.min(ranks_in_memory(free, asked));
    }
    if request.gpus > 0 {
        ranks = ranks.min(gpus::ranks_now(node, request, free_gpus)?);
    }
    Ok(Room::new(free_cores / request.cores, ranks, request))
}

/// The free cores that the request's user can have. They are enough for a rank, unless the request
/// may oversubscribe.
fn cores_for_request(
    node: &Node,
    request: &Request,
    share: Option<UserShare<'_>>,
    gaps: &[Unavailable],
) -> Result<u32, Cause> {
    let Some(free) = free_cores(node) else {
        if node.availability.is_none() || has_pending_load(gaps) {
            return Err(unreported(Figure::FreeCores, gaps));
        }
        if request.oversubscribes {
            return Ok(0);
        }
        return Err(Cause::LoadUnknown(related_gap(Figure::FreeCores, gaps)));
    };
    let asked = request.cores;
    if free < asked && !request.oversubscribes {
        return Err(Cause::CoresBusy {
            free,
            usable: usable_cores(node),
            claimed: claimed_cores(node),
            asked,
            holders: holders::of_cores(node),
        });
    }

    let Some(left) = share.and_then(UserShare::free_cores) else {
        return Ok(free);
    };
    if left < asked && !request.oversubscribes {
        return Err(Cause::UsersCoresBusy { left, asked });
    }
    Ok(free.min(left))
}

/// The free memory that the request's user can have, which is enough for a rank.
fn memory_for_request(
    node: &Node,
    asked: Bytes,
    share: Option<UserShare<'_>>,
    gaps: &[Unavailable],
) -> Result<Bytes, Cause> {
    let Some(free) = free_memory(node) else {
        return Err(unreported(Figure::FreeMemory, gaps));
    };
    if free < asked {
        return Err(Cause::MemoryBusy {
            free,
            asked,
            holders: holders::of_memory(node),
        });
    }
    match share.and_then(UserShare::free_memory) {
        Some(left) if left < asked => Err(Cause::UsersMemoryBusy { left, asked }),
        Some(left) => Ok(free.min(left)),
        None => Ok(free),
    }
}

fn has_pending_load(gaps: &[Unavailable]) -> bool {
    gaps.iter().any(|gap| {
        gap.source.as_deref() == Some("stat") && gap.code == Some(UnavailableCode::Pending)
    })
}

/// Anything may be taken on a node that could not read its claims, or its users' limits.
fn check_is_known(gaps: &[Unavailable], source: &str, figure: Figure) -> Result<(), Cause> {
    let mut gaps = gaps.iter();
    match gaps.find(|gap| gap.source.as_deref() == Some(source)) {
        Some(gap) => Err(Cause::Unreported {
            figure,
            reason: Some(gap.reason.clone().unwrap_or_else(|| gap.to_string())),
        }),
        None => Ok(()),
    }
}

/// Whether the node limits the user's cores, or memory that the request asks for.
pub(crate) fn limits_user(node: &Node, request: &Request) -> bool {
    UserShare::of(node, request).is_some_and(|share| {
        let limits_memory = request.memory.is_some() && share.usable_memory().is_some();
        share.usable_cores().is_some() || limits_memory
    })
}

/// What each rank needs of the node's memory, if anything.
pub(super) fn memory_per_rank(node: &Node, request: &Request) -> Option<Bytes> {
    let own = request.memory.map_or(0, |memory| memory.0);
    let bytes = own.saturating_add(gpus::unified_bytes_per_rank(node, request));
    (bytes > 0).then_some(Bytes(bytes))
}

fn ranks_in_memory(memory: Bytes, per_rank: Bytes) -> u32 {
    u32::try_from(memory.0 / per_rank.0).unwrap_or(u32::MAX)
}

fn usable_cores(node: &Node) -> u32 {
    let capability = node.capability.as_deref();
    capability.and_then(Capability::usable_cores).unwrap_or(0)
}

pub(super) fn claimed_bytes(node: &Node) -> u64 {
    let bytes = node.claimed.as_ref().and_then(|claimed| claimed.bytes);
    bytes.unwrap_or(0)
}

pub(super) fn claimed_cores(node: &Node) -> u32 {
    let cores = node.claimed.as_ref().and_then(|claimed| claimed.cores);
    cores.unwrap_or(0)
}

/// The whole cores that are neither busy nor claimed.
pub(super) fn free_cores(node: &Node) -> Option<u32> {
    let usable = usable_cores(node);
    let mut free = node.availability.as_ref()?.free_cores()?;

    // Under a quota of less than a core, that quota counts as the node's one core.
    if let Some(capability) = &node.capability
        && let Some(cpu) = &capability.cpu
        && let Some(quota) = cpu.quota_cpus
        && (0.01..1.0).contains(&quota)
    {
        free /= quota;
    }
    if usable > 1
        && let Some(claimed) = &node.claimed
        && let Some(free_after_claims) = claimed.free_cores
    {
        free = free.min(free_after_claims);
    }

    // The allowance for noise must not give a claimed core away.
    let unclaimed = usable.saturating_sub(claimed_cores(node));
    Some(offered_cores(usable, free).min(unclaimed))
}

/// The memory that is neither used nor claimed.
pub(super) fn free_memory(node: &Node) -> Option<Bytes> {
    let available = node.availability.as_ref()?.available_bytes()?;
    let after_claims = node.claimed.as_ref().and_then(|claimed| claimed.free_bytes);
    Some(Bytes(available.min(after_claims.unwrap_or(u64::MAX))))
}

/// The cause for a node that lacks a figure of its cores or memory.
fn unreported(figure: Figure, gaps: &[Unavailable]) -> Cause {
    let reason = related_gap(figure, gaps);
    Cause::Unreported { figure, reason }
}

/// Quotes the first gap in a source that the figure comes from, or else the first gap of all.
fn related_gap(figure: Figure, gaps: &[Unavailable]) -> Option<String> {
    let sources = match figure {
        Figure::Cores | Figure::FreeCores => ["topology", "cgroup", "stat"],
        _ => ["meminfo", "cgroup", "topology"],
    };
    let related = gaps.iter().find(|gap| {
        let source = gap.source.as_deref();
        source.is_some_and(|source| sources.contains(&source))
    });
    related.or(gaps.first()).map(ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_noise_costs_no_core() {
        let cases = [
            (2, 1.5, 2),
            (2, 1.49, 1),
            (48, 45.9, 46),
            (128, 126.72, 128),
            (4, 99.0, 4),
            (4, -7.0, 0),
        ];
        for (usable, free, offered) in cases {
            assert_eq!(offered_cores(usable, free), offered, "{free} of {usable}");
        }
    }
}
