//! What the node can do.

use rollcall_schemas::model::{
    Capability, CoreClass, CpuCapability, Cpuinfo, Label, MemoryCapability, Os, Unavailable,
    UnavailableCode,
};
use rollcall_schemas::{IdSet, Words};

use super::rounding::rounded;
use crate::config::Settings;
use crate::read::sources::cgroup::Limits;
use crate::read::sources::topology::{Core, Topology};
use crate::sample::Readings;

/// A core this much slower than the next is of another kind. Favoured cores of one kind differ by a few
/// per cent.
const CLASS_GAP: f64 = 0.85;

/// What each x86-64 level adds, by /proc/cpuinfo's names.
const X86_64_LEVELS: [&str; 4] = [
    "lm cmov cx8 fpu fxsr mmx sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
];

/// The node as its own files describe it.
pub(super) fn capability(
    readings: &Readings,
    settings: &Settings,
    previous: &Capability,
) -> Capability {
    let mut gaps = Vec::new();
    let topology = readings.topology.required(&mut gaps);
    let limits = readings
        .cgroup
        .required(&mut gaps)
        .map(|cgroup| &cgroup.limits);
    let mut cpu = topology
        .map(|topology| cores(topology, limits))
        .unwrap_or_default();
    if topology.is_some_and(|topology| !topology.has_siblings) {
        let reason = "sysfs does not say which CPUs share a core, so each counts as one";
        gaps.push(Unavailable::new(
            "topology",
            UnavailableCode::Failed,
            reason,
        ));
    }
    if let Some(cpuinfo) = readings.cpuinfo.required(&mut gaps) {
        describe(&mut cpu, cpuinfo, previous.cpu.as_ref());
    }
    let meminfo = readings.meminfo.required(&mut gaps);
    let memory = MemoryCapability::with(|memory| {
        memory.total_bytes = meminfo
            .and_then(|meminfo| meminfo.bytes("MemTotal"))
            .or_else(|| numa_bytes(topology?, |_| true));
        memory.usable_bytes = memory
            .total_bytes
            .zip(limits)
            .map(|(total, limits)| usable_bytes(total, limits, topology));
        // A kernel without NUMA lists no nodes.
        memory.numa_nodes = topology.map(|topology| topology.nodes.len().max(1) as u32);
        memory.swap_bytes = meminfo.and_then(|meminfo| meminfo.bytes("SwapTotal"));
    });
    if meminfo.is_some() && memory.total_bytes.is_none() {
        gaps.push(Unavailable::new(
            "meminfo",
            UnavailableCode::Failed,
            "it has no MemTotal",
        ));
    }
    let label = |(name, value): (&String, &String)| {
        Label::with(|label| (label.name, label.value) = (Some(name.clone()), Some(value.clone())))
    };
    Capability::with(|capability| {
        capability.os = readings
            .os
            .required(&mut gaps)
            .map(|os| with_cpu_evidence(os, &cpu));
        capability.links = readings
            .links
            .required(&mut gaps)
            .cloned()
            .unwrap_or_default();
        capability.labels = settings.labels.iter().map(label).collect();
        capability.cpu = Some(cpu);
        capability.memory = Some(memory);
        capability.unavailable = gaps;
    })
}

/// An x86 CPU says whether it is virtual. Firmware says which hypervisor, but a cloud's bare metal has the same.
fn with_cpu_evidence(os: &Os, cpu: &CpuCapability) -> Os {
    let mut os = os.clone();
    match cpu
        .flags
        .as_ref()
        .filter(|flags| flags.contains("cx8"))
        .map(|flags| flags.contains("hypervisor"))
    {
        Some(true) => _ = os.virtualisation.get_or_insert_with(|| "other".into()),
        Some(false) => os.virtualisation = Some("none".into()),
        None => {}
    }
    os
}

/// The core's lowest CPU that jobs may use, if they may use any.
pub(super) fn usable_cpu(core: &Core, limits: &Limits) -> Option<u32> {
    core.cpus.iter().copied().find(|cpu| {
        limits
            .cpus
            .as_ref()
            .is_none_or(|allowed| allowed.contains(*cpu))
    })
}

/// A part of a core cannot be handed out, but a quota of less than one still runs a rank.
pub(super) fn usable_cores(topology: &Topology, limits: &Limits) -> u32 {
    let in_cpuset = topology
        .cores
        .iter()
        .filter_map(|core| usable_cpu(core, limits))
        .count() as u32;
    limits
        .quota_cpus
        .map_or(in_cpuset, |quota| in_cpuset.min((quota as u32).max(1)))
}

pub(super) fn usable_bytes(total: u64, limits: &Limits, topology: Option<&Topology>) -> u64 {
    let in_cpuset = limits
        .numa_nodes
        .as_ref()
        .zip(topology)
        .and_then(|(allowed, topology)| {
            let excluded = numa_bytes(topology, |node| !allowed.contains(node));
            excluded.and(numa_bytes(topology, |node| allowed.contains(node)))
        });
    limits
        .memory_bytes
        .into_iter()
        .chain(in_cpuset)
        .fold(total, u64::min)
}

/// The memory of some NUMA nodes, if they have any.
fn numa_bytes(topology: &Topology, counts: impl Fn(u32) -> bool) -> Option<u64> {
    let sizes = topology
        .nodes
        .iter()
        .filter(|(node, _)| counts(*node))
        .filter_map(|(_, bytes)| *bytes);
    Some(sizes.fold(0, u64::saturating_add)).filter(|bytes| *bytes > 0)
}

fn mhz<'a>(cores: impl IntoIterator<Item = &'a Core>) -> Option<f64> {
    cores
        .into_iter()
        .filter_map(|core| core.max_khz)
        .max()
        .map(|khz| (khz as f64 / 1000.0).round())
}

fn cores(topology: &Topology, limits: Option<&Limits>) -> CpuCapability {
    CpuCapability::with(|cpu| {
        cpu.arch = topology.arch.clone();
        cpu.sockets = topology.sockets;
        cpu.cores = Some(topology.cores.len() as u32);
        cpu.threads = Some(topology.online.len() as u32);
        cpu.usable_cores = limits.map(|limits| usable_cores(topology, limits));
        cpu.core_order = limits.map(|limits| core_order(topology, limits));
        cpu.quota_cpus = limits.and_then(|limits| limits.quota_cpus).map(rounded);
        cpu.mhz = mhz(&topology.cores);
        cpu.l1d_bytes = topology.caches.l1d_bytes;
        cpu.l2_bytes = topology.caches.l2_bytes;
        cpu.l3_bytes = topology.caches.l3_bytes;
        cpu.classes = classes(&topology.cores);
    })
}

/// The order in which MPI numbers them.
fn core_order(topology: &Topology, limits: &Limits) -> String {
    let mut cores: Vec<_> = topology
        .cores
        .iter()
        .filter_map(|core| Some((core.socket, usable_cpu(core, limits)?)))
        .collect();
    cores.sort_unstable();
    let run = |run: &[(usize, u32)]| {
        run.iter()
            .map(|(_, cpu)| *cpu)
            .collect::<IdSet>()
            .to_string()
    };
    cores
        .chunk_by(|a, b| a.1 < b.1)
        .map(run)
        .collect::<Vec<_>>()
        .join(",")
}

/// The kinds of core, if there are several.
fn classes(cores: &[Core]) -> Vec<CoreClass> {
    let mut sorted: Vec<&Core> = cores.iter().collect();
    sorted.sort_by_key(|core| std::cmp::Reverse((core.speed(), core.l2_bytes)));
    let close = |fast: Option<u64>, slow: Option<u64>| {
        fast.zip(slow)
            .is_none_or(|(a, b)| b as f64 >= a as f64 * CLASS_GAP)
    };
    let alike = |a: &&Core, b: &&Core| {
        a.l2_bytes.zip(b.l2_bytes).is_none_or(|(a, b)| a == b)
            && close(a.capacity, b.capacity)
            && close(a.max_khz, b.max_khz)
    };
    let class = |kind: &[&Core]| {
        CoreClass::with(|class| {
            class.cores = Some(kind.len() as u32);
            class.cpu_ids = Some(
                kind.iter()
                    .flat_map(|core| core.cpus.iter().copied())
                    .collect(),
            );
            class.mhz = mhz(kind.iter().copied());
            class.l2_bytes = kind[0].l2_bytes;
        })
    };
    let classes: Vec<_> = sorted.chunk_by(alike).map(class).collect();
    if classes.len() > 1 {
        classes
    } else {
        Vec::new()
    }
}

fn describe(cpu: &mut CpuCapability, cpuinfo: &Cpuinfo, previous: Option<&CpuCapability>) {
    let fastest = cpu.classes.first().and_then(|class| class.cpu_ids.as_ref());
    let is_fastest = |id: Option<u32>| {
        fastest
            .zip(id)
            .is_none_or(|(fastest, id)| fastest.contains(id))
    };
    cpu.model = cpuinfo
        .processors
        .iter()
        .filter(|processor| is_fastest(processor.id))
        .find_map(|p| p.model.clone());
    cpu.flags = cpuinfo.flags.clone();
    cpu.x86_64_level = cpuinfo.flags.as_ref().and_then(x86_64_level);
    // Without cpufreq there is only the clock of the moment. The first one seen is kept, or `revision` would
    // change with every reading.
    let first_seen = previous
        .filter(|previous| previous.model == cpu.model)
        .and_then(|previous| previous.mhz);
    let now = cpuinfo
        .processors
        .iter()
        .filter_map(|processor| processor.mhz)
        .max_by(f64::total_cmp);
    cpu.mhz = cpu.mhz.or(first_seen).or(now.map(f64::round));
    if cpu.arch.is_none() {
        cpu.arch = arch_shown_by(cpuinfo).map(str::to_owned);
    }
}

fn x86_64_level(flags: &Words) -> Option<u32> {
    let met = X86_64_LEVELS
        .iter()
        .take_while(|level| level.split(' ').all(|flag| flags.contains(flag)))
        .count();
    (met > 0).then_some(met as u32)
}

/// For a copy of an older kernel's files, which do not state the architecture.
fn arch_shown_by(cpuinfo: &Cpuinfo) -> Option<&'static str> {
    let flags = cpuinfo.flags.as_ref()?;
    let signs = [
        ("lm", "x86_64"),
        ("asimd", "aarch64"),
        ("zarch", "s390x"),
        ("branchlong", "ia64"),
    ];
    signs
        .into_iter()
        .find(|(flag, _)| flags.contains(flag))
        .map(|(_, arch)| arch)
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::IdSet;

    use super::*;

    fn core(cpus: &[u32], mhz: u64) -> Core {
        Core {
            cpus: cpus.into(),
            max_khz: Some(mhz * 1000),
            ..Core::default()
        }
    }

    #[test]
    fn a_hybrid_cpu_has_classes_and_favoured_cores_make_none() {
        let cores = [
            core(&[4], 3900),
            core(&[0, 1], 5000),
            core(&[2, 3], 5200),
            core(&[5], 3900),
        ];
        let summary = |class: &CoreClass| {
            (
                class.cores.unwrap(),
                class.cpu_ids.clone().unwrap().to_string(),
                class.mhz,
            )
        };
        let found: Vec<_> = classes(&cores).iter().map(summary).collect();
        assert_eq!(
            found,
            [
                (2, "0-3".into(), Some(5200.0)),
                (2, "4-5".into(), Some(3900.0))
            ]
        );
        assert_eq!(classes(&cores[1..3]), []);
    }

    #[test]
    fn a_cpuset_counts_physical_cores_and_a_quota_caps_them() {
        let topology = Topology {
            cores: (0..4).map(|n| core(&[n, n + 4], 1)).collect(),
            ..Topology::default()
        };
        let usable = |cpus, quota_cpus| {
            usable_cores(
                &topology,
                &Limits {
                    cpus: IdSet::parse(cpus),
                    quota_cpus,
                    ..Limits::default()
                },
            )
        };
        assert_eq!(usable("0,4,5", None), 2);
        assert_eq!(usable("0-7", Some(2.5)), 2);
        assert_eq!(usable("0-7", Some(0.5)), 1);
        assert_eq!(usable("0-7", Some(64.0)), 4);
    }

    #[test]
    fn usable_memory_is_capped_by_the_limit_the_cpuset_and_the_machine() {
        let topology = Topology {
            nodes: vec![(0, Some(40)), (1, Some(55)), (2, Some(0))],
            ..Topology::default()
        };
        let usable = |nodes, memory_bytes| {
            usable_bytes(
                100,
                &Limits {
                    numa_nodes: IdSet::parse(nodes),
                    memory_bytes,
                    ..Limits::default()
                },
                Some(&topology),
            )
        };
        assert_eq!(
            [
                usable("0-1", None),
                usable("1", None),
                usable("1", Some(7)),
                usable("0-1", Some(500))
            ],
            [100, 55, 7, 100]
        );
    }

    #[test]
    fn the_x86_64_level_is_the_last_one_that_is_whole() {
        let level = |flags: &[&str]| x86_64_level(&flags.iter().collect());
        assert_eq!(level(&X86_64_LEVELS), Some(4));
        assert_eq!(
            level(&[
                X86_64_LEVELS[0],
                X86_64_LEVELS[1],
                "avx avx2",
                X86_64_LEVELS[3]
            ]),
            Some(2)
        );
        assert_eq!(level(&["fp asimd"]), None);
    }
}
