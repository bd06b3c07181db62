//! A Debian whose first process is systemd, in a container that has no network but loopback.
//!
//! Booting one needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{Finished, Running, SIGTERM, finish};
use crate::waiting::wait_for;

/// The cgroup hierarchies in which systemd may track processes. The first is that of version 2,
/// and the others are those of a machine that mixes both versions.
const HIERARCHIES: [&str; 3] = [
    "/sys/fs/cgroup",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup/systemd",
];

/// A booted container. Dropping it shuts it down.
pub struct BootedHost {
    container: Running,
    /// The process id of the container's systemd, as this machine sees it.
    init_pid: String,
    cgroups: Vec<PathBuf>,
    _root: tempfile::TempDir,
}

/// Removes a cgroup and those below it. Their files cannot be removed, and go with the directories.
fn remove_cgroup(path: &Path) {
    let Ok(entries) = fs::read_dir(path) else {
        return;
    };
    for entry in entries.flatten() {
        remove_cgroup(&entry.path());
    }
    let _ = fs::remove_dir(path);
}

/// A command that runs systemd-nspawn inside these new cgroups, which the container then owns.
fn nspawn_in(cgroups: &[PathBuf]) -> Command {
    let mut script = String::new();
    for cgroup in cgroups {
        script += &format!("mkdir {}\n", cgroup.display());
        script += &format!("echo $$ >{}/cgroup.procs\n", cgroup.display());
    }
    script += r#"exec systemd-nspawn "$@""#;

    let mut command = Command::new("sh");
    command.args(["-ec", &script, "sh"]);
    command
}

impl BootedHost {
    /// Copies `image`, lets `prepare` change the copy, and boots it. The directory `shared` is
    /// mounted at /mnt in the container, for reading only.
    pub fn boot(image: &Path, shared: &str, prepare: impl FnOnce(&Path)) -> Self {
        let root = tempfile::tempdir().unwrap();
        finish(Command::new("cp").arg("-aT").args([image, root.path()])).success();
        prepare(root.path());

        let name = format!("rollcall-test-{:x}", fastrand::u32(..));
        let cgroups: Vec<PathBuf> = HIERARCHIES
            .iter()
            .map(Path::new)
            .filter(|hierarchy| hierarchy.join("cgroup.procs").exists())
            .map(|hierarchy| hierarchy.join(&name))
            .collect();
        let mut nspawn = nspawn_in(&cgroups);
        nspawn.args(["-b", "--register=no", "--keep-unit", "--private-network"]);
        nspawn.args(["--console=pipe", "--link-journal=no", "--machine", &name]);
        nspawn.arg(format!("--bind-ro={shared}:/mnt"));
        nspawn.arg("--directory").arg(root.path());
        let mut container = Running::start(&mut nspawn);

        let parent = container.id().to_string();
        let init_pid = wait_for("systemd to start", || {
            container.assert_alive();
            let found = finish(Command::new("pgrep").args(["-x", "systemd", "-P", &parent]));
            found.stdout.lines().next().map(str::to_owned)
        });
        let host = Self {
            container,
            init_pid,
            cgroups,
            _root: root,
        };
        host.await_success("systemctl is-active multi-user.target");
        host
    }

    /// Runs a shell script in the container. The script stops at its first error.
    pub fn shell(&self, script: &str) -> Finished {
        let mut command = Command::new("nsenter");
        command.env_clear();
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--target", &self.init_pid, "--all", "--root", "--wd"]);
        finish(command.args(["sh", "-ec", script]))
    }

    /// Runs a script again and again until it succeeds, and returns its output.
    #[track_caller]
    pub fn await_success(&self, script: &str) -> String {
        wait_for(script, || {
            let attempt = self.shell(script);
            (attempt.code == Some(0)).then_some(attempt.stdout)
        })
    }
}

impl Drop for BootedHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.shell("journalctl --no-pager -n 20 -u 'rollcall*'");
            eprintln!("{}", journal.stdout);
        }
        self.container.signal(SIGTERM);
        self.container.finish();
        for cgroup in &self.cgroups {
            remove_cgroup(cgroup);
        }
    }
}
