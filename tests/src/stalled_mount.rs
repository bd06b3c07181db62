//! A mount that hangs, as that of a file server does which has gone away.

use crate::hosts::TestHost;
use crate::waiting::wait_until;

impl TestHost {
    /// Mounts `/run/stalled`, and stops the FUSE server behind it.
    pub fn stall_a_mount(&self) {
        let mount = "
            mkdir behind /run/stalled
            bindfs -f behind /run/stalled &
            echo $! > bindfs.pid";
        self.shell(mount).success();
        wait_until("the mount", || {
            self.shell("mountpoint /run/stalled").code == Some(0)
        });
        self.shell("kill -STOP $(cat bindfs.pid)").success();
    }

    /// Undoes the stop of [`TestHost::stall_a_mount`].
    pub fn resume_the_mount(&self) {
        self.shell("kill -CONT $(cat bindfs.pid)").success();
    }
}
