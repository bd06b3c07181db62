//! Real cgroups, in which Slurm hides other jobs' devices.

use std::path::PathBuf;
use std::process::Command;

use crate::hosts::TestHost;
use crate::process::finish;
use crate::quota::own_v1_cgroup;
use crate::waiting::wait_until;

/// A cgroup of the `devices` controller, with a child for each host. Dropping it waits until it is
/// empty, and removes it.
pub(super) struct DeviceCgroups(PathBuf);

impl DeviceCgroups {
    pub(super) fn new() -> Self {
        let parent = own_v1_cgroup("devices").expect("this test needs cgroups of version 1");
        let directory = parent.join(format!("rollcall-test-{:x}", fastrand::u64(..)));
        std::fs::create_dir(&directory).unwrap();
        Self(directory)
    }

    /// Makes `host` take its child for the controller's root.
    pub(super) fn mount_on(&self, host: &TestHost) {
        let own = self.0.join(&host.name);
        std::fs::create_dir(&own).unwrap();
        let below_root = own.strip_prefix("/sys/fs/cgroup/devices").unwrap();
        let script = format!(
            "mkdir /run/devices /sys/fs/cgroup/devices
             mount -t cgroup -o devices cgroup /run/devices
             mount --bind '/run/devices/{}' /sys/fs/cgroup/devices
             umount /run/devices",
            below_root.display()
        );
        host.shell(&script).success();
    }
}

impl Drop for DeviceCgroups {
    fn drop(&mut self) {
        wait_until("the cgroups to empty", || {
            let mut find = Command::new("find");
            find.arg(&self.0).args(["-depth", "-type", "d", "-delete"]);
            finish(&mut find).code == Some(0)
        });
    }
}
