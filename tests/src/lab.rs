//! Test hosts as a student finds them: sshd with its default limits, an ordinary user, and no Rollcall.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Finished, Running, TestNetwork, finish};

const UID: u32 = 4242;

/// The user `ana` has a home of her own on each host, `/run/ana`, and on `head` the program in its `bin`.
pub struct Lab {
    /// Its hosts.
    pub network: TestNetwork,
    /// Her working directory, which all hosts share.
    pub work: PathBuf,
}

impl Lab {
    /// `program` is `rollcall`.
    pub fn new(hosts: usize, program: &str) -> Self {
        Self::on(TestNetwork::new(hosts), program)
    }

    /// The same on a network that the caller has made.
    pub fn on(network: TestNetwork, program: &str) -> Self {
        let passwd = fs::read_to_string("/etc/passwd").unwrap();
        for host in network.hosts.iter().chain([&network.head]) {
            let (name, account) = (
                &host.name,
                format!("ana:*:{UID}:{UID}::/run/ana:/bin/bash\n"),
            );
            fs::write(
                network.directory().join(format!("passwd.{name}")),
                passwd.clone() + &account,
            )
            .unwrap();
            host.shell(&format!(
                "mount --bind passwd.{name} /etc/passwd; install -d -o ana /run/ana"
            ))
            .success();
        }
        network.start_sshd();
        let set_up = format!(
            "chmod 755 .; chown ana user_key; install -d -o ana work /run/ana/.ssh; cp ssh_config /run/ana/.ssh/config
             install -D -s '{program}' /run/ana/bin/rollcall"
        );
        network.head.shell(&set_up).success();
        Self {
            work: network.directory().join("work"),
            network,
        }
    }

    /// A script of hers on `head`.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.network.head.command("setpriv");
        command.args([
            &format!("--reuid={UID}"),
            &format!("--regid={UID}"),
            "--clear-groups",
            "env",
            "-i",
        ]);
        command.args([
            "HOME=/run/ana",
            "XDG_RUNTIME_DIR=/run/ana",
            "PATH=/run/ana/bin:/usr/bin:/bin",
        ]);
        command.args(["bash", "-c", &format!("cd work; {script}")]);
        command
    }

    /// Runs one to its end.
    pub fn shell(&self, script: &str) -> Finished {
        finish(&mut self.command(script))
    }

    /// Starts one.
    pub fn start(&self, script: &str) -> Running {
        Running::start(&mut self.command(script))
    }

    /// Gives her another shell on the host at `place`.
    pub fn set_shell(&self, place: usize, shell: &str) {
        let path = self
            .network
            .directory()
            .join(format!("passwd.{}", self.network.hosts[place].name));
        let passwd = fs::read_to_string(&path).unwrap();
        fs::write(
            path,
            format!("{}:{shell}\n", passwd.rsplit_once(':').unwrap().0),
        )
        .unwrap();
    }

    /// The names of her processes on all hosts, but for the shared ssh connections.
    pub fn processes(&self) -> Vec<String> {
        let list = "ps -u ana -o stat=,args= | grep -v -e '^Z' -e 'sshd: ' -e 'ssh: .*mux' || true";
        let of = |host: &crate::TestHost| {
            host.shell(list)
                .success()
                .lines()
                .map(|line| format!("{}: {line}", host.name))
                .collect::<Vec<_>>()
        };
        self.network
            .hosts
            .iter()
            .chain([&self.network.head])
            .flat_map(of)
            .collect()
    }

    /// The text of a file in her working directory, if it is there.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.work.join(name)).ok()
    }
}
