//! What sysfs says of this machine's CPUs and their caches.

use std::cmp::Reverse;
use std::collections::HashSet;

use rollcall_schemas::IdSet;
use rollcall_schemas::text::Bytes;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::error::BenchError;

/// No processor describes more caches than this.
const MAX_CACHES: usize = 8;

/// A cache that holds data.
pub(super) struct Cache {
    pub(super) level: u32,
    pub(super) bytes: usize,
    /// The logical CPUs that share it.
    pub(super) shared_by: IdSet,
}

/// One logical CPU of each physical core that this process may run on, fastest first.
pub(super) fn one_per_allowed_core() -> Result<Vec<usize>, BenchError> {
    let allowed =
        sched_getaffinity(None).map_err(|errno| BenchError::system("find the CPUs", errno))?;

    let mut seen_cores = HashSet::new();
    let mut cpus = Vec::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)) {
        let is_new_core = match attribute(cpu, "topology/thread_siblings") {
            Some(siblings) => seen_cores.insert(siblings),
            None => true,
        };
        if is_new_core {
            cpus.push(cpu);
        }
    }

    // Among equally fast CPUs the last one leads, because the first takes most interrupts.
    cpus.sort_by_cached_key(|&cpu| {
        let capacity = number(cpu, "cpu_capacity");
        let frequency_khz = number(cpu, "cpufreq/cpuinfo_max_freq");
        Reverse((capacity, frequency_khz, cpu))
    });
    Ok(cpus)
}

/// The data caches of a CPU, innermost first.
pub(super) fn data_caches(cpu: usize) -> Vec<Cache> {
    let mut caches: Vec<_> = (0..MAX_CACHES)
        .filter_map(|index| data_cache(cpu, index))
        .collect();
    caches.sort_by_key(|cache| cache.level);
    caches
}

fn data_cache(cpu: usize, index: usize) -> Option<Cache> {
    let read = |name| attribute(cpu, &format!("cache/index{index}/{name}"));
    if read("type")? == "Instruction" {
        return None;
    }
    let level = read("level")?.parse().ok()?;
    let size: Bytes = read("size")?.parse().ok()?;
    if size.0 == 0 {
        return None;
    }
    let shared_by = read("shared_cpu_list").and_then(|list| IdSet::parse(&list));
    Some(Cache {
        level,
        bytes: size.0 as usize,
        shared_by: shared_by.unwrap_or_default(),
    })
}

fn number(cpu: usize, name: &str) -> Option<u64> {
    attribute(cpu, name)?.parse().ok()
}

fn attribute(cpu: usize, name: &str) -> Option<String> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/{name}");
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned())
}
