//! The cores and the memory that the cgroup's limits leave to jobs.

use crate::read::sources::cgroup::Limits;
use crate::read::sources::topology::{Core, Topology};

/// The core's lowest CPU that jobs may use, if they may use any.
pub(super) fn usable_cpu(core: &Core, limits: &Limits) -> Option<u32> {
    let mut cpus = core.cpus.iter().copied();
    match &limits.cpus {
        Some(cpuset) => cpus.find(|cpu| cpuset.contains(*cpu)),
        None => cpus.next(),
    }
}

/// How many physical cores jobs may use.
pub(super) fn usable_cores(topology: &Topology, limits: &Limits) -> u32 {
    let cores = topology.cores.iter();
    let in_cpuset = cores.filter_map(|core| usable_cpu(core, limits)).count() as u32;
    match limits.quota_cpus {
        // A part of a core cannot be handed out, but a quota of less than one still runs a rank.
        Some(quota_cpus) => in_cpuset.min((quota_cpus as u32).max(1)),
        None => in_cpuset,
    }
}

/// How much of the machine's `total_bytes` of memory jobs may use.
pub(super) fn usable_bytes(total_bytes: u64, limits: &Limits, topology: Option<&Topology>) -> u64 {
    let mut usable = total_bytes.min(limits.memory_bytes.unwrap_or(u64::MAX));

    // The NUMA nodes' sizes need not add up to the total, so they count only if some are left out.
    if let Some(allowed) = &limits.numa_nodes
        && let Some(topology) = topology
        && numa_bytes(topology, |node| !allowed.contains(node)).is_some()
        && let Some(allowed_bytes) = numa_bytes(topology, |node| allowed.contains(node))
    {
        usable = usable.min(allowed_bytes);
    }
    usable
}

/// The memory of the NUMA nodes that `is_counted` picks. `None` if they have none.
pub(super) fn numa_bytes(topology: &Topology, is_counted: impl Fn(u32) -> bool) -> Option<u64> {
    let mut sum = 0_u64;
    for node in &topology.numa_nodes {
        if is_counted(node.id) {
            sum = sum.saturating_add(node.memory_bytes.unwrap_or(0));
        }
    }
    (sum > 0).then_some(sum)
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::IdSet;

    use super::*;
    use crate::read::sources::topology::NumaNode;

    /// The usable cores of a machine with four, whose threads are 0 and 4, 1 and 5, and so on.
    fn cores_of_four(cpuset: &str, quota_cpus: Option<f64>) -> u32 {
        let mut topology = Topology::default();
        for cpu in 0..4 {
            topology.cores.push(Core {
                cpus: vec![cpu, cpu + 4],
                ..Core::default()
            });
        }
        let limits = Limits {
            cpus: IdSet::parse(cpuset),
            quota_cpus,
            ..Limits::default()
        };
        usable_cores(&topology, &limits)
    }

    fn numa_node(id: u32, bytes: u64) -> NumaNode {
        NumaNode {
            id,
            cpus: IdSet::default(),
            memory_bytes: Some(bytes),
        }
    }

    /// The usable bytes of a machine with 100, whose NUMA nodes have 40, 55 and none.
    fn bytes_of_hundred(numa_nodes: &str, memory_bytes: Option<u64>) -> u64 {
        let topology = Topology {
            numa_nodes: vec![numa_node(0, 40), numa_node(1, 55), numa_node(2, 0)],
            ..Topology::default()
        };
        let limits = Limits {
            numa_nodes: IdSet::parse(numa_nodes),
            memory_bytes,
            ..Limits::default()
        };
        usable_bytes(100, &limits, Some(&topology))
    }

    #[test]
    fn a_cpuset_counts_physical_cores_and_a_quota_caps_them() {
        assert_eq!(cores_of_four("0,4,5", None), 2);
        assert_eq!(cores_of_four("0-7", Some(2.5)), 2);
        assert_eq!(cores_of_four("0-7", Some(0.5)), 1);
        assert_eq!(cores_of_four("0-7", Some(64.0)), 4);
    }

    #[test]
    fn usable_memory_is_capped_by_the_limit_the_cpuset_and_the_machine() {
        assert_eq!(bytes_of_hundred("0-1", None), 100);
        assert_eq!(bytes_of_hundred("1", None), 55);
        assert_eq!(bytes_of_hundred("1", Some(7)), 7);
        assert_eq!(bytes_of_hundred("0-1", Some(500)), 100);
    }
}
