//! How much of the node is free.

use std::time::Instant;

use rollcall_schemas::IdSet;
use rollcall_schemas::model::{
    Availability, CpuAvailability, HungMount, Meminfo, MemoryAvailability, Pressure, Stall, Stat,
    Unavailable, UnavailableCode,
};

use super::capability::{usable_bytes, usable_cores, usable_cpu};
use super::rounding::rounded;
use super::{cpu_time, rates};
use crate::plugin_host::Report;
use crate::plugin_host::activity::Running;
use crate::read::sources::cgroup::{Cgroup, Limits};
use crate::read::sources::topology::Topology;
use crate::sample::Window;
use crate::sample::{NodeState, Readings};

pub(super) fn availability(node: &NodeState, reports: &[Report], now: Instant) -> Availability {
    let readings = &node.readings;
    let benchmark = node.benchmark;
    let mut gaps = Vec::new();
    let topology = readings.topology.required(&mut gaps);
    let cgroup = readings.cgroup.required(&mut gaps);
    let window = readings.stat.required(&mut gaps).and_then(|_| {
        let pending = || {
            gaps.push(Unavailable::new(
                "stat",
                UnavailableCode::Pending,
                "there is one sample so far",
            ))
        };
        readings.stat.window().ok_or_else(pending).ok()
    });
    let mut cpu = CpuAvailability::default();
    if let (Some(window), Some(topology), Some(cgroup)) = (&window, topology, cgroup) {
        let mut cores = free_cores(window, topology, &cgroup.limits);
        if let Some(Running { others_cpus, .. }) = benchmark {
            cores.ids = topology
                .cores
                .iter()
                .filter_map(|core| usable_cpu(core, &cgroup.limits))
                .collect();
            (cores.free, cores.busy_cpus) = (
                cores
                    .free
                    .map(|_| (cores.ids.len() as f64 - others_cpus).max(0.0)),
                others_cpus,
            );
        }
        if !cores.unknown.is_empty() {
            let reason = format!(
                "no rate for core {}: the counters stood still, restarted or jumped",
                cores.unknown
            );
            gaps.push(Unavailable::new("stat", UnavailableCode::Failed, reason));
        }
        if let Some(free) = cores.free {
            let unused = unused_quota(
                cgroup,
                readings.cgroup.window().filter(|_| benchmark.is_none()),
                cores.busy_cpus,
            );
            cpu.free_cores = Some(rounded(
                free.min(unused)
                    .min(usable_cores(topology, &cgroup.limits).into()),
            ));
            cpu.free_core_ids = Some(cores.ids);
            cpu.stolen = Some(rounded(cores.stolen_cpus / f64::from(cores.measured_cpus)));
        }
    }
    cpu.load1 = readings
        .loadavg
        .required(&mut gaps)
        .and_then(|load| load.load1);

    // In a container, the host's cache of ZFS must not be added to the container's memory.
    let is_host = readings.os.value().is_ok_and(|os| os.container.is_none());
    let zfs_bytes = readings
        .zfs
        .optional(&mut gaps)
        .copied()
        .flatten()
        .filter(|_| is_host);
    let meminfo = readings.meminfo.required(&mut gaps);
    let mut memory = meminfo
        .zip(cgroup)
        .map(|(meminfo, cgroup)| memory(meminfo, zfs_bytes, cgroup, topology, &mut gaps))
        .unwrap_or_default();
    if let Some((bytes, benchmark)) = memory.available_bytes.as_mut().zip(benchmark) {
        let total = meminfo
            .and_then(|meminfo| meminfo.bytes("MemTotal"))
            .unwrap_or(u64::MAX);
        *bytes = bytes
            .saturating_add(benchmark.own_bytes)
            .min(cgroup.map_or(total, |cgroup| {
                usable_bytes(total, &cgroup.limits, topology)
            }));
    }
    let swapping = if readings.may_swap() {
        readings
            .vmstat
            .optional(&mut gaps)
            .and(readings.vmstat.window())
            .map(|window| rates::swapping(&window))
    } else {
        Some((Some(0), Some(0)))
    };
    (memory.swap_in_bytes_per_s, memory.swap_out_bytes_per_s) = swapping.unwrap_or_default();

    let links = readings.links.value().map_or(&[][..], |links| links);
    let network = readings
        .net
        .optional(&mut gaps)
        .and(readings.net.window())
        .map(|window| rates::network(&window, links));
    let storage = readings
        .diskstats
        .optional(&mut gaps)
        .and(readings.diskstats.window());
    let mut storage = storage
        .map(|window| rates::storage(&window))
        .unwrap_or_default();
    if let Some(pressure) = readings.pressure.optional(&mut gaps) {
        [cpu.pressure, memory.pressure, storage.pressure] =
            ["cpu", "memory", "io"].map(|resource| waiting(pressure, resource));
    }

    let mut availability = Availability::with(|availability| {
        availability.age_ms = readings.stat.age_ms(now).max(readings.meminfo.age_ms(now));
        availability.window_ms = window.map(|window| window.length.as_millis() as u64);
        availability.benchmarking = benchmark.map(|_| true);
        availability.cpu = Some(cpu);
        availability.memory = Some(memory);
        availability.network = network.filter(|network| *network != Default::default());
        availability.storage = Some(storage).filter(|storage| *storage != Default::default());
        availability.unavailable = gaps;
    });
    add_slow_readings(&mut availability, readings, now);
    super::plugins::add_readings(&mut availability, reports);
    if node.settings.gpus
        && let Err(gap) = readings.gpu_tools.value()
    {
        availability.unavailable.push(gap);
    }
    availability
}

fn waiting(pressure: &Pressure, resource: &str) -> Option<f64> {
    let is_wanted = |stall: &&Stall| {
        stall.resource.as_deref() == Some(resource) && stall.scope.as_deref() == Some("some")
    };
    pressure
        .stalls
        .iter()
        .find(is_wanted)?
        .avg10
        .map(|percent| (percent * 100.0).round() / 10_000.0)
}

fn add_slow_readings(availability: &mut Availability, readings: &Readings, now: Instant) {
    if let Some(storage) = readings.mounts.optional(&mut availability.unavailable) {
        for scratch in storage.scratch.iter().cloned() {
            match scratch {
                Ok(mut scratch) => {
                    scratch.age_ms = readings.mounts.age_ms(now);
                    availability.scratch.push(scratch);
                }
                Err(gap) => availability.unavailable.push(gap),
            }
        }
        let hung = storage
            .mounts
            .mounts
            .iter()
            .filter(|mount| mount.responds == Some(false));
        let hung = hung.map(|mount| {
            HungMount::with(|hung| {
                (hung.path, hung.waiting_s) = (mount.path.clone(), mount.waiting_s)
            })
        });
        availability.hung_mounts = hung.collect();
    }
    let thermal = readings
        .thermal
        .optional(&mut availability.unavailable)
        .filter(|thermal| **thermal != Default::default());
    availability.thermal = thermal.cloned();
    availability
        .thermal
        .iter_mut()
        .for_each(|thermal| thermal.age_ms = readings.thermal.age_ms(now));
}

#[derive(Debug, Default)]
struct FreeCores {
    /// Of the cores that have a rate; the others count as taken.
    free: Option<f64>,
    ids: IdSet,
    unknown: IdSet,
    busy_cpus: f64,
    stolen_cpus: f64,
    measured_cpus: u32,
}

fn free_cores(window: &Window<'_, Stat>, topology: &Topology, limits: &Limits) -> FreeCores {
    let mut cores = FreeCores::default();
    for (core, id) in topology
        .cores
        .iter()
        .filter_map(|core| Some((core, usable_cpu(core, limits)?)))
    {
        // A thread outside the cpuset takes its share of the core all the same.
        let shares = core.cpus.iter().map(|cpu| cpu_time::shares(window, *cpu));
        match shares.reduce(|sum, thread| Some(sum? + thread?)).flatten() {
            Some(cpu_time::Shares { busy, steal }) => {
                cores.stolen_cpus += steal;
                cores.measured_cpus += core.cpus.len() as u32;
                *cores.free.get_or_insert(0.0) += 1.0 - busy.min(1.0);
                cores.busy_cpus += busy;
                if busy <= 0.5 {
                    cores.ids.insert(id);
                }
            }
            None => cores.unknown.insert(id),
        }
    }
    cores
}

/// The least that any quota leaves, in CPUs. Where a cgroup's own usage is unknown, all usage counts as its.
fn unused_quota(cgroup: &Cgroup, window: Option<Window<'_, Cgroup>>, busy_cpus: f64) -> f64 {
    let window = window.filter(|window| window.before.quotas.len() == cgroup.quotas.len());
    let unused = cgroup.quotas.iter().enumerate().map(|(level, quota)| {
        let used = window.as_ref().and_then(|window| {
            let used_us = quota
                .used_us?
                .checked_sub(window.before.quotas[level].used_us?)?;
            Some(used_us as f64 / window.length.as_micros() as f64)
        });
        (quota.cpus - used.unwrap_or(busy_cpus)).max(0.0)
    });
    unused.fold(f64::INFINITY, f64::min)
}

fn memory(
    meminfo: &Meminfo,
    zfs_bytes: Option<u64>,
    cgroup: &Cgroup,
    topology: Option<&Topology>,
    gaps: &mut Vec<Unavailable>,
) -> MemoryAvailability {
    let stated = meminfo.bytes("MemAvailable");
    let zfs_bytes = zfs_bytes.filter(|bytes| *bytes > 0 && cgroup.limits.memory_bytes.is_none());
    let on_host = stated
        .or_else(|| estimate(meminfo))
        .map(|bytes| bytes.saturating_add(zfs_bytes.unwrap_or(0)));
    let total = meminfo.bytes("MemTotal").unwrap_or(u64::MAX);
    let in_cgroup = if cgroup.limits.memory_bytes.is_some() {
        cgroup.headroom_bytes
    } else {
        Some(u64::MAX)
    };
    if on_host.is_none() {
        gaps.push(Unavailable::new(
            "meminfo",
            UnavailableCode::Failed,
            "it has neither MemAvailable nor MemFree",
        ));
    }
    if in_cgroup.is_none() {
        gaps.push(Unavailable::new(
            "cgroup",
            UnavailableCode::Failed,
            "it has a memory limit, but tells no usage",
        ));
    }
    MemoryAvailability::with(|memory| {
        let usable = usable_bytes(total, &cgroup.limits, topology);
        memory.available_bytes = on_host
            .zip(in_cgroup)
            .map(|(host, cgroup)| host.min(cgroup).min(usable));
        memory.estimated = memory
            .available_bytes
            .and((stated.is_none() || zfs_bytes.is_some()).then_some(true));
        memory.swap_free_bytes = meminfo.bytes("SwapFree");
    })
}

/// For kernels before 3.14: what is free, and the caches that can be dropped. Shared memory cannot.
fn estimate(meminfo: &Meminfo) -> Option<u64> {
    let size = |name| meminfo.bytes(name).unwrap_or(0);
    let caches = [
        size("Buffers"),
        size("Cached").saturating_sub(size("Shmem")),
        size("SReclaimable"),
    ];
    Some(
        caches
            .into_iter()
            .fold(meminfo.bytes("MemFree")?, u64::saturating_add),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fixture::Tree;
    use crate::read::sources::cgroup::Quota;
    use crate::read::sources::topology::Core;
    use crate::read::sources::{meminfo, stat};

    const SECOND: Duration = Duration::from_secs(1);

    /// Cores of two threads (0 and 8, 1 and 9, 2 and 10), with these threads busy by so many per cent.
    fn free(busy: &[(u32, u64)], cpuset: &str) -> (Option<f64>, String, String) {
        let stat = |row: &dyn Fn(u64) -> String| {
            let text: String = busy
                .iter()
                .map(|(cpu, busy)| format!("cpu{cpu} {}\n", row(*busy)))
                .collect();
            Tree::new(&[("proc/stat", &text)])
                .read::<stat::Reader>()
                .unwrap()
        };
        let (before, after) = (
            stat(&|_| "0 0 0 0".into()),
            stat(&|busy| format!("{busy} 0 0 {}", 100 - busy)),
        );
        let cores = (0..3)
            .map(|n| Core {
                cpus: vec![n, n + 8],
                ..Core::default()
            })
            .collect();
        let limits = Limits {
            cpus: IdSet::parse(cpuset),
            ..Limits::default()
        };
        let window = Window {
            before: &before,
            after: &after,
            length: SECOND,
        };
        let found = free_cores(
            &window,
            &Topology {
                cores,
                ..Topology::default()
            },
            &limits,
        );
        (
            found.free.map(rounded),
            found.ids.to_string(),
            found.unknown.to_string(),
        )
    }

    #[test]
    fn a_core_is_as_busy_as_its_threads_together_and_at_most_wholly() {
        let busy = [(0, 100), (8, 100), (1, 10), (9, 20), (2, 0), (10, 0)];
        assert_eq!(free(&busy, "0-10"), (Some(1.7), "1-2".into(), "".into()));
        assert_eq!(free(&busy, "0,9"), (Some(0.7), "9".into(), "".into()));
    }

    #[test]
    fn a_core_without_a_rate_is_not_free() {
        assert_eq!(
            free(&[(0, 0), (8, 0), (1, 0)], "0-10"),
            (Some(1.0), "0".into(), "1-2".into())
        );
        assert_eq!(free(&[(0, 0)], "0-10").0, None);
    }

    #[test]
    fn the_quota_with_least_left_caps_free_cores() {
        let cgroup = |used: [Option<u64>; 2]| Cgroup {
            quotas: vec![
                Quota {
                    cpus: 2.0,
                    used_us: used[0],
                },
                Quota {
                    cpus: 8.0,
                    used_us: used[1],
                },
            ],
            ..Cgroup::default()
        };
        let before = cgroup([Some(0); 2]);
        let unused = |after: &Cgroup| {
            unused_quota(
                after,
                Some(Window {
                    before: &before,
                    after,
                    length: SECOND,
                }),
                1.75,
            )
        };
        assert_eq!(unused(&cgroup([Some(500_000), Some(500_000)])), 1.5);
        assert_eq!(unused(&cgroup([Some(500_000), Some(7_000_000)])), 1.0);
        assert_eq!(unused(&cgroup([None, Some(0)])), 0.25);
    }

    #[test]
    fn memory_is_the_lesser_of_the_hosts_and_the_cgroups_and_an_estimate_says_so() {
        let available = |text, limit, headroom_bytes| {
            let meminfo = Tree::new(&[("proc/meminfo", text)])
                .read::<meminfo::Reader>()
                .unwrap();
            let limits = Limits {
                memory_bytes: limit,
                ..Limits::default()
            };
            let found = memory(
                &meminfo,
                text.contains("ZFS").then_some(100),
                &Cgroup {
                    limits,
                    headroom_bytes,
                    ..Cgroup::default()
                },
                None,
                &mut Vec::new(),
            );
            (found.available_bytes, found.estimated)
        };
        assert_eq!(
            available("MemAvailable: 8 kB", None, None),
            (Some(8192), None)
        );
        assert_eq!(
            available("MemAvailable: 8 kB", Some(5000), Some(300)),
            (Some(300), None)
        );
        assert_eq!(
            available("MemAvailable: 8 kB", Some(50_000), Some(30_000)),
            (Some(8192), None)
        );
        assert_eq!(
            available("MemAvailable: 8 kB", Some(5000), None),
            (None, None)
        );
        assert_eq!(
            available("MemFree: 1 kB\nCached: 4 kB\nShmem: 2 kB", None, None),
            (Some(3072), Some(true))
        );
        assert_eq!(
            available("MemAvailable: 8 kB\nZFS", None, None),
            (Some(8292), Some(true))
        );
        assert_eq!(
            available("MemAvailable: 8 kB\nZFS", Some(50_000), Some(30_000)),
            (Some(8192), None)
        );
        assert_eq!(available("MemTotal: 1 kB", None, None), (None, None));
    }
}
