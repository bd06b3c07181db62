//! Finds the cgroup that jobs run in, for each controller, in version 1 or 2.

use crate::read::files::{Files, ReadError};
use crate::read::parse::{lines, text};
use crate::read::sources::mountinfo::{self, MountEntry};

/// The jobs' cgroup in one hierarchy.
#[derive(Debug, PartialEq)]
pub(super) struct Chain {
    pub(super) is_v2: bool,
    /// Where the hierarchy is mounted, relative to the root.
    pub(super) mount: String,
    /// The cgroup and each of its ancestors, as `/a/b`, `/a` and the empty string.
    pub(super) levels: Vec<String>,
}

impl Chain {
    pub(super) fn directories(&self) -> impl Iterator<Item = String> {
        self.levels
            .iter()
            .map(|level| format!("{}{level}", self.mount))
    }
}

pub(super) struct Locator {
    mounts: Vec<MountEntry>,
    /// Our own cgroups: controllers (none for version 2), and path.
    own: Vec<(String, String)>,
    /// The jobs' cgroup, where it is not our own.
    jobs: Option<String>,
}

impl Locator {
    pub(super) fn new(files: &mut Files, configured: Option<&str>) -> Result<Self, ReadError> {
        let mounts = match mountinfo::read(files) {
            Err(error) if error.is_absent() => Vec::new(),
            table => table?
                .into_iter()
                .filter(|m| matches!(&*m.fstype, "cgroup" | "cgroup2" | "cpuset"))
                .collect(),
        };
        let membership = |line| {
            let (controllers, path) = text(line)
                .split_once(':')?
                .1
                .split_once(':')
                .map(|(c, p)| (c.into(), p.into()))?;
            Some((controllers, path))
        };
        let own = match files.read("proc/self/cgroup") {
            Ok(table) => lines(table).filter_map(membership).collect(),
            // Cpusets are older than cgroups.
            Err(error) if error.is_absent() => {
                let path = files.text("proc/self/cpuset");
                path.iter()
                    .flat_map(|path| ["cpuset", ""].map(|c| (c.to_owned(), path.to_string())))
                    .collect()
            }
            Err(error) => return Err(error),
        };
        let mut locator = Self {
            mounts,
            own,
            jobs: configured.map(str::to_owned),
        };
        if locator.jobs.is_none() {
            locator.jobs = locator.jobs_cgroup(files).map(str::to_owned);
        }
        Ok(locator)
    }

    /// Under systemd jobs run in `user.slice`, whatever unit we are in. In a container they share its root.
    fn jobs_cgroup(&self, files: &Files) -> Option<&'static str> {
        let unit = self
            .own_cgroup("name=systemd")
            .map(|(_, _, path)| path)
            .unwrap_or_default();
        let mut parts = unit.split('/').skip(1);
        let under_systemd = matches!(
            parts.next(),
            Some("system.slice" | "user.slice" | "init.scope")
        );
        // A container that shares the host's cgroup namespace sees itself as one of the host's units.
        let is_container = |part: &str| {
            ["docker-", "libpod-", "nerdctl-"]
                .iter()
                .any(|kind| part.starts_with(kind))
        };
        if under_systemd {
            return (!parts.any(is_container)).then_some("/user.slice");
        }
        // The true root has no limits, so a root with a file for one is a container's.
        let (is_v2, mount, _) = self.own_cgroup("memory")?;
        let is_subtree = self
            .mount("memory")
            .is_some_and(|mount| mount.subtree != "/");
        (is_subtree || is_v2 && files.exists(&format!("{mount}/memory.max"))).then_some("/")
    }

    fn mount(&self, controller: &str) -> Option<&MountEntry> {
        let v1 = self
            .mounts
            .iter()
            .rfind(|m| m.fstype == controller || m.fstype == "cgroup" && m.has_option(controller));
        v1.or_else(|| self.mounts.iter().rfind(|mount| mount.fstype == "cgroup2"))
    }

    /// The version, the mount point, and our own path below it.
    fn own_cgroup(&self, controller: &str) -> Option<(bool, String, &str)> {
        let path_in = |wanted| {
            self.own
                .iter()
                .find(|(list, _)| list.split(',').any(|c| c == wanted))
                .map(|own| &*own.1)
        };
        let Some(mount) = self.mount(controller) else {
            // With no table of mounts, look in the usual places.
            let v1 = path_in(controller)
                .map(|path| (false, format!("sys/fs/cgroup/{controller}"), path));
            let usual = v1.or_else(|| Some((true, "sys/fs/cgroup".into(), path_in("")?)));
            return usual.filter(|_| self.mounts.is_empty());
        };
        let is_v2 = mount.fstype == "cgroup2";
        let path = path_in(if is_v2 { "" } else { controller }).unwrap_or_default();
        let below = path
            .strip_prefix(mount.subtree.trim_end_matches('/'))
            .filter(|rest| rest.starts_with('/'));
        Some((
            is_v2,
            mount.path.to_string_lossy().trim_start_matches('/').into(),
            below.unwrap_or_default(),
        ))
    }

    pub(super) fn chain(&self, controller: &str) -> Option<Chain> {
        let (is_v2, mount, own) = self.own_cgroup(controller)?;
        let mut levels = vec![String::new()];
        let parts = self
            .jobs
            .as_deref()
            .unwrap_or(own)
            .split('/')
            .filter(|part| !part.is_empty());
        // `..` says that we are outside the part of the hierarchy that can be seen.
        for part in parts.take_while(|part| *part != "..").take(64) {
            levels.insert(0, format!("{}/{part}", levels[0]));
        }
        Some(Chain {
            is_v2,
            mount,
            levels,
        })
    }
}
