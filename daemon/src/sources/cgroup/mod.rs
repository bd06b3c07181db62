//! What cpusets and cgroups leave for jobs, and how much of it is used.
//!
//! Limits are looked for every 10 s, and whenever `capability` is asked for. Between those, only the usage
//! of the cgroups that have a limit is read, which on most nodes is nothing.

mod locate;

use std::time::Instant;

use rollcall_schemas::{IdSet, Section};

use self::locate::{Chain, Locator};
use super::{Ask, Needs, SHARED, SLOW, Source};
use crate::files::{Files, ReadError};
use crate::parse::{keyed_number, number};

/// Version 1 says "no limit" with the largest whole number of pages.
const UNLIMITED: u64 = 1 << 62;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cgroup {
    pub(crate) limits: Limits,
    /// One for each cgroup up the chain that has a quota.
    pub(crate) quotas: Vec<Quota>,
    /// The least that any memory limit up the chain leaves. `None` with a limit means that usage is unknown.
    pub(crate) headroom_bytes: Option<u64>,
}

/// The tightest limit of each kind.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Limits {
    pub(crate) cpus: Option<IdSet>,
    pub(crate) numa_nodes: Option<IdSet>,
    pub(crate) quota_cpus: Option<f64>,
    pub(crate) memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Quota {
    pub(crate) cpus: f64,
    /// CPU time used by the cgroup so far.
    pub(crate) used_us: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Reader {
    searched_at: Option<Instant>,
    limits: Limits,
    quotas: Vec<QuotaMeter>,
    memory: Vec<MemoryMeter>,
}

struct QuotaMeter {
    cpus: f64,
    is_v2: bool,
    usage_path: Option<String>,
}

struct MemoryMeter {
    limit_bytes: u64,
    usage_path: String,
    stat_path: String,
    reclaimable_key: &'static str,
}

impl Source for Reader {
    type Value = Cgroup;
    const NAME: &'static str = "cgroup";
    const NEEDED_BY: Needs =
        &[(&[Section::Capability, Section::Availability], SHARED), (&[Section::Status], SLOW)];
    const HAS_RATES: bool = true;

    fn read(&mut self, files: &mut Files, ask: &Ask, cgroup: &mut Cgroup) -> Result<(), ReadError> {
        if files.may_block() && !self.only_rereads(ask) {
            *self = Self::default();
            self.search(files, ask)?;
        }
        if cgroup.limits != self.limits {
            cgroup.limits = self.limits.clone();
        }
        cgroup.quotas.clear();
        cgroup.quotas.extend(
            self.quotas.iter().map(|meter| Quota { cpus: meter.cpus, used_us: meter.used_us(files) }),
        );
        // `None` sorts first, so one unknown usage makes the whole unknown.
        cgroup.headroom_bytes = self.memory.iter().map(|meter| meter.headroom_bytes(files)).min().flatten();
        Ok(())
    }

    fn only_rereads(&self, ask: &Ask) -> bool {
        !ask.sections.contains(Section::Capability) && self.searched_at.is_some_and(|at| at.elapsed() < SLOW)
    }
}

impl Reader {
    fn search(&mut self, files: &mut Files, _ask: &Ask) -> Result<(), ReadError> {
        let locator = Locator::new(files, None)?;
        if let Some(chain) = locator.chain("cpuset") {
            self.limits.cpus = cpuset(files, &chain, "cpus");
            self.limits.numa_nodes = cpuset(files, &chain, "mems");
        }
        if let Some(chain) = locator.chain("cpu") {
            let accounts = locator.chain("cpuacct").filter(|accounts| !accounts.is_v2);
            self.quotas = chain
                .levels
                .iter()
                .filter_map(|level| quota(files, &chain, level, accounts.as_ref()))
                .collect();
            self.limits.quota_cpus = self.quotas.iter().map(|meter| meter.cpus).min_by(f64::total_cmp);
        }
        if let Some(chain) = locator.chain("memory") {
            self.memory =
                chain.directories().filter_map(|directory| memory(files, &chain, &directory)).collect();
            self.limits.memory_bytes = self.memory.iter().map(|meter| meter.limit_bytes).min();
        }
        self.searched_at = Some(Instant::now());
        Ok(())
    }
}

/// The innermost cpuset, which the kernel keeps within its ancestors'. `kind` is `cpus` or `mems`.
fn cpuset(files: &mut Files, chain: &Chain, kind: &str) -> Option<IdSet> {
    let names = [
        format!("cpuset.{kind}.effective"),
        format!("cpuset.effective_{kind}"),
        format!("cpuset.{kind}"),
        kind.into(),
    ];
    chain.directories().find_map(|directory| {
        let mut read = |name| files.text(&format!("{directory}/{name}")).and_then(IdSet::parse);
        names.iter().find_map(|name| read(name).filter(|ids| !ids.is_empty()))
    })
}

fn quota(files: &mut Files, chain: &Chain, level: &str, accounts: Option<&Chain>) -> Option<QuotaMeter> {
    let directory = format!("{}{level}", chain.mount);
    let (quota_us, period_us, usage_path) = if chain.is_v2 {
        let (quota, period) = files.text(&format!("{directory}/cpu.max"))?.split_once(' ')?;
        (number(quota.as_bytes())?, number(period.as_bytes())?, Some(format!("{directory}/cpu.stat")))
    } else {
        (
            files.number(&format!("{directory}/cpu.cfs_quota_us"))?,
            files.number(&format!("{directory}/cpu.cfs_period_us"))?,
            // Accounts in another hierarchy describe this cgroup only if they are arranged alike.
            accounts
                .filter(|accounts| accounts.levels.iter().any(|same| same == level))
                .map(|accounts| format!("{}{level}/cpuacct.usage", accounts.mount)),
        )
    };
    (quota_us > 0 && period_us > 0).then(|| QuotaMeter {
        cpus: quota_us as f64 / period_us as f64,
        is_v2: chain.is_v2,
        usage_path,
    })
}

fn memory(files: &mut Files, chain: &Chain, directory: &str) -> Option<MemoryMeter> {
    let (limit, usage, reclaimable_key) = match chain.is_v2 {
        true => ("memory.max", "memory.current", "inactive_file"),
        false => ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    };
    let stat_path = format!("{directory}/memory.stat");
    let own = files.number(&format!("{directory}/{limit}"));
    // In version 1, the top of what a container sees also tells the limits of what it does not.
    let is_top = !chain.is_v2 && directory == chain.mount;
    let inherited =
        is_top.then(|| keyed_number(files.read(&stat_path).ok()?, "hierarchical_memory_limit")).flatten();
    let limit_bytes = own.into_iter().chain(inherited).min().filter(|limit| *limit < UNLIMITED)?;
    Some(MemoryMeter { limit_bytes, usage_path: format!("{directory}/{usage}"), stat_path, reclaimable_key })
}

impl QuotaMeter {
    fn used_us(&self, files: &mut Files) -> Option<u64> {
        let text = files.reread(self.usage_path.as_ref()?).ok()?;
        if self.is_v2 { keyed_number(text, "usage_usec") } else { Some(number(text.trim_ascii())? / 1000) }
    }
}

impl MemoryMeter {
    fn headroom_bytes(&self, files: &mut Files) -> Option<u64> {
        let used = number(files.reread(&self.usage_path).ok()?.trim_ascii())?;
        let cache =
            files.reread(&self.stat_path).ok().and_then(|stat| keyed_number(stat, self.reclaimable_key));
        Some(self.limit_bytes.saturating_sub(used.saturating_sub(cache.unwrap_or(0))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    const V2: &str = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";

    fn tree(mounts: &str, own: &str, files: &[(&str, &str)]) -> Tree {
        let tree = Tree::new(&[("proc/self/mountinfo", mounts), ("proc/self/cgroup", own)]);
        files.iter().for_each(|(path, content)| tree.write(&format!("sys/fs/cgroup/{path}"), content));
        tree
    }

    fn memory_limit(own: &str, files: &[(&str, &str)]) -> Option<u64> {
        tree(V2, own, files).read::<Reader>().unwrap().limits.memory_bytes
    }

    #[test]
    fn the_tightest_limit_up_the_chain_holds() {
        let files = [
            ("a/b/memory.max", "max\n"),
            ("a/b/cpu.max", "400000 100000\n"),
            ("a/b/cpu.stat", "usage_usec 5\n"),
            ("a/cpu.max", "150000 100000\n"),
            ("a/cpuset.cpus.effective", "2-5\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "700\n"),
            ("a/memory.stat", "anon 500\ninactive_file 100\n"),
        ];
        let cgroup = tree(V2, "0::/a/b\n", &files).read::<Reader>().unwrap();
        assert_eq!(cgroup.limits.cpus, IdSet::parse("2-5"));
        assert_eq!((cgroup.limits.quota_cpus, cgroup.limits.memory_bytes), (Some(1.5), Some(1000)));
        assert_eq!(
            cgroup.quotas,
            [Quota { cpus: 4.0, used_us: Some(5) }, Quota { cpus: 1.5, used_us: None }]
        );
        assert_eq!(cgroup.headroom_bytes, Some(400));
    }

    #[test]
    fn under_systemd_the_limits_are_those_of_user_slice() {
        let files = [("system.slice/rollcalld.service/memory.max", "1"), ("user.slice/memory.max", "2")];
        assert_eq!(memory_limit("0::/system.slice/rollcalld.service\n", &files), Some(2));
        assert_eq!(memory_limit("0::/system.slice/rollcalld.service\n", &files[..1]), None);
    }

    #[test]
    fn in_a_container_the_limits_are_its_roots() {
        assert_eq!(memory_limit("0::/agent\n", &[("agent/memory.max", "1"), ("memory.max", "2")]), Some(2));
        let shared_namespace =
            [("system.slice/docker-ab.scope/memory.max", "3"), ("user.slice/memory.max", "2")];
        assert_eq!(memory_limit("0::/system.slice/docker-ab.scope\n", &shared_namespace), Some(3));
    }

    #[test]
    fn version_1_is_read_through_mounts_of_a_subtree() {
        let mounts = "1 1 0:1 /docker/ab /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      2 1 0:2 /docker/ab /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let files = [
            ("cpu,cpuacct/cpu.cfs_quota_us", "50000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cpu,cpuacct/cpuacct.usage", "7000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        let tree = tree(mounts, "3:cpu,cpuacct:/docker/ab\n2:memory:/docker/ab\n", &files);
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(cgroup.quotas, [Quota { cpus: 0.5, used_us: Some(7) }]);
        assert_eq!(cgroup.limits.memory_bytes, None);

        tree.write("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 4096\n");
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!((cgroup.limits.memory_bytes, cgroup.headroom_bytes), (Some(4096), None));
    }
}
