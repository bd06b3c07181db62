//! What cpusets and cgroups leave for jobs, and how much of that is used.
//!
//! Limits are searched for every 10 s, or every second while `capability` is asked for. Between
//! searches, only the usage of the cgroups that have a limit is read, and most nodes have none.

mod cpuset;
mod drop_ins;
mod limit;
mod locate;
mod memory;
mod quota;
mod slice_settings;
mod users;

use std::time::Instant;

use rollcall_schemas::model::Unavailable;
use rollcall_schemas::{IdSet, Section};

pub(crate) use self::limit::Limits;
pub(crate) use self::locate::CONTAINER_UNIT_PREFIXES;
use self::locate::{Chain, Locator};
use self::memory::MemoryMeter;
pub(crate) use self::quota::Quota;
use self::quota::QuotaMeter;
pub(crate) use self::users::UserSlice;
use self::users::{Chains, UserMeters};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};
use crate::read::user_names::UserNames;

/// The limits on jobs, and their usage at one sample.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cgroup {
    pub(crate) limits: Limits,
    /// The quota of the jobs' cgroup and of each ancestor, for those that have one.
    pub(crate) quotas: Vec<Quota>,
    /// The least memory that any limit leaves. `None` beside a limit means that usage is unknown.
    pub(crate) headroom_bytes: Option<u64>,
    /// The limits of single users. It is empty if no user has one.
    pub(crate) users: Vec<UserSlice>,
    /// Why those limits could not be read.
    pub(crate) users_gap: Option<Unavailable>,
}

/// Holds what the last search for limits found.
#[derive(Default)]
pub(crate) struct Reader {
    searched_at: Option<Instant>,
    limits: Limits,
    quota_meters: Vec<QuotaMeter>,
    memory_meters: Vec<MemoryMeter>,
    user_meters: UserMeters,
    users_gap: Option<Unavailable>,
    user_names: UserNames,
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
        if files.may_block() && self.is_search_due(request) {
            self.search(files, request.settings.cgroup.as_deref())?;
        }

        let root = &request.settings.root;
        cgroup.users = self.user_meters.sample(files, root, &mut self.user_names);
        let lesser_gap = self.user_meters.gap(&self.user_names);
        cgroup.users_gap = self.users_gap.clone().or(lesser_gap);

        // Comparing first saves the sets' allocations at nearly every sample.
        if cgroup.limits != self.limits {
            cgroup.limits = self.limits.clone();
        }
        cgroup.quotas.clear();
        for meter in &self.quota_meters {
            cgroup.quotas.push(meter.sample(files));
        }
        // `None` is the least `Option`, so one unknown usage makes the headroom unknown.
        let headrooms = self
            .memory_meters
            .iter()
            .map(|meter| meter.headroom_bytes(files));
        cgroup.headroom_bytes = headrooms.min().flatten();
        Ok(())
    }

    fn forget(&mut self) {
        self.searched_at = None;
    }

    fn only_rereads(&self, request: &ReadRequest) -> bool {
        !self.is_search_due(request) && !self.user_meters.has_users()
    }
}

impl Reader {
    fn is_search_due(&self, request: &ReadRequest) -> bool {
        let search_every = if request.sections.contains(Section::Capability) {
            max_age::SECOND
        } else {
            max_age::SLOW
        };
        self.searched_at
            .is_none_or(|at| at.elapsed() >= search_every)
    }

    /// Finds the limits afresh. `configured` is the jobs' cgroup, if the config names it.
    fn search(&mut self, files: &mut Files, configured: Option<&str>) -> Result<(), ReadError> {
        *self = Self {
            user_names: std::mem::take(&mut self.user_names),
            ..Self::default()
        };
        let locator = Locator::new(files, configured)?;
        let cpuset_chain = locator.chain("cpuset");
        let cpu_chain = locator.chain("cpu");
        let accounting = locator.chain("cpuacct").filter(|chain| !chain.is_v2);
        let memory_chain = locator.chain("memory");

        // A misspelt name must not pass for a cgroup without limits.
        if let Some(name) = configured {
            let mut chains = cpuset_chain.iter().chain(&cpu_chain).chain(&memory_chain);
            if !chains.any(|chain| files.exists(&chain.innermost_directory())) {
                return Err(ReadError::NoCgroup(name.into()));
            }
        }

        if let Some(chain) = &cpuset_chain {
            self.limits.cpus = cpuset::read_innermost(files, chain, "cpus")?;
            self.limits.numa_nodes = cpuset::read_innermost(files, chain, "mems")?;
        }
        if let Some(chain) = &cpu_chain {
            self.find_quotas(files, chain, accounting.as_ref())?;
        }
        if let Some(chain) = &memory_chain {
            self.find_memory_limits(files, chain)?;
        }
        // A capture is for strangers, and leaves out who is logged in.
        if locator.jobs_are_in_user_slice() && files.recorder().is_none() {
            let chains = Chains {
                cpuset: cpuset_chain.as_ref(),
                cpu: cpu_chain.as_ref(),
                accounting: accounting.as_ref(),
                memory: memory_chain.as_ref(),
            };
            match UserMeters::find(files, &locator, &chains, self.limits.cpus.as_ref()) {
                Ok(meters) => self.user_meters = meters,
                Err(error) => self.users_gap = Some(error.gap(Unavailable::USER_LIMITS)),
            }
        }
        self.searched_at = Some(Instant::now());
        Ok(())
    }

    fn find_quotas(
        &mut self,
        files: &mut Files,
        chain: &Chain,
        accounting: Option<&Chain>,
    ) -> Result<(), ReadError> {
        for level in &chain.levels {
            if let Some(meter) = QuotaMeter::find(files, chain, level, accounting)? {
                self.quota_meters.push(meter);
            }
        }
        let quotas = self.quota_meters.iter().map(|meter| meter.cpus);
        self.limits.quota_cpus = quotas.min_by(f64::total_cmp);
        Ok(())
    }

    fn find_memory_limits(&mut self, files: &mut Files, chain: &Chain) -> Result<(), ReadError> {
        for directory in chain.directories() {
            if let Some(meter) = MemoryMeter::find(files, chain, &directory)? {
                self.memory_meters.push(meter);
            }
        }
        let limits = self.memory_meters.iter().map(|meter| meter.limit_bytes);
        self.limits.memory_bytes = limits.min();
        Ok(())
    }
}

/// The cpuset of the container that this process is in, if that can be read.
pub(super) fn cpus_of_container(files: &mut Files) -> Option<IdSet> {
    let locator = Locator::new(files, None).ok()?;
    let mut chain = locator.chain("cpuset")?;
    if locator.jobs_are_in_user_slice() {
        chain.levels.remove(0);
    }
    let cpus = cpuset::read_innermost(files, &chain, "cpus").ok()??;
    (!cpus.is_empty()).then_some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::fixture::Tree;

    const V2_MOUNT: &str = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";

    /// A machine with this mount table, this /proc/self/cgroup, and these files in /sys/fs/cgroup.
    fn machine(mounts: &str, memberships: &str, files: &[(&str, &str)]) -> Tree {
        let tree = Tree::new(&[
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", memberships),
        ]);
        for (path, content) in files {
            tree.write(&format!("sys/fs/cgroup/{path}"), content);
        }
        tree
    }

    fn memory_limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let tree = machine(V2_MOUNT, memberships, files);
        tree.read::<Reader>().unwrap().limits.memory_bytes
    }

    fn read_configured(tree: &Tree, name: &str) -> Result<Cgroup, ReadError> {
        let settings = Settings {
            cgroup: Some(name.into()),
            ..tree.settings()
        };
        tree.read_with(&mut Reader::default(), settings)
    }

    fn quota(cpus: f64, used_us: Option<u64>) -> Quota {
        Quota { cpus, used_us }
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
        let tree = machine(V2_MOUNT, "0::/a/b\n", &files);
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(cgroup.limits.cpus, IdSet::parse("2-5"));
        assert_eq!(cgroup.limits.quota_cpus, Some(1.5));
        assert_eq!(cgroup.limits.memory_bytes, Some(1000));
        assert_eq!(cgroup.quotas, [quota(4.0, Some(5)), quota(1.5, None)]);
        assert_eq!(cgroup.headroom_bytes, Some(400));
    }

    #[test]
    fn under_systemd_the_limits_are_those_of_user_slice() {
        let membership = "0::/system.slice/rollcalld.service\n";
        let own_limit = ("system.slice/rollcalld.service/memory.max", "1");
        let users_limit = ("user.slice/memory.max", "2");
        assert_eq!(memory_limit(membership, &[own_limit, users_limit]), Some(2));
        assert_eq!(memory_limit(membership, &[own_limit]), None);
    }

    #[test]
    fn the_config_can_name_the_cgroup() {
        let files = [("slurm/memory.max", "5"), ("user.slice/memory.max", "2")];
        let tree = machine(V2_MOUNT, "0::/system.slice/x\n", &files);

        let cgroup = read_configured(&tree, "/slurm").unwrap();
        assert_eq!(cgroup.limits.memory_bytes, Some(5));

        let error = read_configured(&tree, "/slrum").unwrap_err();
        assert_eq!(
            error.to_string(),
            "the cgroup /slrum, which the config names, does not exist"
        );
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        for file in ["memory.max", "cpu.max", "cpuset.cpus.effective"] {
            let tree = machine(V2_MOUNT, "0::/\n", &[(file, "junk")]);
            let error = tree.read::<Reader>().unwrap_err();
            assert_eq!(
                error.to_string(),
                format!("/sys/fs/cgroup/{file}: not a limit that can be understood")
            );
        }
    }

    #[test]
    fn a_membership_that_cannot_be_read_spares_the_others() {
        let tree = machine(V2_MOUNT, "", &[("a/memory.max", "7")]);
        tree.write("proc/self/cgroup", b"junk\n1:pids:/caf\xe9\n0::/a\n");
        assert_eq!(tree.read::<Reader>().unwrap().limits.memory_bytes, Some(7));
    }

    #[test]
    fn in_a_container_the_limits_are_its_roots() {
        let own_namespace = [("agent/memory.max", "1"), ("memory.max", "2")];
        assert_eq!(memory_limit("0::/agent\n", &own_namespace), Some(2));

        let shared_namespace = [
            ("system.slice/docker-ab.scope/memory.max", "3"),
            ("user.slice/memory.max", "2"),
        ];
        let membership = "0::/system.slice/docker-ab.scope\n";
        assert_eq!(memory_limit(membership, &shared_namespace), Some(3));
    }

    #[test]
    fn version_1_is_read_through_mounts_of_a_subtree() {
        let mounts = "\
1 1 0:1 /docker/ab /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
2 1 0:2 /docker/ab /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
";
        let memberships = "3:cpu,cpuacct:/docker/ab\n2:memory:/docker/ab\n";
        let files = [
            ("cpu,cpuacct/cpu.cfs_quota_us", "50000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cpu,cpuacct/cpuacct.usage", "7000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        let tree = machine(mounts, memberships, &files);
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(cgroup.quotas, [quota(0.5, Some(7))]);
        assert_eq!(cgroup.limits.memory_bytes, None);

        tree.write(
            "sys/fs/cgroup/memory/memory.stat",
            "hierarchical_memory_limit 4096\n",
        );
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(cgroup.limits.memory_bytes, Some(4096));
        assert_eq!(cgroup.headroom_bytes, None);
    }

    #[test]
    fn a_pod_or_a_container_with_systemd_may_share_the_hosts_namespace() {
        let pod = "system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ab";
        let files = [
            (&*format!("{pod}/memory.max"), "3"),
            ("user.slice/memory.max", "2"),
        ];
        assert_eq!(memory_limit(&format!("0::/{pod}\n"), &files), Some(3));

        let files = [
            ("lxc.payload.c1/memory.max", "5"),
            (
                "lxc.payload.c1/system.slice/rollcalld.service/memory.max",
                "1",
            ),
        ];
        let membership = "0::/lxc.payload.c1/system.slice/rollcalld.service\n";
        assert_eq!(memory_limit(membership, &files), Some(5));
    }

    #[test]
    fn the_lower_of_memory_high_and_memory_max_holds() {
        let limit =
            |high, max| memory_limit("0::/\n", &[("memory.high", high), ("memory.max", max)]);
        assert_eq!(limit("5", "max"), Some(5));
        assert_eq!(limit("5", "9"), Some(5));
        assert_eq!(limit("9", "5"), Some(5));
        assert_eq!(limit("max", "max"), None);
    }

    #[test]
    fn caches_count_as_free_and_shared_memory_does_not() {
        let stat = "anon 100\nfile 750\nshmem 50\nactive_file 600\ninactive_file 100\n\
                    slab_reclaimable 120\nslab_unreclaimable 30\n";
        let files = [
            ("memory.max", "1000"),
            ("memory.current", "1000"),
            ("memory.stat", stat),
        ];
        let cgroup = machine(V2_MOUNT, "0::/\n", &files)
            .read::<Reader>()
            .unwrap();
        assert_eq!(cgroup.headroom_bytes, Some(820));

        let stat = "active_file 1\ntotal_active_file 600\ntotal_inactive_file 100\n";
        let files = [
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.usage_in_bytes", "1000"),
            ("memory/memory.stat", stat),
        ];
        let cgroup = machine("", "2:memory:/\n", &files)
            .read::<Reader>()
            .unwrap();
        assert_eq!(cgroup.headroom_bytes, Some(700));
    }

    #[test]
    fn a_users_limit_that_cannot_be_read_spares_the_nodes() {
        let files = [
            ("user.slice/memory.max", "9"),
            ("user.slice/user-7.slice/memory.max", "junk"),
        ];
        let tree = machine(V2_MOUNT, "0::/system.slice/x\n", &files);
        let cgroup = tree.read::<Reader>().unwrap();
        assert_eq!(cgroup.limits.memory_bytes, Some(9));
        assert!(
            cgroup
                .users_gap
                .unwrap()
                .to_string()
                .contains("user-7.slice/memory.max")
        );
    }
}
