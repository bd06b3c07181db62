//! How busy each of the cores is that jobs may use.

use rollcall_schemas::IdSet;
use rollcall_schemas::model::Stat;

use super::cpu_time::{self, Shares};
use super::usable::usable_cpu;
use crate::read::sources::cgroup::Limits;
use crate::read::sources::topology::{Core, Topology};
use crate::sample::Window;

/// A core that is at most this busy is offered to jobs.
const MAX_BUSY_SHARE_OF_FREE_CORE: f64 = 0.5;

/// The load on the cores that jobs may use. A core's id is its lowest CPU that jobs may use.
#[derive(Debug, Default)]
pub(super) struct CoreLoad {
    /// The sum of the idle shares of the cores that have a rate. `None` if no core has one.
    pub(super) free_cores: Option<f64>,
    pub(super) free_ids: IdSet,
    /// The cores without a rate, which count as taken.
    pub(super) unknown_ids: IdSet,
    pub(super) busy_cpus: f64,
    stolen_cpus: f64,
    /// How many CPUs have a rate of steal.
    cpus_with_steal: u32,
}

/// Which row of /proc/stat belongs to a CPU. Only in a container with lxcfs is that a question.
enum Rows {
    /// The row of CPU N is `cpuN`.
    ById,
    /// The rows are numbered from 0, and stand for these CPUs in turn.
    Renumbered(Vec<u32>),
    /// There are only as many rows as the quota has CPUs, and none is of a CPU in particular.
    Pooled,
}

impl Rows {
    fn of(stat: &Stat, topology: &Topology) -> Self {
        let online = &topology.online;
        let last_row = stat.cpus.last().and_then(|times| times.id);
        let counts_from_zero = last_row.is_some_and(|id| id as usize + 1 == stat.cpus.len());
        if !counts_from_zero {
            return Self::ById;
        }
        if stat.cpus.len() == online.len() && online.iter().last() != last_row {
            return Self::Renumbered(online.iter().collect());
        }
        if stat.cpus.len() < online.len() && topology.has_lxcfs {
            return Self::Pooled;
        }
        Self::ById
    }

    fn row_of(&self, cpu: u32) -> Option<u32> {
        match self {
            Self::ById => Some(cpu),
            Self::Renumbered(cpus) => Some(cpus.binary_search(&cpu).ok()? as u32),
            Self::Pooled => None,
        }
    }
}

impl CoreLoad {
    pub(super) fn measure(window: &Window<'_, Stat>, topology: &Topology, limits: &Limits) -> Self {
        let rows = Rows::of(window.after, topology);
        if let Rows::Pooled = rows
            && let Some(load) = Self::of_pooled_rows(window, topology, limits)
        {
            return load;
        }

        let mut load = Self::default();
        for core in &topology.cores {
            let Some(id) = usable_cpu(core, limits) else {
                continue;
            };
            let Some(busy) = load.add_core(window, &rows, core) else {
                load.unknown_ids.insert(id);
                continue;
            };
            *load.free_cores.get_or_insert(0.0) += 1.0 - busy.min(1.0);
            load.busy_cpus += busy;
            if busy <= MAX_BUSY_SHARE_OF_FREE_CORE {
                load.free_ids.insert(id);
            }
        }
        load
    }

    /// The share of the CPUs' time that the hypervisor gave to others.
    pub(super) fn stolen_share(&self) -> Option<f64> {
        (self.cpus_with_steal > 0).then(|| self.stolen_cpus / f64::from(self.cpus_with_steal))
    }

    /// Replaces what was measured by a load of `busy_cpus` that lies on no core in particular.
    pub(super) fn replace_by(&mut self, busy_cpus: f64, topology: &Topology, limits: &Limits) {
        let cores = topology.cores.iter();
        self.free_ids = cores.filter_map(|core| usable_cpu(core, limits)).collect();
        self.busy_cpus = busy_cpus;
        if let Some(free_cores) = &mut self.free_cores {
            *free_cores = (self.free_ids.len() as f64 - busy_cpus).max(0.0);
        }
    }

    fn of_pooled_rows(
        window: &Window<'_, Stat>,
        topology: &Topology,
        limits: &Limits,
    ) -> Option<Self> {
        let mut load = Self {
            free_cores: Some(0.0),
            ..Self::default()
        };
        let mut busy_cpus = 0.0;
        for row in 0..window.after.cpus.len() as u32 {
            let shares = cpu_time::shares(window, row)?;
            busy_cpus += shares.busy;
            load.add_steal(shares);
        }
        load.replace_by(busy_cpus, topology, limits);
        Some(load)
    }

    /// Notes the core's steal, and returns how busy the core was. That is the sum over all of its
    /// threads, since one outside the cpuset takes its share of the core all the same. `None` if
    /// any of them has no rate.
    fn add_core(&mut self, window: &Window<'_, Stat>, rows: &Rows, core: &Core) -> Option<f64> {
        let mut busy = 0.0;
        for cpu in &core.cpus {
            let thread = cpu_time::shares(window, rows.row_of(*cpu)?)?;
            busy += thread.busy;
            self.add_steal(thread);
        }
        Some(busy)
    }

    fn add_steal(&mut self, shares: Shares) {
        if let Some(steal) = shares.steal {
            self.stolen_cpus += steal;
            self.cpus_with_steal += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::answer::rounding::rounded;
    use crate::fixture::Tree;
    use crate::read::sources::stat;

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
        let window = Window {
            before: &before,
            after: &after,
            length: Duration::from_secs(1),
        };
        CoreLoad::measure(&window, &topology, &limits)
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
}
