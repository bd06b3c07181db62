//! Finds the cgroup that jobs run in, for each controller, under version 1 or 2 of cgroups.

use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

use crate::read::files::{Files, ReadError};
use crate::read::parse::{contains, lines, text};
use crate::read::sources::mountinfo::{self, MountEntry};

/// How many levels below a hierarchy's top are searched for limits.
const MAX_DEPTH: usize = 64;
/// The cgroups at the top of a hierarchy that systemd manages.
const SYSTEMD_TOP_LEVEL: [&str; 3] = ["system.slice", "user.slice", "init.scope"];
/// How container runtimes start the names of their cgroups.
pub(crate) const CONTAINER_UNIT_PREFIXES: [&str; 9] = [
    "docker-",
    "libpod-",
    "nerdctl-",
    "kubepods",
    "cri-containerd-",
    "crio-",
    "lxc.payload",
    "apptainer-",
    "singularity-",
];
/// The cgroup below which systemd puts all that users run.
const USER_SLICE: &str = "/user.slice";

/// The jobs' cgroup and its ancestors, in one hierarchy. A limit on any of them binds the jobs.
pub(super) struct Chain {
    pub(super) is_v2: bool,
    /// Where the hierarchy is mounted, relative to the root.
    pub(super) mount: String,
    /// The cgroups from the innermost outwards, such as `/a/b`, `/a` and the empty string.
    /// There is at least one.
    pub(super) levels: Vec<String>,
}

impl Chain {
    /// The chain of the cgroup `name` right below the innermost one, without any ancestor.
    pub(super) fn child(&self, name: &str) -> Self {
        Self {
            is_v2: self.is_v2,
            mount: self.mount.clone(),
            levels: vec![format!("{}/{name}", self.levels[0])],
        }
    }

    pub(super) fn innermost_directory(&self) -> String {
        format!("{}{}", self.mount, self.levels[0])
    }

    /// The directory of each level, from the innermost outwards.
    pub(super) fn directories(&self) -> impl Iterator<Item = String> {
        self.levels
            .iter()
            .map(|level| format!("{}{level}", self.mount))
    }
}

/// The daemon's own cgroup in one hierarchy.
struct OwnCgroup<'a> {
    is_v2: bool,
    /// Where the hierarchy is mounted, relative to the root.
    mount: String,
    /// The cgroup's path below `mount`.
    path: &'a str,
}

pub(super) struct Locator {
    /// The mounts of cgroup hierarchies.
    mounts: Vec<MountEntry>,
    /// The daemon's own cgroups. That of version 2 lists no controllers.
    memberships: Vec<ProcessCGroup>,
    /// The path of the jobs' cgroup, where that is not the daemon's own.
    jobs_path: Option<String>,
}

impl Locator {
    /// `configured` is the jobs' cgroup, if the config names it.
    pub(super) fn new(files: &mut Files, configured: Option<&str>) -> Result<Self, ReadError> {
        let mut locator = Self {
            mounts: read_cgroup_mounts(files)?,
            memberships: read_memberships(files)?,
            jobs_path: None,
        };
        locator.jobs_path = match configured {
            Some(path) => Some(path.to_owned()),
            None => locator.guess_jobs_path(files),
        };
        Ok(locator)
    }

    /// The jobs' cgroups in the hierarchy that has `controller`.
    pub(super) fn chain(&self, controller: &str) -> Option<Chain> {
        let own = self.own_cgroup(controller)?;
        let path = self.jobs_path.as_deref().unwrap_or(own.path);
        // A `..` says that the cgroup is outside the part of the hierarchy that can be seen.
        let names = path
            .split('/')
            .filter(|name| !name.is_empty())
            .take_while(|name| *name != "..")
            .take(MAX_DEPTH);

        let mut levels = vec![String::new()];
        for name in names {
            let parent = &levels[0];
            levels.insert(0, format!("{parent}/{name}"));
        }
        Some(Chain {
            is_v2: own.is_v2,
            mount: own.mount,
            levels,
        })
    }

    /// Whether the jobs run in `user.slice`, where systemd gives each user a cgroup.
    pub(super) fn jobs_are_in_user_slice(&self) -> bool {
        let path = self.jobs_path.as_deref();
        path.is_some_and(|path| path.ends_with(USER_SLICE))
    }

    /// The name of the cgroup right below `user.slice` that this process is in, if it is in one.
    pub(super) fn own_user_slice(&self) -> Option<&str> {
        let unit = self.own_cgroup("name=systemd")?.path;
        let below_user_slice = unit.strip_prefix(self.jobs_path.as_deref()?)?;
        below_user_slice.split('/').nth(1)
    }

    /// Where jobs run, if that is not the daemon's own cgroup. Under systemd they run in
    /// `user.slice`, whatever unit the daemon is in. In a container they share its top cgroup.
    fn guess_jobs_path(&self, files: &Files) -> Option<String> {
        let unit = self.own_cgroup("name=systemd").map_or("", |own| own.path);
        let names: Vec<&str> = unit.split('/').collect();

        // A container that shares the host's cgroup namespace sees itself as a unit of the host,
        // and the units of its own systemd below that.
        let container = names.iter().rposition(|name| is_container_unit(name));
        let (above, below) = names.split_at(container.unwrap_or(0) + 1);
        if below
            .first()
            .is_some_and(|top| SYSTEMD_TOP_LEVEL.contains(top))
        {
            return Some(above.join("/") + USER_SLICE);
        }
        if container.is_some() {
            return None;
        }

        let own = self.own_cgroup("memory")?;
        let mount = self.mount_of("memory");
        if mount.is_some_and(|mount| mount.subtree != "/") {
            return Some("/".into());
        }
        // The machine's top cgroup has no limits, so a top with a file for one is a container's.
        if own.is_v2 && files.exists(&format!("{}/memory.max", own.mount)) {
            return Some("/".into());
        }
        None
    }

    /// The mount of the version 1 hierarchy that has `controller`, or else that of version 2.
    fn mount_of(&self, controller: &str) -> Option<&MountEntry> {
        // Cpusets can also be mounted as a file system type of their own.
        let v1 = self.mounts.iter().rfind(|mount| {
            mount.fstype == controller || (mount.fstype == "cgroup" && mount.has_option(controller))
        });
        v1.or_else(|| self.mounts.iter().rfind(|mount| mount.fstype == "cgroup2"))
    }

    fn own_cgroup(&self, controller: &str) -> Option<OwnCgroup<'_>> {
        if self.mounts.is_empty() {
            return self.own_cgroup_in_usual_place(controller);
        }
        let mount = self.mount_of(controller)?;
        let is_v2 = mount.fstype == "cgroup2";
        let full_path = if is_v2 {
            self.own_v2_path()
        } else {
            self.own_v1_path(controller)
        };

        // The mount may show only a subtree of the hierarchy, as it does in a container.
        let subtree = mount.subtree.trim_end_matches('/');
        let below_subtree = full_path
            .and_then(|path| path.strip_prefix(subtree))
            .filter(|path| path.starts_with('/'));
        Some(OwnCgroup {
            is_v2,
            mount: mount.path.to_string_lossy().trim_start_matches('/').into(),
            path: below_subtree.unwrap_or_default(),
        })
    }

    /// The daemon's cgroup on a machine whose mount table is missing, or lists no hierarchy.
    fn own_cgroup_in_usual_place(&self, controller: &str) -> Option<OwnCgroup<'_>> {
        match self.own_v1_path(controller) {
            Some(path) => Some(OwnCgroup {
                is_v2: false,
                mount: format!("sys/fs/cgroup/{controller}"),
                path,
            }),
            None => Some(OwnCgroup {
                is_v2: true,
                mount: "sys/fs/cgroup".into(),
                path: self.own_v2_path()?,
            }),
        }
    }

    fn own_v1_path(&self, controller: &str) -> Option<&str> {
        let mut memberships = self.memberships.iter();
        let own = memberships.find(|own| own.controllers.iter().any(|name| name == controller))?;
        Some(&own.pathname)
    }

    fn own_v2_path(&self) -> Option<&str> {
        let mut memberships = self.memberships.iter();
        let own = memberships.find(|own| own.controllers.is_empty())?;
        Some(&own.pathname)
    }
}

fn is_container_unit(name: &str) -> bool {
    CONTAINER_UNIT_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

fn read_cgroup_mounts(files: &mut Files) -> Result<Vec<MountEntry>, ReadError> {
    let candidates = mountinfo::read_matching(files, |line| {
        contains(line, "cgroup") || contains(line, "cpuset")
    });
    let mut mounts = match candidates {
        Ok(mounts) => mounts,
        Err(error) if error.is_absent() => Vec::new(),
        Err(error) => return Err(error),
    };
    mounts.retain(|mount| matches!(&*mount.fstype, "cgroup" | "cgroup2" | "cpuset"));
    Ok(mounts)
}

fn read_memberships(files: &mut Files) -> Result<Vec<ProcessCGroup>, ReadError> {
    match files.read("proc/self/cgroup") {
        Ok(table) => Ok(lines(table).filter_map(parse_membership).collect()),
        Err(error) if error.is_absent() => Ok(read_cpuset_memberships(files)),
        Err(error) => Err(error),
    }
}

/// Parses one line of /proc/self/cgroup. Given the whole file, procfs would refuse all of it for
/// one line that is malformed or not UTF-8.
fn parse_membership(line: &[u8]) -> Option<ProcessCGroup> {
    let parsed = ProcessCGroups::from_buf_read(text(line).as_bytes()).ok()?;
    parsed.into_iter().next()
}

/// The memberships that /proc/self/cpuset implies. Cpusets are older than cgroups, so a machine may
/// have only that file. It does not tell the version, so the path stands for both.
fn read_cpuset_memberships(files: &mut Files) -> Vec<ProcessCGroup> {
    let Some(path) = files.text("proc/self/cpuset") else {
        return Vec::new();
    };
    let v2 = ProcessCGroup {
        hierarchy: 0,
        controllers: Vec::new(),
        pathname: path.to_owned(),
    };
    let v1 = ProcessCGroup {
        controllers: vec!["cpuset".into()],
        ..v2.clone()
    };
    vec![v1, v2]
}
