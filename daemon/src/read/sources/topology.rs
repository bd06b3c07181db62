//! Cores, sockets, caches and NUMA nodes, from sysfs.
//!
//! Cores and sockets are counted from sibling sets, because their ids may repeat or be -1.

use std::collections::HashSet;

use rollcall_schemas::{IdSet, Section};

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, split_once, words};
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

pub(super) const CPUS: &str = "sys/devices/system/cpu";
const ONLINE: &str = "sys/devices/system/cpu/online";
const NODES: &str = "sys/devices/system/node";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topology {
    pub(crate) arch: Option<String>,
    pub(crate) online: IdSet,
    /// In the order of their lowest CPU; never empty.
    pub(crate) cores: Vec<Core>,
    /// False if the kernel does not say which CPUs share a core, so that each was taken for one.
    pub(crate) has_siblings: bool,
    pub(crate) sockets: Option<u32>,
    /// Of the fastest core.
    pub(crate) caches: Caches,
    /// Each NUMA node's id and memory in bytes.
    pub(crate) nodes: Vec<(u32, Option<u64>)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Core {
    pub(crate) cpus: Vec<u32>,
    /// The place of its socket among the sockets.
    pub(crate) socket: usize,
    pub(crate) max_khz: Option<u64>,
    /// The scheduler's measure of its speed, where cores differ.
    pub(crate) capacity: Option<u64>,
    pub(crate) l2_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Caches {
    pub(crate) l1d_bytes: Option<u64>,
    pub(crate) l2_bytes: Option<u64>,
    pub(crate) l3_bytes: Option<u64>,
}

/// The set of online CPUs: a cheap sign that the topology has changed. Empty if the kernel does not list it.
#[derive(Default)]
pub(crate) struct Online;

impl Source for Online {
    type Value = IdSet;
    const NAME: &'static str = "online";
    const NEEDED_BY: Needs = &[(ANSWERS, max_age::SAMPLE)];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        online: &mut IdSet,
    ) -> Result<(), ReadError> {
        let text = files
            .reread(ONLINE)
            .ok()
            .and_then(|text| str::from_utf8(text).ok());
        *online = text.and_then(IdSet::parse).unwrap_or_default();
        Ok(())
    }

    fn only_rereads(&self, _: &ReadRequest) -> bool {
        true
    }
}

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
        let online = online(files)?;
        let cores = sibling_sets(files, &online, ["core_cpus", "thread_siblings"]);
        let has_siblings = cores.is_some();
        let cores = cores.unwrap_or_else(|| online.iter().map(|cpu| vec![cpu]).collect());
        let sockets = sibling_sets(files, &online, ["package_cpus", "core_siblings"]);
        let socket = |cpu: u32| {
            sockets
                .iter()
                .flatten()
                .position(|cpus| cpus.contains(&cpu))
                .unwrap_or(0)
        };
        let cores: Vec<Core> = cores
            .into_iter()
            .map(|cpus| core(files, socket(cpus[0]), cpus))
            .collect();
        let fastest = cores
            .iter()
            .rev()
            .max_by_key(|core| (core.speed(), core.l2_bytes.is_some()));
        *topology = Topology {
            arch: arch(files),
            sockets: sockets.map(|sets| sets.len() as u32),
            caches: fastest
                .map(|core| caches(files, core.cpus[0], 3))
                .unwrap_or_default(),
            nodes: nodes(files),
            online,
            cores,
            has_siblings,
        };
        Ok(())
    }
}

impl Core {
    /// Comparable between the cores of one machine.
    pub(crate) fn speed(&self) -> u64 {
        self.capacity
            .unwrap_or(1)
            .saturating_mul(1 << 32)
            .saturating_add(self.max_khz.unwrap_or(0))
    }
}

fn arch(files: &mut Files) -> Option<String> {
    let stated = files.text("proc/sys/kernel/arch").map(str::to_owned);
    stated.or_else(|| {
        files.is_live().then(|| {
            rustix::system::uname()
                .machine()
                .to_string_lossy()
                .into_owned()
        })
    })
}

fn online(files: &mut Files) -> Result<IdSet, ReadError> {
    if let Some(listed) = files
        .text(ONLINE)
        .and_then(IdSet::parse)
        .filter(|listed| !listed.is_empty())
    {
        return Ok(listed);
    }
    // An old kernel has a directory for each CPU, and a switch in those that can go offline.
    let mut cpus = files.numbered(CPUS, "cpu").unwrap_or_default();
    cpus.retain(|cpu| files.number(&format!("{CPUS}/cpu{cpu}/online")) != Some(0));
    if cpus.is_empty() {
        let id = |line| {
            number(words(line).next()?.strip_prefix(b"cpu")?)?
                .try_into()
                .ok()
        };
        cpus = files
            .read("proc/stat")
            .map(|stat| lines(stat).filter_map(id).collect())
            .unwrap_or_default();
    }
    cpus.retain(|cpu| *cpu <= IdSet::MAX_ID);
    if cpus.is_empty() {
        return Err(files
            .read(ONLINE)
            .err()
            .unwrap_or(ReadError::Format(ONLINE)));
    }
    Ok(cpus.into_iter().collect())
}

/// Splits the online CPUs by one kind of sibling. `None` if no CPU states any.
fn sibling_sets(files: &mut Files, online: &IdSet, names: [&str; 2]) -> Option<Vec<Vec<u32>>> {
    let (mut sets, mut placed, mut any_stated) = (Vec::new(), HashSet::new(), false);
    for cpu in online.iter() {
        if placed.contains(&cpu) {
            continue;
        }
        let stated = names.iter().find_map(|name| {
            let path = format!("{CPUS}/cpu{cpu}/topology/{name}");
            // Every kernel has the mask; the list came later.
            files
                .text(&path)
                .and_then(mask)
                .or_else(|| IdSet::parse(files.text(&format!("{path}_list"))?))
        });
        any_stated |= stated.is_some();
        let siblings = stated.unwrap_or_default();
        let members = [cpu]
            .into_iter()
            .chain(siblings.iter().filter(|sibling| online.contains(*sibling)));
        sets.push(members.filter(|member| placed.insert(*member)).collect());
    }
    any_stated.then_some(sets)
}

/// Reads a bit mask such as `00000001,0000000f`.
fn mask(text: &str) -> Option<IdSet> {
    let mut ids = IdSet::default();
    for (first, word) in (0..IdSet::MAX_ID).step_by(32).zip(text.rsplit(',')) {
        let bits = u32::from_str_radix(word, 16).ok()?;
        (0..32)
            .filter(|bit| bits >> bit & 1 == 1)
            .for_each(|bit| ids.insert(first + bit));
    }
    Some(ids)
}

fn core(files: &mut Files, socket: usize, cpus: Vec<u32>) -> Core {
    let directory = format!("{CPUS}/cpu{}", cpus[0]);
    Core {
        max_khz: files
            .number(&format!("{directory}/cpufreq/cpuinfo_max_freq"))
            .filter(|khz| *khz > 0),
        capacity: files.number(&format!("{directory}/cpu_capacity")),
        l2_bytes: caches(files, cpus[0], 2).l2_bytes,
        socket,
        cpus,
    }
}

/// The data caches of one CPU, up to `last_level`.
fn caches(files: &mut Files, cpu: u32, last_level: u64) -> Caches {
    let mut caches = Caches::default();
    let directory = format!("{CPUS}/cpu{cpu}/cache");
    for index in files.numbered(&directory, "index").unwrap_or_default() {
        let path = |name| format!("{directory}/index{index}/{name}");
        let field = match files
            .number(&path("level"))
            .filter(|level| *level <= last_level)
        {
            Some(1) => &mut caches.l1d_bytes,
            Some(2) => &mut caches.l2_bytes,
            Some(3) => &mut caches.l3_bytes,
            _ => continue,
        };
        if files.text(&path("type")) != Some("Instruction") {
            *field = files.text(&path("size")).and_then(cache_bytes);
        }
    }
    caches
}

fn cache_bytes(size: &str) -> Option<u64> {
    size.parse::<rollcall_schemas::text::Bytes>()
        .ok()
        .map(|size| size.0)
        .filter(|bytes| *bytes > 0)
}

fn nodes(files: &mut Files) -> Vec<(u32, Option<u64>)> {
    let ids = files.numbered(NODES, "node").unwrap_or_default();
    let mut memory = |id| {
        let meminfo = files.read(&format!("{NODES}/node{id}/meminfo")).ok()?;
        let (_, total) = lines(meminfo)
            .filter_map(|line| split_once(line, b':'))
            .find(|(key, _)| key.ends_with(b"MemTotal"))?;
        number(words(total).next()?)?.checked_mul(1024)
    };
    ids.into_iter().map(|id| (id, memory(id))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn cpus_of(topology: &Topology) -> Vec<&[u32]> {
        topology.cores.iter().map(|core| &core.cpus[..]).collect()
    }

    #[test]
    fn cores_come_from_sibling_sets_of_online_cpus() {
        let tree = Tree::new(&[(ONLINE, "0-2,8-9\n")]);
        for (cpu, core, socket) in [
            (0, "0,8", "0-1,8-9"),
            (1, "1,9", "0-1,8-9"),
            (2, "2,10", "2,10"),
        ] {
            tree.write(
                &format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"),
                core,
            );
            tree.write(
                &format!("{CPUS}/cpu{cpu}/topology/core_siblings_list"),
                socket,
            );
            tree.write(&format!("{CPUS}/cpu{cpu}/topology/core_id"), "-1");
        }
        let topology = tree.read::<Reader>().unwrap();
        assert_eq!(cpus_of(&topology), [&[0, 8][..], &[1, 9], &[2]]);
        assert_eq!(topology.sockets, Some(2));
    }

    #[test]
    fn an_old_kernel_gives_masks_and_a_switch_for_each_cpu() {
        let tree = Tree::new(&[]);
        for (cpu, online) in [(0, "1"), (1, "0"), (32, "1")] {
            tree.write(&format!("{CPUS}/cpu{cpu}/online"), online);
            tree.write(
                &format!("{CPUS}/cpu{cpu}/topology/thread_siblings"),
                "00000001,00000001\n",
            );
        }
        assert_eq!(cpus_of(&tree.read::<Reader>().unwrap()), [[0, 32]]);
    }

    #[test]
    fn numa_nodes_may_lack_memory_and_leave_gaps() {
        let tree = Tree::new(&[(ONLINE, "0")]);
        tree.write(
            &format!("{NODES}/node0/meminfo"),
            "\nNode 0 MemTotal:  4 kB\n",
        );
        tree.write(
            &format!("{NODES}/node252/meminfo"),
            "Node 252 MemTotal:  0 kB\n",
        );
        assert_eq!(
            tree.read::<Reader>().unwrap().nodes,
            [(0, Some(4096)), (252, Some(0))]
        );
    }

    #[test]
    fn without_sysfs_each_cpu_of_stat_is_a_core_and_without_either_nothing_is() {
        let topology = Tree::new(&[("proc/stat", "cpu 1\ncpu0 1\ncpu4 1\n")])
            .read::<Reader>()
            .unwrap();
        assert_eq!(
            (cpus_of(&topology), topology.has_siblings),
            (vec![&[0][..], &[4]], false)
        );
        assert!(Tree::new(&[]).read::<Reader>().unwrap_err().is_absent());
    }
}
