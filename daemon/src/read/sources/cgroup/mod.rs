//! What cpusets and cgroups leave for jobs, and how much of it is used.
//!
//! Limits are looked for every 10 s, or every second while `capability` is asked for. Between those, only the usage
//! of the cgroups that have a limit is read, which on most nodes is nothing.

mod locate;

use std::time::Instant;

use rollcall_schemas::{IdSet, Section};

use self::locate::{Chain, Locator};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{keyed_number, number};
use crate::read::source::{Needs, ReadRequest, Source};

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
    const NEEDED_BY: Needs = &[
        (
            &[Section::Capability, Section::Availability],
            max_age::SAMPLE,
        ),
        (&[Section::Status], max_age::SLOW),
    ];
    const HAS_RATES: bool = true;

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        cgroup: &mut Cgroup,
    ) -> Result<(), ReadError> {
        if files.may_block() && !self.only_rereads(request) {
            *self = Self::default();
            self.search(files, request)?;
        }
        if cgroup.limits != self.limits {
            cgroup.limits = self.limits.clone();
        }
        cgroup.quotas.clear();
        cgroup.quotas.extend(self.quotas.iter().map(|meter| Quota {
            cpus: meter.cpus,
            used_us: meter.used_us(files),
        }));
        // `None` sorts first, so one unknown usage makes the whole unknown.
        cgroup.headroom_bytes = self
            .memory
            .iter()
            .map(|meter| meter.headroom_bytes(files))
            .min()
            .flatten();
        Ok(())
    }

    fn forget(&mut self) {
        self.searched_at = None;
    }

    fn only_rereads(&self, request: &ReadRequest) -> bool {
        let max_age = if request.sections.contains(Section::Capability) {
            max_age::SECOND
        } else {
            max_age::SLOW
        };
        self.searched_at.is_some_and(|at| at.elapsed() < max_age)
    }
}

impl Reader {
    fn search(&mut self, files: &mut Files, request: &ReadRequest) -> Result<(), ReadError> {
        let configured = request.settings.cgroup.as_deref();
        let locator = Locator::new(files, configured)?;
        let chains = ["cpuset", "cpu", "memory"].map(|controller| locator.chain(controller));
        let mut innermost = chains
            .iter()
            .flatten()
            .filter_map(|chain| chain.directories().next());
        if let Some(name) =
            configured.filter(|_| !innermost.any(|directory| files.exists(&directory)))
        {
            return Err(ReadError::NoCgroup(name.into()));
        }
        let [cpusets, quotas, memories] = chains;
        if let Some(chain) = cpusets {
            self.limits.cpus = cpuset(files, &chain, "cpus")?;
            self.limits.numa_nodes = cpuset(files, &chain, "mems")?;
        }
        if let Some(chain) = quotas {
            let accounts = locator.chain("cpuacct").filter(|accounts| !accounts.is_v2);
            for level in &chain.levels {
                self.quotas
                    .extend(quota(files, &chain, level, accounts.as_ref())?);
            }
            self.limits.quota_cpus = self
                .quotas
                .iter()
                .map(|meter| meter.cpus)
                .min_by(f64::total_cmp);
        }
        if let Some(chain) = memories {
            for directory in chain.directories() {
                self.memory.extend(memory(files, &chain, &directory)?);
            }
            self.limits.memory_bytes = self.memory.iter().map(|meter| meter.limit_bytes).min();
        }
        self.searched_at = Some(Instant::now());
        Ok(())
    }
}

/// The limit in a file. One that is there and cannot be understood is an error, never "no limit".
fn limit<T>(
    files: &mut Files,
    path: String,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, ReadError> {
    let text = match files.read(&path) {
        Err(error) if error.is_absent() => return Ok(None),
        content => String::from_utf8_lossy(content?),
    };
    match text.split_whitespace().next() {
        None | Some("max" | "-1") => Ok(None),
        Some(_) => parse(text.trim()).map(Some).ok_or(ReadError::Limit(path)),
    }
}

fn count(text: &str) -> Option<u64> {
    text.parse().ok()
}

/// The innermost cpuset, which the kernel keeps within its ancestors'. `kind` is `cpus` or `mems`.
fn cpuset(files: &mut Files, chain: &Chain, kind: &str) -> Result<Option<IdSet>, ReadError> {
    let names = [
        format!("cpuset.{kind}.effective"),
        format!("cpuset.effective_{kind}"),
        format!("cpuset.{kind}"),
        kind.into(),
    ];
    let mut paths = chain
        .directories()
        .flat_map(|directory| names.each_ref().map(|name| format!("{directory}/{name}")));
    paths
        .find_map(|path| limit(files, path, IdSet::parse).transpose())
        .transpose()
}

fn quota(
    files: &mut Files,
    chain: &Chain,
    level: &str,
    accounts: Option<&Chain>,
) -> Result<Option<QuotaMeter>, ReadError> {
    let path = |name| format!("{}{level}/{name}", chain.mount);
    let (times_us, usage_path) = if chain.is_v2 {
        let pair = |text: &str| {
            text.split_once(' ')
                .and_then(|(quota, period)| count(quota).zip(count(period)))
        };
        (limit(files, path("cpu.max"), pair)?, Some(path("cpu.stat")))
    } else {
        // Accounts in another hierarchy describe this cgroup only if they are arranged alike.
        let accounts = accounts.filter(|accounts| accounts.levels.iter().any(|same| same == level));
        (
            limit(files, path("cpu.cfs_quota_us"), count)?.zip(limit(
                files,
                path("cpu.cfs_period_us"),
                count,
            )?),
            accounts.map(|accounts| format!("{}{level}/cpuacct.usage", accounts.mount)),
        )
    };
    let cpus = times_us
        .filter(|(quota, period)| *quota > 0 && *period > 0)
        .map(|(quota, period)| quota as f64 / period as f64);
    Ok(cpus.map(|cpus| QuotaMeter {
        cpus,
        is_v2: chain.is_v2,
        usage_path,
    }))
}

fn memory(
    files: &mut Files,
    chain: &Chain,
    directory: &str,
) -> Result<Option<MemoryMeter>, ReadError> {
    let (limit_name, usage_name, reclaimable_key) = match chain.is_v2 {
        true => ("memory.max", "memory.current", "inactive_file"),
        false => (
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    };
    let (usage_path, stat_path) = (
        format!("{directory}/{usage_name}"),
        format!("{directory}/memory.stat"),
    );
    let own = limit(files, format!("{directory}/{limit_name}"), count)?;
    // In version 1, the top of what a container sees also tells the limits of what it does not.
    let is_top = !chain.is_v2 && directory == chain.mount;
    let inherited = is_top
        .then(|| keyed_number(files.read(&stat_path).ok()?, "hierarchical_memory_limit"))
        .flatten();
    let least = own
        .into_iter()
        .chain(inherited)
        .min()
        .filter(|limit| *limit < UNLIMITED);
    Ok(least.map(|limit_bytes| MemoryMeter {
        limit_bytes,
        usage_path,
        stat_path,
        reclaimable_key,
    }))
}

impl QuotaMeter {
    fn used_us(&self, files: &mut Files) -> Option<u64> {
        let text = files.reread(self.usage_path.as_ref()?).ok()?;
        if self.is_v2 {
            keyed_number(text, "usage_usec")
        } else {
            Some(number(text.trim_ascii())? / 1000)
        }
    }
}

impl MemoryMeter {
    fn headroom_bytes(&self, files: &mut Files) -> Option<u64> {
        let used = number(files.reread(&self.usage_path).ok()?.trim_ascii())?;
        let cache = files
            .reread(&self.stat_path)
            .ok()
            .and_then(|stat| keyed_number(stat, self.reclaimable_key));
        Some(
            self.limit_bytes
                .saturating_sub(used.saturating_sub(cache.unwrap_or(0))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    const V2: &str = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";

    fn tree(mounts: &str, own: &str, files: &[(&str, &str)]) -> Tree {
        let tree = Tree::new(&[("proc/self/mountinfo", mounts), ("proc/self/cgroup", own)]);
        files
            .iter()
            .for_each(|(path, content)| tree.write(&format!("sys/fs/cgroup/{path}"), content));
        tree
    }

    fn memory_limit(own: &str, files: &[(&str, &str)]) -> Option<u64> {
        tree(V2, own, files)
            .read::<Reader>()
            .unwrap()
            .limits
            .memory_bytes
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
        assert_eq!(
            (cgroup.limits.quota_cpus, cgroup.limits.memory_bytes),
            (Some(1.5), Some(1000))
        );
        assert_eq!(
            cgroup.quotas,
            [
                Quota {
                    cpus: 4.0,
                    used_us: Some(5)
                },
                Quota {
                    cpus: 1.5,
                    used_us: None
                }
            ]
        );
        assert_eq!(cgroup.headroom_bytes, Some(400));
    }

    #[test]
    fn under_systemd_the_limits_are_those_of_user_slice() {
        let files = [
            ("system.slice/rollcalld.service/memory.max", "1"),
            ("user.slice/memory.max", "2"),
        ];
        assert_eq!(
            memory_limit("0::/system.slice/rollcalld.service\n", &files),
            Some(2)
        );
        assert_eq!(
            memory_limit("0::/system.slice/rollcalld.service\n", &files[..1]),
            None
        );
    }

    #[test]
    fn the_config_can_name_the_cgroup() {
        let tree = tree(
            V2,
            "0::/system.slice/x\n",
            &[("slurm/memory.max", "5"), ("user.slice/memory.max", "2")],
        );
        let read = |name: &str| {
            tree.read_with(
                &mut Reader::default(),
                crate::Settings {
                    cgroup: Some(name.into()),
                    ..tree.settings()
                },
            )
        };
        assert_eq!(read("/slurm").unwrap().limits.memory_bytes, Some(5));
        assert_eq!(
            read("/slrum").unwrap_err().to_string(),
            "the cgroup /slrum, which the config names, does not exist"
        );
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        for file in ["memory.max", "cpu.max", "cpuset.cpus.effective"] {
            let error = tree(V2, "0::/\n", &[(file, "junk")])
                .read::<Reader>()
                .unwrap_err();
            assert_eq!(
                error.to_string(),
                format!("/sys/fs/cgroup/{file}: not a limit that can be understood")
            );
        }
    }

    #[test]
    fn in_a_container_the_limits_are_its_roots() {
        assert_eq!(
            memory_limit(
                "0::/agent\n",
                &[("agent/memory.max", "1"), ("memory.max", "2")]
            ),
            Some(2)
        );
        let shared_namespace = [
            ("system.slice/docker-ab.scope/memory.max", "3"),
            ("user.slice/memory.max", "2"),
        ];
        assert_eq!(
            memory_limit("0::/system.slice/docker-ab.scope\n", &shared_namespace),
            Some(3)
        );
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
        let tree = tree(
            mounts,
            "3:cpu,cpuacct:/docker/ab\n2:memory:/docker/ab\n",
            &files,
        );
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(
            cgroup.quotas,
            [Quota {
                cpus: 0.5,
                used_us: Some(7)
            }]
        );
        assert_eq!(cgroup.limits.memory_bytes, None);

        tree.write(
            "sys/fs/cgroup/memory/memory.stat",
            "hierarchical_memory_limit 4096\n",
        );
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(
            (cgroup.limits.memory_bytes, cgroup.headroom_bytes),
            (Some(4096), None)
        );
    }
}
