//! How much memory a new job can take.

use rollcall_schemas::model::{Meminfo, MemoryAvailability, Unavailable, UnavailableCode};

use super::rates;
use super::usable::usable_bytes;
use crate::read::sources::cgroup::Cgroup;
use crate::read::sources::topology::Topology;
use crate::sample::{NodeState, Readings};

/// The kernel is taken to keep at most a tenth of the memory for itself.
const MOST_KERNEL_RESERVE_DIVISOR: u64 = 10;
/// Running programs are taken to need at most a 32nd of the memory as cache.
const NEEDED_CACHE_DIVISOR: u64 = 32;

pub(super) fn memory_availability(
    node: &NodeState,
    topology: Option<&Topology>,
    cgroup: Option<&Cgroup>,
    gaps: &mut Vec<Unavailable>,
) -> MemoryAvailability {
    let readings = &node.readings;
    let zfs_bytes = zfs_cache_bytes(readings, gaps);

    let mut memory = MemoryAvailability::default();
    if let Some(meminfo) = readings.meminfo.required(gaps)
        && let Some(cgroup) = cgroup
    {
        let total_bytes = meminfo.bytes("MemTotal").unwrap_or(u64::MAX);
        let usable_bytes = usable_bytes(total_bytes, &cgroup.limits, topology);
        // A benchmark gives its memory up when a job arrives.
        let benchmark_bytes = node.benchmark.map_or(0, |benchmark| benchmark.own_bytes);

        memory = available(meminfo, zfs_bytes, cgroup, gaps);
        if let Some(bytes) = &mut memory.available_bytes {
            *bytes = bytes.saturating_add(benchmark_bytes).min(usable_bytes);
        }
    }
    add_swap_rates(&mut memory, readings, gaps);
    memory
}

/// The part of ZFS's cache that it gives up under pressure. The kernel counts it as used.
fn zfs_cache_bytes(readings: &Readings, gaps: &mut Vec<Unavailable>) -> Option<u64> {
    let bytes = (*readings.zfs.optional(gaps)?)?;
    // In a container the cache is the host's, and must not be added to the container's memory.
    let is_host = readings.os.value().is_ok_and(|os| os.container.is_none());
    is_host.then_some(bytes)
}

/// The lesser of what the machine and what the cgroup has left.
fn available(
    meminfo: &Meminfo,
    zfs_bytes: Option<u64>,
    cgroup: &Cgroup,
    gaps: &mut Vec<Unavailable>,
) -> MemoryAvailability {
    let stated_bytes = stated_available_bytes(meminfo);
    let machine_bytes = stated_bytes.or_else(|| estimate_available_bytes(meminfo));
    if machine_bytes.is_none() {
        let reason = "it has neither MemAvailable nor MemFree";
        gaps.push(Unavailable::new("meminfo", UnavailableCode::Failed, reason));
    }

    let is_limited = cgroup.limits.memory_bytes.is_some();
    let cgroup_bytes = if is_limited {
        cgroup.headroom_bytes
    } else {
        Some(u64::MAX)
    };
    if cgroup_bytes.is_none() {
        let reason = "it has a memory limit, but tells no usage";
        gaps.push(Unavailable::new("cgroup", UnavailableCode::Failed, reason));
    }

    let mut memory = MemoryAvailability::default();
    memory.swap_free_bytes = meminfo.bytes("SwapFree");
    if let Some(machine_bytes) = machine_bytes
        && let Some(cgroup_bytes) = cgroup_bytes
    {
        let zfs_bytes = if is_limited {
            0
        } else {
            zfs_bytes.unwrap_or(0)
        };
        memory.available_bytes = Some(machine_bytes.saturating_add(zfs_bytes).min(cgroup_bytes));
        memory.estimated = (stated_bytes.is_none() || zfs_bytes > 0).then_some(true);
    }
    memory
}

/// `MemAvailable`, unless the rest of the file contradicts it. Some kernels and containers state 0
/// for it, or more than all memory.
fn stated_available_bytes(meminfo: &Meminfo) -> Option<u64> {
    let stated = meminfo.bytes("MemAvailable")?;
    let total = meminfo.bytes("MemTotal");
    let is_contradicted = if stated == 0 {
        // A full machine does have 0, beside a little memory that the kernel keeps for itself.
        let estimate = estimate_available_bytes(meminfo).unwrap_or(0);
        estimate > total.unwrap_or(0) / MOST_KERNEL_RESERVE_DIVISOR
    } else {
        total.is_some_and(|total| stated > total) && meminfo.bytes("MemFree").is_some()
    };
    (!is_contradicted).then_some(stated)
}

/// What is free, and the caches that can be dropped, for a kernel without a `MemAvailable` to go by.
/// Shared memory counts as cached, but cannot be dropped.
fn estimate_available_bytes(meminfo: &Meminfo) -> Option<u64> {
    let bytes = |name| meminfo.bytes(name).unwrap_or(0);
    let cache_bytes = bytes("Buffers")
        .saturating_add(bytes("Cached").saturating_sub(bytes("Shmem")))
        .saturating_add(bytes("SReclaimable"));
    // Running programs need some of the cache. The kernel's own figure leaves that out too.
    let needed_bytes = (cache_bytes / 2).min(bytes("MemTotal") / NEEDED_CACHE_DIVISOR);
    Some(
        meminfo
            .bytes("MemFree")?
            .saturating_add(cache_bytes - needed_bytes),
    )
}

fn add_swap_rates(
    memory: &mut MemoryAvailability,
    readings: &Readings,
    gaps: &mut Vec<Unavailable>,
) {
    // Without swap space, /proc/vmstat is not read at all.
    if !readings.may_swap() {
        memory.swap_in_bytes_per_s = Some(0);
        memory.swap_out_bytes_per_s = Some(0);
    } else if readings.vmstat.optional(gaps).is_some()
        && let Some(window) = readings.vmstat.window()
    {
        memory.swap_in_bytes_per_s = rates::paged_bytes_per_s(&window, |vmstat| vmstat.pswpin);
        memory.swap_out_bytes_per_s = rates::paged_bytes_per_s(&window, |vmstat| vmstat.pswpout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;
    use crate::read::sources::meminfo;

    const EIGHT_KIB_AVAILABLE: &str = "MemAvailable: 8 kB";

    /// The available bytes, and whether they are marked as an estimate.
    fn answer(
        meminfo: &str,
        zfs_bytes: Option<u64>,
        cgroup: Cgroup,
    ) -> (Option<u64>, Option<bool>) {
        let tree = Tree::new(&[("proc/meminfo", meminfo)]);
        let meminfo = tree.read::<meminfo::Reader>().unwrap();
        let memory = available(&meminfo, zfs_bytes, &cgroup, &mut Vec::new());
        (memory.available_bytes, memory.estimated)
    }

    fn unlimited() -> Cgroup {
        Cgroup::default()
    }

    fn limited(limit_bytes: u64, headroom_bytes: Option<u64>) -> Cgroup {
        let mut cgroup = unlimited();
        cgroup.limits.memory_bytes = Some(limit_bytes);
        cgroup.headroom_bytes = headroom_bytes;
        cgroup
    }

    #[test]
    fn memory_is_the_lesser_of_the_machines_and_the_cgroups() {
        let answer_in = |cgroup| answer(EIGHT_KIB_AVAILABLE, None, cgroup);
        assert_eq!(answer_in(unlimited()), (Some(8192), None));
        assert_eq!(answer_in(limited(5000, Some(300))), (Some(300), None));
        assert_eq!(answer_in(limited(50_000, Some(30_000))), (Some(8192), None));
    }

    #[test]
    fn memory_is_unknown_if_either_is() {
        let no_usage = limited(5000, None);
        assert_eq!(answer(EIGHT_KIB_AVAILABLE, None, no_usage), (None, None));
        assert_eq!(answer("MemTotal: 1 kB", None, unlimited()), (None, None));
    }

    #[test]
    fn an_old_kernel_gets_an_estimate_that_says_so() {
        let meminfo = "MemFree: 1 kB\nCached: 4 kB\nShmem: 2 kB";
        assert_eq!(answer(meminfo, None, unlimited()), (Some(3072), Some(true)));
    }

    #[test]
    fn the_cache_of_zfs_counts_only_without_a_limit() {
        let answer_in = |cgroup| answer(EIGHT_KIB_AVAILABLE, Some(100), cgroup);
        assert_eq!(answer_in(unlimited()), (Some(8292), Some(true)));
        assert_eq!(answer_in(limited(50_000, Some(30_000))), (Some(8192), None));
    }

    #[test]
    fn a_figure_that_the_other_lines_contradict_gives_way_to_an_estimate() {
        for stated_kib in [0, 9999] {
            let meminfo = format!(
                "MemTotal: 6400 kB\nMemFree: 1000 kB\nMemAvailable: {stated_kib} kB\nCached: 3000 kB"
            );
            let expected = (Some(3800 * 1024), Some(true));
            assert_eq!(answer(&meminfo, None, unlimited()), expected);
        }
    }

    #[test]
    fn a_machine_that_is_really_full_has_nothing() {
        let meminfo = "MemTotal: 6400 kB\nMemFree: 90 kB\nMemAvailable: 0 kB\nCached: 60 kB";
        assert_eq!(answer(meminfo, None, unlimited()), (Some(0), None));
    }
}
