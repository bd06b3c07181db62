//! How many physical cores are free, and which.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{CpuAvailability, Stat, Unavailable, UnavailableCode};

use super::cpu_time::{self, Shares};
use super::rounding::rounded;
use super::usable::{usable_cores, usable_cpu};
use crate::read::sources::cgroup::{Cgroup, Limits};
use crate::read::sources::topology::{Core, Topology};
use crate::sample::{NodeState, Window};

/// A core that is at most this busy is offered to jobs.
const MAX_BUSY_SHARE_OF_FREE_CORE: f64 = 0.5;

/// The load on the cores that jobs may use. A core's id is its lowest CPU that jobs may use.
#[derive(Debug, Default)]
struct CoreLoad {
    /// The sum of the idle shares of the cores that have a rate. `None` if no core has one.
    free_cores: Option<f64>,
    free_ids: IdSet,
    /// The cores without a rate, which count as taken.
    unknown_ids: IdSet,
    busy_cpus: f64,
    stolen_cpus: f64,
    measured_cpus: u32,
}

/// The free cores over `window`, capped by what the cgroup's quotas leave.
pub(super) fn cpu_availability(
    node: &NodeState,
    window: &Window<'_, Stat>,
    topology: &Topology,
    cgroup: &Cgroup,
    gaps: &mut Vec<Unavailable>,
) -> CpuAvailability {
    let limits = &cgroup.limits;
    let mut load = CoreLoad::measure(window, topology, limits);
    let cgroup_window = match node.benchmark {
        None => node.readings.cgroup.window(),
        // The counters include the benchmark, which gives way to any job.
        Some(benchmark) => {
            load.replace_by(benchmark.others_cpus, topology, limits);
            None
        }
    };

    if !load.unknown_ids.is_empty() {
        let reason = format!(
            "no rate for core {}: the counters stood still, restarted or jumped",
            load.unknown_ids
        );
        gaps.push(Unavailable::new("stat", UnavailableCode::Failed, reason));
    }

    let mut cpu = CpuAvailability::default();
    if let Some(free_cores) = load.free_cores {
        let unused_quota = unused_quota_cpus(cgroup, cgroup_window, load.busy_cpus);
        let usable = f64::from(usable_cores(topology, limits));
        cpu.free_cores = Some(rounded(free_cores.min(unused_quota).min(usable)));
        cpu.free_core_ids = Some(load.free_ids);
        cpu.stolen = Some(rounded(load.stolen_cpus / f64::from(load.measured_cpus)));
    }
    cpu
}

impl CoreLoad {
    fn measure(window: &Window<'_, Stat>, topology: &Topology, limits: &Limits) -> Self {
        let mut load = Self::default();
        for core in &topology.cores {
            let Some(id) = usable_cpu(core, limits) else {
                continue;
            };
            let Some(shares) = shares_of_core(window, core) else {
                load.unknown_ids.insert(id);
                continue;
            };

            *load.free_cores.get_or_insert(0.0) += 1.0 - shares.busy.min(1.0);
            load.busy_cpus += shares.busy;
            load.stolen_cpus += shares.steal;
            load.measured_cpus += core.cpus.len() as u32;
            if shares.busy <= MAX_BUSY_SHARE_OF_FREE_CORE {
                load.free_ids.insert(id);
            }
        }
        load
    }

    /// Replaces what was measured by a load of `busy_cpus` that lies on no core in particular.
    fn replace_by(&mut self, busy_cpus: f64, topology: &Topology, limits: &Limits) {
        let cores = topology.cores.iter();
        self.free_ids = cores.filter_map(|core| usable_cpu(core, limits)).collect();
        self.busy_cpus = busy_cpus;
        if let Some(free_cores) = &mut self.free_cores {
            *free_cores = (self.free_ids.len() as f64 - busy_cpus).max(0.0);
        }
    }
}

/// The sum over all of the core's threads, since one outside the cpuset takes its share of the core
/// all the same. `None` if any of them has no rate.
fn shares_of_core(window: &Window<'_, Stat>, core: &Core) -> Option<Shares> {
    let mut sum = Shares::default();
    for cpu in &core.cpus {
        let thread = cpu_time::shares(window, *cpu)?;
        sum.busy += thread.busy;
        sum.steal += thread.steal;
    }
    Some(sum)
}

/// The least that the quota of the cgroup, or of any above it, leaves. It is infinite without one.
///
/// Where a cgroup's own usage is unknown, all of `busy_cpus` counts as its usage.
fn unused_quota_cpus(cgroup: &Cgroup, window: Option<Window<'_, Cgroup>>, busy_cpus: f64) -> f64 {
    let mut least = f64::INFINITY;
    for (level, quota) in cgroup.quotas.iter().enumerate() {
        let used_cpus = window.as_ref().and_then(|window| used_cpus(window, level));
        let unused_cpus = quota.cpus - used_cpus.unwrap_or(busy_cpus);
        least = least.min(unused_cpus.max(0.0));
    }
    least
}

/// How many CPUs' worth of time the cgroup with the quota at `level` has used over `window`.
fn used_cpus(window: &Window<'_, Cgroup>, level: usize) -> Option<f64> {
    let before = &window.before.quotas;
    let after = &window.after.quotas;
    // A quota has come or gone, so the levels do not match.
    if before.len() != after.len() {
        return None;
    }
    let used_us = after[level].used_us?.checked_sub(before[level].used_us?)?;
    Some(used_us as f64 / window.length.as_micros() as f64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fixture::Tree;
    use crate::read::sources::cgroup::Quota;
    use crate::read::sources::stat;

    fn one_second<'a, V>(before: &'a V, after: &'a V) -> Window<'a, V> {
        Window {
            before,
            after,
            length: Duration::from_secs(1),
        }
    }

    fn parse_stat(text: &str) -> Stat {
        let tree = Tree::new(&[("proc/stat", text)]);
        tree.read::<stat::Reader>().unwrap()
    }

    /// The load on three cores of two threads each: 0 and 8, 1 and 9, 2 and 10. `threads` has the
    /// CPUs that /proc/stat lists, each with how many per cent it was busy.
    fn load(threads: &[(u32, u64)], cpuset: &str) -> CoreLoad {
        let mut before = String::new();
        let mut after = String::new();
        for (cpu, busy) in threads {
            before += &format!("cpu{cpu} 0 0 0 0\n");
            after += &format!("cpu{cpu} {busy} 0 0 {}\n", 100 - busy);
        }

        let mut topology = Topology::default();
        for cpu in 0..3 {
            topology.cores.push(Core {
                cpus: vec![cpu, cpu + 8],
                ..Core::default()
            });
        }
        let limits = Limits {
            cpus: IdSet::parse(cpuset),
            ..Limits::default()
        };
        let before = parse_stat(&before);
        let after = parse_stat(&after);
        CoreLoad::measure(&one_second(&before, &after), &topology, &limits)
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
    fn a_core_is_as_busy_as_its_threads_together_and_at_most_wholly() {
        let threads = [(0, 100), (8, 100), (1, 10), (9, 20), (2, 0), (10, 0)];

        let all = load(&threads, "0-10");
        assert_eq!(all.free_cores.map(rounded), Some(1.7));
        assert_eq!(all.free_ids.to_string(), "1-2");
        assert!(all.unknown_ids.is_empty());

        let in_cpuset = load(&threads, "0,9");
        assert_eq!(in_cpuset.free_cores.map(rounded), Some(0.7));
        assert_eq!(in_cpuset.free_ids.to_string(), "9");
        assert!(in_cpuset.unknown_ids.is_empty());
    }

    #[test]
    fn a_core_without_a_rate_is_not_free() {
        let one_whole_core = load(&[(0, 0), (8, 0), (1, 0)], "0-10");
        assert_eq!(one_whole_core.free_cores, Some(1.0));
        assert_eq!(one_whole_core.free_ids.to_string(), "0");
        assert_eq!(one_whole_core.unknown_ids.to_string(), "1-2");

        assert_eq!(load(&[(0, 0)], "0-10").free_cores, None);
    }

    #[test]
    fn the_quota_with_least_left_caps_free_cores() {
        assert_eq!(unused_after(Some(500_000), Some(500_000)), 1.5);
        assert_eq!(unused_after(Some(500_000), Some(7_000_000)), 1.0);
        assert_eq!(unused_after(None, Some(0)), 0.25);
    }
}
