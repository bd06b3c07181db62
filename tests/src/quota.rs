//! A real cgroup with a CPU quota. Making one needs root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::waiting::wait_until;

const PERIOD_US: u32 = 100_000;

/// A cgroup with a CPU quota. Dropping it waits until it is empty, and removes it.
pub struct CpuQuota {
    /// The cgroup's directory in each hierarchy. Version 1 has one for each controller.
    directories: Vec<PathBuf>,
}

/// This process's cgroup for a controller, if that controller is in a hierarchy of version 1.
pub(crate) fn own_v1_cgroup(controller: &str) -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    for line in memberships.lines() {
        let (_hierarchy, rest) = line.split_once(':').unwrap();
        let (controllers, path) = rest.split_once(':').unwrap();
        if controllers.split(',').any(|name| name == controller) {
            return Some(format!("/sys/fs/cgroup/{controller}{path}").into());
        }
    }
    None
}

impl CpuQuota {
    /// Makes a cgroup that may use the time of this many CPUs.
    pub fn new(cpus: f64) -> Self {
        let name = format!("rollcall-test-{:x}", fastrand::u64(..));
        let quota_us = (cpus * f64::from(PERIOD_US)) as u32;

        let mut directories: Vec<PathBuf> = ["cpu", "cpuacct"]
            .into_iter()
            .filter_map(own_v1_cgroup)
            .map(|parent| parent.join(&name))
            .collect();
        let is_version_2 = directories.is_empty();
        if is_version_2 {
            directories.push(Path::new("/sys/fs/cgroup").join(&name));
        }
        for directory in &directories {
            fs::create_dir_all(directory).unwrap();
        }

        let cgroup = &directories[0];
        if is_version_2 {
            fs::write(cgroup.join("cpu.max"), format!("{quota_us} {PERIOD_US}")).unwrap();
        } else {
            fs::write(cgroup.join("cpu.cfs_quota_us"), quota_us.to_string()).unwrap();
        }
        Self { directories }
    }

    /// A shell script that runs `command` inside the cgroup.
    pub fn script(&self, command: &str) -> String {
        let mut script = String::new();
        for directory in &self.directories {
            script += &format!("echo 0 > {}/cgroup.procs\n", directory.display());
        }
        format!("{script}exec {command}")
    }
}

impl Drop for CpuQuota {
    fn drop(&mut self) {
        for directory in &self.directories {
            wait_until("the cgroup to empty", || {
                !directory.exists() || fs::remove_dir(directory).is_ok()
            });
        }
    }
}
