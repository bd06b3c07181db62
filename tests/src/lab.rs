//! Test hosts as a student finds them: sshd with its default limits, an ordinary user, and no
//! Rollcall installed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::hosts::TestNetwork;
use crate::process::{Finished, Running, finish};

/// The user id and group id of `ana`.
const UID: u32 = 4242;

/// Hosts with the user `ana`.
///
/// She has a separate home on each host, `/run/ana`. Only the one on `head` holds `bin/rollcall`.
pub struct Lab {
    /// The hosts.
    pub network: TestNetwork,
    /// Ana's working directory, which all hosts share.
    pub work: PathBuf,
}

impl Lab {
    /// Makes a lab with a head and this many hosts. `program` is the path of `rollcall`.
    pub fn new(hosts: usize, program: &str) -> Self {
        Self::on(TestNetwork::new(hosts), program)
    }

    /// Makes a lab on a network that the caller has made.
    pub fn on(network: TestNetwork, program: &str) -> Self {
        let mut passwd = fs::read_to_string("/etc/passwd").unwrap();
        passwd += &format!("ana:*:{UID}:{UID}::/run/ana:/bin/bash\n");
        for host in network.hosts_and_head() {
            // Each host has a file of its own, so that ana's shell can differ between them.
            let file = format!("passwd.{}", host.name);
            network.write(&file, &passwd);
            let add_user = format!(
                "mount --bind {file} /etc/passwd
                 install -d -o ana /run/ana"
            );
            host.shell(&add_user).success();
        }
        network.start_sshd();

        let furnish_home = format!(
            "chmod 755 .
             chown ana user_key
             install -d -o ana work /run/ana/.ssh
             cp ssh_config /run/ana/.ssh/config
             install -D -s '{program}' /run/ana/bin/rollcall"
        );
        network.head.shell(&furnish_home).success();
        Self {
            work: network.directory().join("work"),
            network,
        }
    }

    /// A command that runs a bash script as ana, on `head`, in her working directory. The script
    /// goes on after an error.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.network.head.command("setpriv");
        command.arg(format!("--reuid={UID}"));
        command.arg(format!("--regid={UID}"));
        command.arg("--clear-groups");
        command.args([
            "env",
            "-i",
            "HOME=/run/ana",
            "XDG_RUNTIME_DIR=/run/ana",
            "PATH=/run/ana/bin:/usr/bin:/bin",
        ]);
        command.args(["bash", "-c", &format!("cd work; {script}")]);
        command
    }

    /// Runs a script of ana's to its end.
    pub fn shell(&self, script: &str) -> Finished {
        finish(&mut self.command(script))
    }

    /// Starts a script of ana's.
    pub fn start(&self, script: &str) -> Running {
        Running::start(&mut self.command(script))
    }

    /// Gives ana another login shell on the host with this index.
    pub fn set_shell(&self, index: usize, shell: &str) {
        let file = format!("passwd.{}", self.network.hosts[index].name);
        let passwd = fs::read_to_string(self.network.directory().join(&file)).unwrap();
        // Her shell is the last field of the last line.
        let (before_shell, _) = passwd.rsplit_once(':').unwrap();
        self.network
            .write(&file, format!("{before_shell}:{shell}\n"));
    }

    /// Lists ana's processes on all hosts, except zombies and the shared ssh connections.
    pub fn processes(&self) -> Vec<String> {
        let list = "ps -u ana -o stat=,args= | grep -v -e '^Z' -e 'sshd: ' -e 'ssh: .*mux' || true";
        let mut processes = Vec::new();
        for host in self.network.hosts_and_head() {
            for line in host.shell(list).success().lines() {
                processes.push(format!("{}: {line}", host.name));
            }
        }
        processes
    }

    /// The text of a file in ana's working directory, if the file exists.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.work.join(name)).ok()
    }

    /// Writes a file in ana's working directory. The file belongs to root.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.work.join(name), content).unwrap();
    }
}
