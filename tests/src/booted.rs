//! A Debian whose first process is systemd, in a container with no network but loopback. It needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Finished, Running, SIGTERM, finish, wait_for};

/// Where systemd keeps track of processes: in version 2, or in either hierarchy of a mixed machine.
const HIERARCHIES: [&str; 3] = [
    "/sys/fs/cgroup",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup/systemd",
];

/// Dropping it shuts it down.
pub struct BootedHost {
    container: Running,
    init: String,
    cgroups: Vec<PathBuf>,
    _root: tempfile::TempDir,
}

fn remove_cgroup(path: &Path) {
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| remove_cgroup(&entry.path()));
    let _ = fs::remove_dir(path);
}

impl BootedHost {
    /// Boots a copy of `image`, once `prepare` has seen that. `shared` is at /mnt there.
    pub fn boot(image: &Path, shared: &str, prepare: impl FnOnce(&Path)) -> Self {
        let root = tempfile::tempdir().unwrap();
        finish(Command::new("cp").arg("-aT").args([image, root.path()])).success();
        prepare(root.path());
        let name = format!("rollcall-test-{:x}", fastrand::u32(..));
        let hierarchies = HIERARCHIES
            .iter()
            .map(Path::new)
            .filter(|top| top.join("cgroup.procs").exists());
        let cgroups: Vec<_> = hierarchies.map(|top| top.join(&name)).collect();
        let enter =
            |cgroup: &PathBuf| format!("mkdir {0}; echo $$ >{0}/cgroup.procs; ", cgroup.display());
        let script = cgroups.iter().map(enter).collect::<String>()
            + "exec systemd-nspawn -b --register=no --keep-unit --private-network --console=pipe --link-journal=no \"$@\"";
        let mut command = Command::new("sh");
        command.args([
            "-ec",
            &script,
            "sh",
            "--machine",
            &name,
            &format!("--bind-ro={shared}:/mnt"),
        ]);
        let mut container = Running::start(command.arg("--directory").arg(root.path()));
        let init = wait_for("systemd to start", || {
            assert!(container.is_alive(), "{}", container.stderr());
            let found = finish(Command::new("pgrep").args([
                "-x",
                "systemd",
                "-P",
                &container.id().to_string(),
            ]));
            found.stdout.lines().next().map(str::to_owned)
        });
        let host = Self {
            container,
            init,
            cgroups,
            _root: root,
        };
        host.await_success("systemctl is-active multi-user.target");
        host
    }

    /// Runs a shell script there, which stops at its first error.
    pub fn shell(&self, script: &str) -> Finished {
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        finish(command.args([
            "--target", &self.init, "--all", "--root", "--wd", "sh", "-ec", script,
        ]))
    }

    /// Runs a script until it succeeds, and gives its output.
    #[track_caller]
    pub fn await_success(&self, script: &str) -> String {
        wait_for(script, || {
            Some(self.shell(script)).filter(|tried| tried.code == Some(0))
        })
        .stdout
    }
}

impl Drop for BootedHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.shell("journalctl --no-pager -n 20 -u 'rollcall*'")
                    .stdout
            );
        }
        self.container.signal(SIGTERM);
        self.container.finish();
        self.cgroups.iter().for_each(|cgroup| remove_cgroup(cgroup));
    }
}
