//! How many physical cores are free, and which.

use rollcall_schemas::model::{CpuAvailability, Stat, Unavailable, UnavailableCode};

use super::core_load::CoreLoad;
use super::cpu_time;
use super::rounding::rounded;
use super::usable::usable_cores;
use crate::read::sources::cgroup::{Cgroup, Limits};
use crate::read::sources::topology::Topology;
use crate::sample::{NodeState, Window};

/// The free cores over `window`, capped by what the cgroup's quotas leave.
pub(super) fn cpu_availability(
    node: &NodeState,
    window: &Window<'_, Stat>,
    topology: &Topology,
    cgroup: &Cgroup,
    gaps: &mut Vec<Unavailable>,
) -> CpuAvailability {
    let mut cpu = CpuAvailability::default();
    let mut add_gap = |reason: &str| {
        gaps.push(Unavailable::new("stat", UnavailableCode::Failed, reason));
    };
    if cpu_time::counts_nothing(window.after) {
        add_gap("the kernel counts no CPU time, as under gVisor, so the load cannot be known");
        return cpu;
    }

    let load = load_of_jobs(node, window, topology, &cgroup.limits);
    if !load.unknown_ids.is_empty() {
        add_gap(&format!(
            "no rate for core {}: the counters stood still, restarted or jumped",
            load.unknown_ids
        ));
    }
    let Some(free_cores) = load.free_cores else {
        return cpu;
    };

    let unused_quota = unused_quota_cpus(cgroup, cgroup_window(node), load.busy_cpus);
    let usable = f64::from(usable_cores(topology, &cgroup.limits));
    cpu.free_cores = Some(rounded(free_cores.min(unused_quota).min(usable)));
    cpu.stolen = load.stolen_share().map(rounded);
    if cpu.stolen.is_none() {
        add_gap("no rate of steal: its counter fell or jumped");
    }
    cpu.free_core_ids = Some(load.free_ids);
    cpu
}

/// The load on the cores within `limits`. A benchmark does not count, since it gives way to any job.
pub(super) fn load_of_jobs(
    node: &NodeState,
    window: &Window<'_, Stat>,
    topology: &Topology,
    limits: &Limits,
) -> CoreLoad {
    let mut load = CoreLoad::measure(window, topology, limits);
    if let Some(benchmark) = node.benchmark {
        load.replace_by(benchmark.others_cpus, topology, limits);
    }
    load
}

/// Two readings of the cgroups' counters, unless those include a benchmark.
pub(super) fn cgroup_window(node: &NodeState) -> Option<Window<'_, Cgroup>> {
    match node.benchmark {
        None => node.readings.cgroup.window(),
        Some(_) => None,
    }
}

/// The least that the quota of the cgroup, or of any above it, leaves. It is infinite without one.
///
/// Where a cgroup's own usage is unknown, all of `busy_cpus` counts as its usage.
fn unused_quota_cpus(cgroup: &Cgroup, window: Option<Window<'_, Cgroup>>, busy_cpus: f64) -> f64 {
    // If a quota has come or gone, the levels do not match.
    let window = window.filter(|window| window.before.quotas.len() == cgroup.quotas.len());

    let mut least = f64::INFINITY;
    for (level, quota) in cgroup.quotas.iter().enumerate() {
        let used_cpus = window
            .as_ref()
            .and_then(|window| quota.used_cpus_since(&window.before.quotas[level], window.length));
        let unused_cpus = quota.cpus - used_cpus.unwrap_or(busy_cpus);
        least = least.min(unused_cpus.max(0.0));
    }
    least
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::read::sources::cgroup::Quota;

    fn one_second<'a, V>(before: &'a V, after: &'a V) -> Window<'a, V> {
        Window {
            before,
            after,
            length: Duration::from_secs(1),
        }
    }

    /// A cgroup with a quota of 2 CPUs, inside one with a quota of 8.
    fn nested_cgroup(inner_used_us: Option<u64>, outer_used_us: Option<u64>) -> Cgroup {
        let inner = Quota {
            cpus: 2.0,
            used_us: inner_used_us,
        };
        let outer = Quota {
            cpus: 8.0,
            used_us: outer_used_us,
        };
        Cgroup {
            quotas: vec![inner, outer],
            ..Cgroup::default()
        }
    }

    /// What the quotas leave after a second with this usage, in which the node used 1.75 CPUs.
    fn unused_after(inner_used_us: Option<u64>, outer_used_us: Option<u64>) -> f64 {
        let before = nested_cgroup(Some(0), Some(0));
        let after = nested_cgroup(inner_used_us, outer_used_us);
        unused_quota_cpus(&after, Some(one_second(&before, &after)), 1.75)
    }

    #[test]
    fn the_quota_with_least_left_caps_free_cores() {
        assert_eq!(unused_after(Some(500_000), Some(500_000)), 1.5);
        assert_eq!(unused_after(Some(500_000), Some(7_000_000)), 1.0);
        assert_eq!(unused_after(None, Some(0)), 0.25);
    }
}
