//! Cores, sockets, caches and NUMA nodes, from sysfs.
//!
//! Cores and sockets are counted from the sets of CPUs that share them, because their ids may
//! repeat or be -1.

mod caches;
mod cpus;

use rollcall_schemas::{IdSet, Section};

use self::caches::{Caches, read_caches};
pub(super) use self::cpus::CPUS;
use self::cpus::{CORE_SIBLINGS, ONLINE, SOCKET_SIBLINGS, group_siblings, read_online};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{contains, kib_as_bytes, lines, split_once, words};
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};
use crate::read::sources::{cgroup, mountinfo};

const NUMA_NODES: &str = "sys/devices/system/node";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topology {
    pub(crate) arch: Option<String>,
    /// The online CPUs by the kernel's own ids. With lxcfs they are those of the container.
    pub(crate) online: IdSet,
    /// The online CPUs as sysfs lists them. Only lxcfs makes that differ from `online`.
    pub(crate) listed_online: IdSet,
    /// Whether lxcfs stands in for files in /proc.
    pub(crate) has_lxcfs: bool,
    /// The cores in the order of their lowest CPU. There is at least one.
    pub(crate) cores: Vec<Core>,
    /// False if the kernel does not say which CPUs share a core, so that each CPU counts as a core.
    pub(crate) has_siblings: bool,
    pub(crate) sockets: Option<u32>,
    /// The caches of the fastest core.
    pub(crate) caches: Caches,
    /// The NUMA nodes in the order of their ids. A kernel without NUMA lists none.
    pub(crate) numa_nodes: Vec<NumaNode>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NumaNode {
    pub(crate) id: u32,
    pub(crate) cpus: IdSet,
    pub(crate) memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Core {
    /// The ids of its online hardware threads.
    pub(crate) cpus: Vec<u32>,
    /// The index of its socket, among the sockets in the order of their lowest CPU.
    pub(crate) socket: usize,
    pub(crate) max_khz: Option<u64>,
    /// The scheduler's measure of its speed, on a machine whose cores differ.
    pub(crate) capacity: Option<u64>,
    pub(crate) l2_bytes: Option<u64>,
}

impl Core {
    /// A figure that ranks the cores of one machine: by their capacity, and then by their clock.
    pub(crate) fn speed(&self) -> u64 {
        let capacity = self.capacity.unwrap_or(1);
        let max_khz = self.max_khz.unwrap_or(0);
        capacity.saturating_mul(1 << 32).saturating_add(max_khz)
    }
}

/// Reads only which CPUs are online, as a cheap sign that the topology has changed.
#[derive(Default)]
pub(crate) struct Online;

impl Source for Online {
    /// The online CPUs, or an empty set if the kernel does not list them.
    type Value = IdSet;
    const NAME: &'static str = "online";
    const NEEDED_BY: Needs = &[(ANSWERS, max_age::SAMPLE)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        online: &mut IdSet,
    ) -> Result<(), ReadError> {
        let content = files.reread(ONLINE).ok();
        let list = content.and_then(|content| str::from_utf8(content).ok());
        *online = list.and_then(IdSet::parse).unwrap_or_default();
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

/// Reads the whole topology, which takes several files for each core.
#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Topology;
    const NAME: &'static str = "topology";
    const NEEDED_BY: Needs = &[
        (&[Section::Capability], max_age::SLOW),
        (ANSWERS, max_age::RARE),
    ];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        topology: &mut Topology,
    ) -> Result<(), ReadError> {
        let listed_online = read_online(files)?;
        // lxcfs may list the container's CPUs, all of the host's, or as many as the quota has from
        // 0 on. The cpuset and the directories of the CPUs always have the kernel's ids.
        let has_lxcfs = has_lxcfs(files);
        let mut online = listed_online.clone();
        if has_lxcfs && let Some(cpus) = cgroup::cpus_of_container(files) {
            online = cpus;
        }

        let cpus_by_core = group_siblings(files, &online, CORE_SIBLINGS);
        let cpus_by_socket = group_siblings(files, &online, SOCKET_SIBLINGS);

        let has_siblings = cpus_by_core.is_some();
        let cpus_by_core =
            cpus_by_core.unwrap_or_else(|| online.iter().map(|cpu| vec![cpu]).collect());
        let sockets = cpus_by_socket.as_deref().unwrap_or_default();
        let cores: Vec<Core> = cpus_by_core
            .into_iter()
            .map(|cpus| read_core(files, cpus, sockets))
            .collect();

        let caches = match fastest_core(&cores) {
            Some(core) => read_caches(files, core.cpus[0], 3),
            None => Caches::default(),
        };
        *topology = Topology {
            arch: read_arch(files),
            online,
            listed_online,
            has_lxcfs,
            cores,
            has_siblings,
            sockets: cpus_by_socket.map(|sockets| sockets.len() as u32),
            caches,
            numa_nodes: read_numa_nodes(files),
        };
        Ok(())
    }
}

/// The host of containers has lxcfs mounted too, but not in /proc.
fn has_lxcfs(files: &mut Files) -> bool {
    let mounts = mountinfo::read_matching(files, |line| contains(line, "fuse.lxcfs"));
    let mut mounts = mounts.iter().flatten();
    mounts.any(|mount| mount.path.starts_with("/proc"))
}

/// Describes the core that has `cpus`, of which there is at least one.
fn read_core(files: &mut Files, cpus: Vec<u32>, cpus_by_socket: &[Vec<u32>]) -> Core {
    let first_cpu = cpus[0];
    let directory = format!("{CPUS}/cpu{first_cpu}");
    let socket = cpus_by_socket
        .iter()
        .position(|socket| socket.contains(&first_cpu));
    let max_khz = files.number(&format!("{directory}/cpufreq/cpuinfo_max_freq"));
    Core {
        cpus,
        socket: socket.unwrap_or(0),
        max_khz: max_khz.filter(|khz| *khz > 0),
        capacity: files.number(&format!("{directory}/cpu_capacity")),
        l2_bytes: read_caches(files, first_cpu, 2).l2_bytes,
    }
}

/// The first of the fastest cores. Among those, one whose caches are known is preferred.
fn fastest_core(cores: &[Core]) -> Option<&Core> {
    // `max_by_key` gives the last of equals.
    cores
        .iter()
        .rev()
        .max_by_key(|core| (core.speed(), core.l2_bytes.is_some()))
}

fn read_arch(files: &mut Files) -> Option<String> {
    if let Some(arch) = files.text("proc/sys/kernel/arch") {
        return Some(arch.to_owned());
    }
    // Older kernels lack that file, and the system call describes only the running machine.
    if !files.is_live() {
        return None;
    }
    let system = rustix::system::uname();
    Some(system.machine().to_string_lossy().into_owned())
}

fn read_numa_nodes(files: &mut Files) -> Vec<NumaNode> {
    let mut nodes = Vec::new();
    for id in files.numbered(NUMA_NODES, "node").unwrap_or_default() {
        let memory_bytes = read_numa_memory_bytes(files, id);
        let list = files.text(&format!("{NUMA_NODES}/node{id}/cpulist"));
        let cpus = list.and_then(IdSet::parse).unwrap_or_default();
        nodes.push(NumaNode {
            id,
            cpus,
            memory_bytes,
        });
    }
    nodes
}

/// The size in a line such as `Node 0 MemTotal:  16384 kB`.
fn read_numa_memory_bytes(files: &mut Files, node: u32) -> Option<u64> {
    let path = format!("{NUMA_NODES}/node{node}/meminfo");
    let (_, total) = lines(files.read(&path).ok()?)
        .filter_map(|line| split_once(line, b':'))
        .find(|(key, _)| key.ends_with(b"MemTotal"))?;
    kib_as_bytes(words(total).next()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn cpus_by_core(topology: &Topology) -> Vec<Vec<u32>> {
        let cores = topology.cores.iter();
        cores.map(|core| core.cpus.clone()).collect()
    }

    #[test]
    fn cores_come_from_sibling_sets_of_online_cpus() {
        let tree = Tree::new(&[(ONLINE, "0-2,8-9\n")]);
        let siblings = [
            (0, "0,8", "0-1,8-9"),
            (1, "1,9", "0-1,8-9"),
            (2, "2,10", "2,10"),
        ];
        for (cpu, of_core, of_socket) in siblings {
            let directory = format!("{CPUS}/cpu{cpu}/topology");
            tree.write(&format!("{directory}/thread_siblings_list"), of_core);
            tree.write(&format!("{directory}/core_siblings_list"), of_socket);
            tree.write(&format!("{directory}/core_id"), "-1");
        }

        let topology = tree.read::<Reader>().unwrap();
        assert_eq!(cpus_by_core(&topology), [vec![0, 8], vec![1, 9], vec![2]]);
        assert_eq!(topology.sockets, Some(2));
    }

    #[test]
    fn an_old_kernel_gives_masks_and_a_switch_for_each_cpu() {
        let tree = Tree::new(&[]);
        let mask = "00000001,00000001\n";
        for (cpu, online) in [(0, "1"), (1, "0"), (32, "1")] {
            tree.write(&format!("{CPUS}/cpu{cpu}/online"), online);
            tree.write(&format!("{CPUS}/cpu{cpu}/topology/thread_siblings"), mask);
        }
        assert_eq!(cpus_by_core(&tree.read::<Reader>().unwrap()), [[0, 32]]);
    }

    #[test]
    fn numa_nodes_may_lack_memory_and_leave_gaps() {
        let tree = Tree::new(&[(ONLINE, "0")]);
        tree.write(
            &format!("{NUMA_NODES}/node0/meminfo"),
            "\nNode 0 MemTotal:  4 kB\n",
        );
        tree.write(
            &format!("{NUMA_NODES}/node252/meminfo"),
            "Node 252 MemTotal:  0 kB\n",
        );
        let nodes = tree.read::<Reader>().unwrap().numa_nodes;
        let expected = [
            NumaNode {
                id: 0,
                cpus: IdSet::default(),
                memory_bytes: Some(4096),
            },
            NumaNode {
                id: 252,
                cpus: IdSet::default(),
                memory_bytes: Some(0),
            },
        ];
        assert_eq!(nodes, expected);
    }

    #[test]
    fn without_sysfs_each_cpu_of_stat_is_a_core_and_without_either_nothing_is() {
        let tree = Tree::new(&[("proc/stat", "cpu 1\ncpu0 1\ncpu4 1\n")]);
        let topology = tree.read::<Reader>().unwrap();
        assert_eq!(cpus_by_core(&topology), [[0], [4]]);
        assert!(!topology.has_siblings);

        assert!(Tree::new(&[]).read::<Reader>().unwrap_err().is_absent());
    }
}
