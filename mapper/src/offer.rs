//! How many ranks one node can take: now, and if it were idle.

use rollcall_schemas::model::{Node, NodeState, Unavailable};
use rollcall_schemas::nodeset::is_host_name;
use rollcall_schemas::text::Bytes;

use crate::rejection::Cause;
use crate::request::Request;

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
    let is_cause = |gap: &&Unavailable| gap.source.as_deref().is_some_and(|source| sources.contains(&source));
    let mut gaps = gaps.into_iter().flatten();
    Cause::Unreported(what, gaps.clone().find(is_cause).or(gaps.next()).map(ToString::to_string))
}

/// How many whole `need`s go into `have`.
fn times(have: u64, need: u64) -> u32 {
    (have / need).try_into().unwrap_or(u32::MAX)
}

/// The ranks that the node could take if it were up and idle; at least 1.
pub(crate) fn at_best(node: &Node, request: &Request) -> Result<u32, Cause> {
    if !is_host_name(&node.name) {
        return Err(Cause::BadName);
    }
    let limit = [node.slot_limit, request.per_node].into_iter().flatten().min().unwrap_or(u32::MAX);
    if limit == 0 {
        return Err(Cause::NoSlots);
    }
    if let Some(admit) = node.status.as_ref().and_then(|status| status.admit.as_ref())
        && !request.user.as_ref().is_some_and(|(name, groups)| admit.admits(name, groups))
    {
        return Err(Cause::NotAdmitted(request.user.as_ref().map(|(name, _)| name.clone())));
    }
    let capability = node.capability.as_deref();
    let gaps = capability.map(|capability| &capability.unavailable);
    let usable = capability.and_then(|node| node.usable_cores()).ok_or_else(|| unreported("cores", gaps))?;
    if usable < request.cores {
        return Err(Cause::TooFewCores { usable, asked: request.cores });
    }
    let mut ranks = limit.min(usable / request.cores);
    if let Some(asked) = request.memory {
        let usable =
            Bytes(capability.and_then(|node| node.usable_bytes()).ok_or_else(|| unreported("memory", gaps))?);
        if usable < asked {
            return Err(Cause::TooLittleMemory { usable, asked });
        }
        ranks = ranks.min(times(usable.0, asked.0));
    }
    Ok(ranks)
}

/// The ranks that the node can take now; at least 1.
pub(crate) fn now(node: &Node, request: &Request) -> Result<u32, Cause> {
    if node.state != NodeState::Up {
        return Err(Cause::NotUp(node.state, node.reason.clone()));
    }
    let mut ranks = at_best(node, request)?;
    let availability = node.availability.as_deref();
    let gaps = availability.map(|availability| &availability.unavailable);
    let usable = node.capability.as_ref().and_then(|node| node.usable_cores()).unwrap_or(0);
    let free =
        availability.and_then(|node| node.free_cores()).ok_or_else(|| unreported("free cores", gaps))?;
    // Under a quota of less than a core, that quota is the node's one core.
    let quota = node.capability.as_ref().and_then(|node| node.cpu.as_ref()?.quota_cpus);
    let free = offered_cores(usable, free / quota.filter(|quota| (0.01..1.0).contains(quota)).unwrap_or(1.0));
    if free < request.cores {
        return Err(Cause::CoresBusy { free, usable, asked: request.cores });
    }
    ranks = ranks.min(free / request.cores);
    if let Some(asked) = request.memory {
        let free = availability
            .and_then(|node| node.available_bytes())
            .ok_or_else(|| unreported("free memory", gaps))?;
        if free < asked.0 {
            return Err(Cause::MemoryBusy { free: Bytes(free), asked });
        }
        ranks = ranks.min(times(free, asked.0));
    }
    Ok(ranks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_noise_costs_no_core() {
        let cases =
            [(2, 1.5, 2), (2, 1.49, 1), (48, 45.9, 46), (128, 126.72, 128), (4, 99.0, 4), (4, -7.0, 0)];
        for (usable, free, offered) in cases {
            assert_eq!(offered_cores(usable, free), offered, "{free} of {usable}");
        }
    }
}
