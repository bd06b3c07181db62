//! A lab in which ana has a project in her home on the head, and nowhere else.

use rollcall_testbed::{Finished, Running, TestHost, wait_for};
use serde_json::Value;

use crate::claims::fixtures::{GpuLab, Reporter};

/// Where a user's jobs keep their files, on each host.
pub const SPOOL: &str = "/run/ana/.local/state/rollcall/spool";

/// Each host has two made-up cards and four cores.
pub struct Desk {
    pub site: GpuLab,
    hosts: usize,
}

impl Desk {
    pub fn new(hosts: usize) -> Self {
        let site = GpuLab::new(Reporter::Ssh, hosts, 2);
        site.ana().shell("mkdir ~/project").success();
        Self { site, hosts }
    }

    pub fn host(&self, name: &str) -> &TestHost {
        self.site.host(name)
    }

    pub fn head(&self) -> &TestHost {
        &self.site.lab.network.head
    }

    /// `script`, as it runs in the project and with all hosts as the default. `$work` is a
    /// directory that all hosts share.
    pub fn in_project(&self, script: &str) -> String {
        format!(
            "export work=$PWD ROLLCALL_HOSTS='ssh://n[1-{}]'
             mkdir -p ~/project; cd ~/project
             {script}",
            self.hosts
        )
    }

    pub fn shell(&self, script: &str) -> Finished {
        self.site.ana().shell(&self.in_project(script))
    }

    pub fn start(&self, script: &str) -> Running {
        self.site.ana().start(&self.in_project(script))
    }

    /// A shell command that waits until [`Desk::open_gate`] is called, on any host.
    pub fn gate(&self) -> String {
        let file = self.site.lab.work.join("gate");
        format!("until [ -e {} ]; do sleep 0.1; done", file.display())
    }

    pub fn open_gate(&self) {
        self.site.lab.write("gate", "");
    }

    /// The entry of `rollcall jobs` for the job with this name, once it has this state.
    #[track_caller]
    pub fn await_job(&self, name: &str, state: &str) -> Value {
        wait_for(&format!("{name} to be {state}"), || {
            let listing = self.shell("rollcall jobs --format json").success();
            job_in(&listing, name).filter(|job| job["state"] == state)
        })
    }

    /// Gives ana's spool on `host` a file system of its own, of this size.
    pub fn limit_spool(&self, host: &TestHost, size: &str) {
        let script = format!(
            "setpriv --reuid=4242 mkdir -p {SPOOL}
             mount -t tmpfs -o size={size},uid=4242 tmpfs {SPOOL}"
        );
        host.shell(&script).success();
    }
}

/// The entry for the job with this name in the output of `rollcall jobs --format json`.
pub fn job_in(listing: &str, name: &str) -> Option<Value> {
    let listing: Value = serde_json::from_str(listing).unwrap();
    let mut jobs = listing["jobs"].as_array().unwrap().iter();
    jobs.find(|job| job["name"] == name).cloned()
}
