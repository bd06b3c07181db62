//! How many ranks one node can take: now, and if it were idle.

use rollcall_schemas::model::{Node, NodeState, Unavailable};
use rollcall_schemas::text::Bytes;

use crate::rejection::Cause;
use crate::request::Request;
use crate::{filter, gpus};

/// The whole cores that a node offers. The allowance keeps background noise from costing one.
pub(crate) fn offered_cores(usable: u32, free: f64) -> u32 {
    let allowance = (f64::from(usable) / 100.0).max(0.5);
    // The last term keeps a sum such as 126.72 + 1.28 from falling short by a rounding error.
    usable.min((free.max(0.0) + allowance + 1e-9) as u32)
}

/// The first gap that can be the cause is quoted.
fn unreported(what: &'static str, gaps: Option<&Vec<Unavailable>>) -> Cause {
    let sources = if what.ends_with("cores") {
        ["topology", "cgroup", "stat"]
    } else {
        ["meminfo", "cgroup", "topology"]
    };
    let is_cause = |gap: &&Unavailable| {
        gap.source
            .as_deref()
            .is_some_and(|source| sources.contains(&source))
    };
    let mut gaps = gaps.into_iter().flatten();
    Cause::Unreported(
        what,
        gaps.clone()
            .find(is_cause)
            .or(gaps.next())
            .map(ToString::to_string),
    )
}

/// How many whole `need`s go into `have`.
fn times(have: u64, need: u64) -> u32 {
    (have / need).try_into().unwrap_or(u32::MAX)
}

/// The ranks that the node could take if it were up and idle: on cores of their own, and at all. The second is
/// at least 1.
pub(crate) fn at_best(node: &Node, request: &Request) -> Result<(u32, u32), Cause> {
    filter::allowed(node, request)?;
    let capability = node
        .capability
        .as_deref()
        .ok_or(Cause::Unreported("cores", None))?;
    filter::lasting(node, capability, request)?;
    let gaps = Some(&capability.unavailable);
    let usable = capability
        .usable_cores()
        .ok_or_else(|| unreported("cores", gaps))?;
    if usable < request.cores {
        return Err(Cause::TooFewCores {
            usable,
            asked: request.cores,
        });
    }
    let mut ranks = [node.slot_limit, request.per_node]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(u32::MAX);
    if let Some(asked) = request.memory {
        let usable = Bytes(
            capability
                .usable_bytes()
                .ok_or_else(|| unreported("memory", gaps))?,
        );
        if usable < asked {
            return Err(Cause::TooLittleMemory { usable, asked });
        }
        ranks = ranks.min(times(usable.0, asked.0));
    }
    if request.gpus > 0 {
        ranks = ranks.min(gpus::at_best(node, request)?);
    }
    let on_own_cores = ranks.min(usable / request.cores);
    Ok((
        on_own_cores,
        if request.oversubscribes {
            ranks
        } else {
            on_own_cores
        },
    ))
}

/// The whole cores that are neither busy nor claimed.
fn free_cores(node: &Node, usable: u32) -> Option<u32> {
    let claimed = node.claimed.as_deref();
    let free = node.availability.as_ref()?.free_cores()?;
    // Under a quota of less than a core, that quota is the node's one core.
    let quota = node
        .capability
        .as_ref()
        .and_then(|node| node.cpu.as_ref()?.quota_cpus);
    let free = free
        / quota
            .filter(|quota| (0.01..1.0).contains(quota))
            .unwrap_or(1.0);
    let free = free.min(
        claimed
            .and_then(|claimed| claimed.free_cores)
            .filter(|_| usable > 1)
            .unwrap_or(free),
    );
    // The allowance for noise must not give a claimed core away.
    Some(
        offered_cores(usable, free)
            .min(usable.saturating_sub(claimed.and_then(|claimed| claimed.cores).unwrap_or(0))),
    )
}

/// As [`at_best`], but now.
pub(crate) fn now(node: &Node, request: &Request) -> Result<(u32, u32), Cause> {
    if node.state != NodeState::Up {
        return Err(Cause::NotUp(node.state, node.reason.clone()));
    }
    let (on_own_cores, mut ranks) = at_best(node, request)?;
    filter::changing(node, request)?;
    let (availability, claimed) = (node.availability.as_deref(), node.claimed.as_deref());
    let gaps = availability.map(|availability| &availability.unavailable);
    let usable = node
        .capability
        .as_ref()
        .and_then(|node| node.usable_cores())
        .unwrap_or(0);
    let free = free_cores(node, usable).ok_or_else(|| unreported("free cores", gaps))?;
    if free < request.cores && !request.oversubscribes {
        let claimed = claimed.and_then(|claimed| claimed.cores).unwrap_or(0);
        return Err(Cause::CoresBusy {
            free,
            usable,
            claimed,
            asked: request.cores,
        });
    }
    if let Some(asked) = request.memory {
        let free = availability
            .and_then(|node| node.available_bytes())
            .ok_or_else(|| unreported("free memory", gaps))?;
        let free = free.min(
            claimed
                .and_then(|claimed| claimed.free_bytes)
                .unwrap_or(free),
        );
        if free < asked.0 {
            return Err(Cause::MemoryBusy {
                free: Bytes(free),
                asked,
            });
        }
        ranks = ranks.min(times(free, asked.0));
    }
    if request.gpus > 0 {
        ranks = ranks.min(times(
            gpus::free(node, request)?.len() as u64,
            request.gpus.into(),
        ));
    }
    let on_own_cores = on_own_cores.min(ranks).min(free / request.cores);
    Ok((
        on_own_cores,
        if request.oversubscribes {
            ranks
        } else {
            on_own_cores
        },
    ))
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
