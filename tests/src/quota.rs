//! A real cgroup with a CPU quota. It needs root.

use std::fs;
use std::path::PathBuf;

use crate::wait_until;

/// A cgroup below the test's own. Dropping it removes it, once it is empty.
pub struct CpuQuota(Vec<PathBuf>);

impl CpuQuota {
    /// With so many CPUs' worth of time.
    pub fn new(cpus: f64) -> Self {
        let (name, quota_us) = (
            format!("rollcall-test-{:x}", fastrand::u64(..)),
            (cpus * 1e5) as u32,
        );
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let version_1 = |controller: &str| {
            let mut rows = memberships
                .lines()
                .map(|line| line.splitn(3, ':').collect::<Vec<_>>());
            let row = rows.find(|row| row[1].split(',').any(|own| own == controller))?;
            Some(PathBuf::from(format!(
                "/sys/fs/cgroup/{controller}{}/{name}",
                row[2]
            )))
        };
        let mut directories: Vec<_> = ["cpu", "cpuacct"]
            .into_iter()
            .filter_map(version_1)
            .collect();
        let (file, text) = if directories.is_empty() {
            ("cpu.max", format!("{quota_us} 100000"))
        } else {
            ("cpu.cfs_quota_us", quota_us.to_string())
        };
        if directories.is_empty() {
            directories.push(PathBuf::from("/sys/fs/cgroup").join(name));
        }
        directories
            .iter()
            .for_each(|directory| fs::create_dir_all(directory).unwrap());
        fs::write(directories[0].join(file), text).unwrap();
        Self(directories)
    }

    /// A shell script that runs `command` inside.
    pub fn script(&self, command: &str) -> String {
        self.0
            .iter()
            .map(|directory| format!("echo 0 > {}/cgroup.procs; ", directory.display()))
            .collect::<String>()
            + "exec "
            + command
    }
}

impl Drop for CpuQuota {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || {
            self.0
                .iter()
                .all(|directory| !directory.exists() || fs::remove_dir(directory).is_ok())
        });
    }
}
