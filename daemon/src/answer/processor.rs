//! The processor's part of the capability: its cores, their kinds, and its instruction set.

use std::cmp::Reverse;

use rollcall_schemas::model::{CoreClass, CpuCapability, Cpuinfo, NumaCpus};
use rollcall_schemas::{IdSet, Words};

use super::rounding::rounded;
use super::usable::{usable_cores, usable_cpu};
use crate::read::sources::cgroup::Limits;
use crate::read::sources::topology::{Core, Topology};

/// A core with less than this share of the speed of the next faster one is of another class. The
/// favoured cores of one class differ by only a few per cent.
const MIN_SPEED_SHARE_IN_CLASS: f64 = 0.85;

/// What each x86-64 level adds, by the names in /proc/cpuinfo.
const X86_64_LEVELS: [&str; 4] = [
    "lm cmov cx8 fpu fxsr mmx sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
];

/// For each architecture, a flag that only it has.
const ARCHITECTURE_FLAGS: [(&str, &str); 4] = [
    ("x86_64", "lm"),
    ("aarch64", "asimd"),
    ("s390x", "zarch"),
    ("ia64", "branchlong"),
];

/// Adds what sysfs says. What jobs may use stays unknown if the limits are.
pub(super) fn add_topology(cpu: &mut CpuCapability, topology: &Topology, limits: Option<&Limits>) {
    cpu.arch = topology.arch.clone();
    cpu.sockets = topology.sockets;
    cpu.cores = Some(topology.cores.len() as u32);
    cpu.threads = Some(topology.online.len() as u32);
    cpu.mhz = max_mhz(&topology.cores);
    cpu.l1d_bytes = topology.caches.l1d_bytes;
    cpu.l2_bytes = topology.caches.l2_bytes;
    cpu.l3_bytes = topology.caches.l3_bytes;
    cpu.classes = classes(&topology.cores);
    cpu.numa_nodes = numa_cpus(topology);

    if let Some(limits) = limits {
        cpu.usable_cores = Some(usable_cores(topology, limits));
        cpu.core_order = Some(core_order(topology, limits));
        cpu.quota_cpus = limits.quota_cpus.map(rounded);
    }
}

/// Adds what /proc/cpuinfo says, after [`add_topology`]. `previous` is the last capability's.
pub(super) fn add_cpuinfo(
    cpu: &mut CpuCapability,
    cpuinfo: &Cpuinfo,
    previous: Option<&CpuCapability>,
) {
    cpu.model = model_of_fastest_class(cpu, cpuinfo);
    cpu.flags = cpuinfo.flags.clone();
    if let Some(flags) = &cpuinfo.flags {
        cpu.x86_64_level = x86_64_level(flags);
        // A copy of an older kernel's files does not state the architecture.
        if cpu.arch.is_none() {
            cpu.arch = architecture(flags).map(str::to_owned);
        }
    }

    // Without cpufreq there is only the clock of the moment. The first one seen is kept, or
    // `revision` would change with every reading.
    let same_processor = previous.filter(|previous| previous.model == cpu.model);
    let first_seen_mhz = same_processor.and_then(|previous| previous.mhz);
    cpu.mhz = cpu.mhz.or(first_seen_mhz).or(current_mhz(cpuinfo));
}

/// The cores of a hybrid processor may have different model names.
fn model_of_fastest_class(cpu: &CpuCapability, cpuinfo: &Cpuinfo) -> Option<String> {
    let fastest_cpus = cpu.classes.first().and_then(|class| class.cpu_ids.as_ref());
    let of_fastest_class =
        cpuinfo
            .processors
            .iter()
            .filter(|processor| match (fastest_cpus, processor.id) {
                (Some(fastest_cpus), Some(id)) => fastest_cpus.contains(id),
                _ => true,
            });
    // lxcfs renumbers the processors, so that none may have an id of that class.
    let mut processors = of_fastest_class.chain(&cpuinfo.processors);
    processors.find_map(|processor| processor.model.clone())
}

/// The clock of the CPU that ran fastest when /proc/cpuinfo was read.
fn current_mhz(cpuinfo: &Cpuinfo) -> Option<f64> {
    let clocks = cpuinfo.processors.iter().filter_map(|cpu| cpu.mhz);
    clocks.max_by(f64::total_cmp).map(f64::round)
}

/// The highest clock that any of `cores` can reach.
fn max_mhz<'a>(cores: impl IntoIterator<Item = &'a Core>) -> Option<f64> {
    let max_khz = cores.into_iter().filter_map(|core| core.max_khz).max()?;
    Some((max_khz as f64 / 1000.0).round())
}

/// The usable cores in the order in which MPI numbers them, socket by socket, as in `0,2,1,3`.
fn core_order(topology: &Topology, limits: &Limits) -> String {
    let mut by_socket = Vec::new();
    for core in &topology.cores {
        if let Some(id) = usable_cpu(core, limits) {
            by_socket.push((core.socket, id));
        }
    }
    by_socket.sort_unstable();

    // A set prints in ascending order, so each ascending run is printed by itself.
    let mut runs = Vec::new();
    for run in by_socket.chunk_by(|(_, id), (_, next_id)| id < next_id) {
        let ids: IdSet = run.iter().map(|(_, id)| *id).collect();
        runs.push(ids.to_string());
    }
    runs.join(",")
}

/// The CPUs of each NUMA node that has any. The list is empty if only one has.
fn numa_cpus(topology: &Topology) -> Vec<NumaCpus> {
    let mut listed = Vec::new();
    for node in topology
        .numa_nodes
        .iter()
        .filter(|node| !node.cpus.is_empty())
    {
        listed.push(NumaCpus::with(|element| {
            element.id = Some(node.id);
            element.cpu_ids = Some(node.cpus.clone());
        }));
    }
    if listed.len() < 2 {
        listed.clear();
    }
    listed
}

/// The classes of core, fastest first. The list is empty if all cores are of one class.
fn classes(cores: &[Core]) -> Vec<CoreClass> {
    let mut fastest_first: Vec<&Core> = cores.iter().collect();
    fastest_first.sort_by_key(|core| Reverse((core.speed(), core.l2_bytes)));

    let classes: Vec<_> = fastest_first
        .chunk_by(|faster, slower| are_of_one_class(faster, slower))
        .map(class_of)
        .collect();
    if classes.len() == 1 {
        return Vec::new();
    }
    classes
}

/// Only what is known of both cores can tell them apart.
fn are_of_one_class(faster: &Core, slower: &Core) -> bool {
    let cache_sizes = faster.l2_bytes.zip(slower.l2_bytes);
    cache_sizes.is_none_or(|(one, other)| one == other)
        && are_close(faster.capacity, slower.capacity)
        && are_close(faster.max_khz, slower.max_khz)
}

fn are_close(faster: Option<u64>, slower: Option<u64>) -> bool {
    match (faster, slower) {
        (Some(faster), Some(slower)) => slower as f64 >= faster as f64 * MIN_SPEED_SHARE_IN_CLASS,
        _ => true,
    }
}

fn class_of(cores: &[&Core]) -> CoreClass {
    let cpus = cores.iter().flat_map(|core| &core.cpus);
    CoreClass::with(|class| {
        class.cores = Some(cores.len() as u32);
        class.cpu_ids = Some(cpus.copied().collect());
        class.mhz = max_mhz(cores.iter().copied());
        class.l2_bytes = cores[0].l2_bytes;
    })
}

/// The highest level that the processor meets together with all the levels below it.
fn x86_64_level(flags: &Words) -> Option<u32> {
    let levels_met = X86_64_LEVELS
        .iter()
        .take_while(|level| level.split(' ').all(|flag| flags.contains(flag)))
        .count();
    (levels_met > 0).then_some(levels_met as u32)
}

fn architecture(flags: &Words) -> Option<&'static str> {
    ARCHITECTURE_FLAGS
        .into_iter()
        .find(|(_, flag)| flags.contains(flag))
        .map(|(architecture, _)| architecture)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn core(cpus: &[u32], mhz: u64) -> Core {
        Core {
            cpus: cpus.into(),
            max_khz: Some(mhz * 1000),
            ..Core::default()
        }
    }

    fn class(cores: u32, cpu_ids: &str, mhz: f64) -> CoreClass {
        CoreClass::with(|class| {
            class.cores = Some(cores);
            class.cpu_ids = IdSet::parse(cpu_ids);
            class.mhz = Some(mhz);
        })
    }

    fn level(flags: &[&str]) -> Option<u32> {
        x86_64_level(&flags.iter().collect())
    }

    #[test]
    fn a_hybrid_cpu_has_classes_and_favoured_cores_make_none() {
        let cores = [
            core(&[4], 3900),
            core(&[0, 1], 5000),
            core(&[2, 3], 5200),
            core(&[5], 3900),
        ];
        let expected = [class(2, "0-3", 5200.0), class(2, "4-5", 3900.0)];
        assert_eq!(classes(&cores), expected);
        assert_eq!(classes(&cores[1..3]), []);
    }

    #[test]
    fn the_x86_64_level_is_the_last_one_that_is_whole() {
        let [first, second, _, fourth] = X86_64_LEVELS;
        assert_eq!(level(&X86_64_LEVELS), Some(4));
        assert_eq!(level(&[first, second, "avx avx2", fourth]), Some(2));
        assert_eq!(level(&["fp asimd"]), None);
    }
}
