//! What the limits of single users leave to their jobs.

use rollcall_schemas::model::{Availability, NodeClaim, UserLimit};

use super::free_cores::{cgroup_window, load_of_jobs};
use super::rounding::rounded;
use super::usable::usable_cores;
use crate::read::sources::cgroup::{Limits, UserSlice};
use crate::sample::NodeState;

/// Adds each user's limits, after the claims have been added.
pub(super) fn add_user_limits(availability: &mut Availability, node: &NodeState) {
    let Ok(cgroup) = node.readings.cgroup.value() else {
        return;
    };
    availability.unavailable.extend(cgroup.users_gap.clone());

    for slice in &cgroup.users {
        let mut limit = UserLimit::default();
        if let Some(user) = &slice.user {
            limit.user_key = Some(UserLimit::key_of(&user.name));
            limit.user = Some(user.name.clone());
            limit.own = user.is_own.then_some(true);
        }
        add_cores(&mut limit, slice, &cgroup.limits, node);
        limit.usable_bytes = slice.limits.memory_bytes;
        limit.available_bytes = if slice.is_logged_in {
            slice.headroom_bytes
        } else {
            slice.limits.memory_bytes
        };
        add_claimed(&mut limit, slice, &availability.claims);
        availability.user_limits.push(limit);
    }
}

/// `of_all_jobs` are the limits that hold for the node's users together.
fn add_cores(limit: &mut UserLimit, slice: &UserSlice, of_all_jobs: &Limits, node: &NodeState) {
    let own = &slice.limits;
    if own.cpus.is_none() && own.quota_cpus.is_none() {
        return;
    }
    let Ok(topology) = node.readings.topology.value() else {
        return;
    };
    let limits = Limits {
        cpus: own.cpus.clone().or_else(|| of_all_jobs.cpus.clone()),
        quota_cpus: own.quota_cpus,
        ..Limits::default()
    };
    let usable = usable_cores(topology, &limits);
    limit.usable_cores = Some(usable);
    limit.cpu_ids = own.cpus.clone();

    let Some(window) = node.readings.stat.window() else {
        return;
    };
    let load = load_of_jobs(node, &window, topology, &limits);
    let Some(mut free_cores) = load.free_cores else {
        return;
    };
    if let Some(quota_cpus) = own.quota_cpus {
        // Where the user's own usage is unknown, all of the load counts as theirs.
        let used_cpus = used_cpus(slice, node).unwrap_or(load.busy_cpus);
        // A quota of less than a core counts as one core.
        let unused_cpus = (quota_cpus - used_cpus).max(0.0) / quota_cpus.min(1.0);
        free_cores = free_cores.min(unused_cpus);
    }
    limit.free_cores = Some(rounded(free_cores.min(usable.into())));
}

/// How many CPUs' worth of time the user has used lately.
fn used_cpus(slice: &UserSlice, node: &NodeState) -> Option<f64> {
    if !slice.is_logged_in {
        return Some(0.0);
    }
    let window = cgroup_window(node)?;
    let uid_of = |slice: &UserSlice| slice.user.as_ref().map(|user| user.uid);
    let mut earlier_slices = window.before.users.iter();
    let earlier = earlier_slices.find(|earlier| uid_of(earlier) == uid_of(slice))?;
    slice.quota?.used_cpus_since(&earlier.quota?, window.length)
}

/// A client that is not told whose the claims are cannot add them up by itself.
fn add_claimed(limit: &mut UserLimit, slice: &UserSlice, claims: &[NodeClaim]) {
    let Some(user) = &slice.user else { return };
    // A claim has its user's id for as long as the name is being looked up.
    let names = [Some(user.name.clone()), Some(user.uid.to_string())];

    let mut cores = 0_u32;
    let mut bytes = 0_u64;
    for claim in claims.iter().filter(|claim| names.contains(&claim.user)) {
        cores = cores.saturating_add(claim.cores.unwrap_or(0));
        bytes = bytes.saturating_add(claim.memory_bytes.unwrap_or(0));
    }
    limit.claimed_cores = limit.usable_cores.map(|_| cores);
    limit.claimed_bytes = limit.usable_bytes.map(|_| bytes);
}
