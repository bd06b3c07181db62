//! Test hosts as students find them: sshd with its default limits, two ordinary users, and no
//! Rollcall installed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::hosts::{TestHost, TestNetwork};
use crate::process::{Finished, Running, finish};

/// An ordinary user, whose group has the same id.
#[derive(Clone, Copy)]
struct User {
    name: &'static str,
    id: u32,
}

const ANA: User = User {
    name: "ana",
    id: 4242,
};
const BEN: User = User {
    name: "ben",
    id: 4243,
};

/// Hosts with the users `ana` and `ben`. A method that names no user acts for ana.
///
/// Each user has a separate home on each host, such as `/run/ana`. Only those on `head` hold
/// `bin/rollcall`.
pub struct Lab {
    /// The hosts.
    pub network: TestNetwork,
    /// The working directory, which all hosts and both users share.
    pub work: PathBuf,
}

/// A user of a [`Lab`], at the keyboard of one of its hosts.
#[derive(Clone, Copy)]
pub struct Account<'a> {
    user: User,
    host: &'a TestHost,
}

impl Lab {
    /// Makes a lab with a head and this many hosts. `program` is the path of `rollcall`.
    pub fn new(hosts: usize, program: &str) -> Self {
        Self::on(TestNetwork::new(hosts), program)
    }

    /// Makes a lab on a network that the caller has made.
    pub fn on(network: TestNetwork, program: &str) -> Self {
        let mut passwd = fs::read_to_string("/etc/passwd").unwrap();
        for User { name, id } in [BEN, ANA] {
            passwd += &format!("{name}:*:{id}:{id}::/run/{name}:/bin/bash\n");
        }
        for host in network.hosts_and_head() {
            // Each host has a file of its own, so that ana's shell can differ between them.
            let file = format!("passwd.{}", host.name);
            network.write(&file, &passwd);
            let add_users = format!(
                "mount --bind {file} /etc/passwd
                 install -d -o ana /run/ana
                 install -d -o ben /run/ben"
            );
            host.shell(&add_users).success();
        }
        network.start_sshd();

        // Ssh takes a key only if it is closed to others, so ben gets a copy of his own.
        let share_directory = "
            chmod 755 .
            chown ana user_key
            install -m 600 -o ben user_key ben_key
            install -d -m 777 -o ana work";
        network.head.shell(share_directory).success();
        let lab = Self {
            work: network.directory().join("work"),
            network,
        };
        lab.furnish_homes(&lab.network.head, program);
        lab
    }

    /// Puts `program` and an ssh config into both homes on `host`, so that the users can call from
    /// there. A login to that host still finds no Rollcall.
    pub fn furnish_homes(&self, host: &TestHost, program: &str) {
        let script = format!(
            "install -d -o ana /run/ana/.ssh
             cp ssh_config /run/ana/.ssh/config
             install -D -s '{program}' /run/ana/bin/rollcall
             install -d -o ben /run/ben/.ssh /run/ben/bin
             sed s/user_key/ben_key/ ssh_config >/run/ben/.ssh/config
             ln /run/ana/bin/rollcall /run/ben/bin/rollcall"
        );
        host.shell(&script).success();
    }

    /// Ana, on `head`.
    pub fn ana(&self) -> Account<'_> {
        Account {
            user: ANA,
            host: &self.network.head,
        }
    }

    /// Ben, on `head`.
    pub fn ben(&self) -> Account<'_> {
        Account {
            user: BEN,
            host: &self.network.head,
        }
    }

    /// As [`Account::command`], for ana.
    pub fn command(&self, script: &str) -> Command {
        self.ana().command(script)
    }

    /// Runs a script of ana's to its end.
    pub fn shell(&self, script: &str) -> Finished {
        self.ana().shell(script)
    }

    /// Runs a command of ana's, and returns how long it took. The shell takes the time, so entering
    /// the test host is not included.
    pub fn time_ms(&self, command: &str) -> f64 {
        let now_us = "${EPOCHREALTIME/.}";
        let script = format!(
            "start={now_us}
             {{ {command}; }} </dev/null && echo $(({now_us} - start))"
        );
        let time_us: f64 = self.shell(&script).success().trim().parse().unwrap();
        time_us / 1000.0
    }

    /// Starts a script of ana's.
    pub fn start(&self, script: &str) -> Running {
        self.ana().start(script)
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

    /// Lists both users' processes on all hosts, except zombies and the shared ssh connections.
    pub fn processes(&self) -> Vec<String> {
        let list = "ps -u ana,ben -o stat=,args= |
            grep -v -e '^Z' -e 'sshd: ' -e 'ssh: .*mux' || true";
        let mut processes = Vec::new();
        for host in self.network.hosts_and_head() {
            for line in host.shell(list).success().lines() {
                processes.push(format!("{}: {line}", host.name));
            }
        }
        processes
    }

    /// The text of a file in the working directory, if the file exists.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.work.join(name)).ok()
    }

    /// Writes a file in the working directory. The file belongs to root.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.work.join(name), content).unwrap();
    }
}

impl<'a> Account<'a> {
    /// The user's name.
    pub fn name(&self) -> &'static str {
        self.user.name
    }

    /// The same user on another host. To call Rollcall there takes [`Lab::furnish_homes`].
    pub fn on(self, host: &'a TestHost) -> Self {
        Self { host, ..self }
    }

    /// A command that runs a bash script as this user, in the working directory. The script goes on
    /// after an error.
    pub fn command(&self, script: &str) -> Command {
        let User { name, id } = self.user;
        let mut command = self.host.command("setpriv");
        command.arg(format!("--reuid={id}"));
        command.arg(format!("--regid={id}"));
        command.args(["--clear-groups", "env", "-i"]);
        command.arg(format!("HOME=/run/{name}"));
        command.arg(format!("XDG_RUNTIME_DIR=/run/{name}"));
        command.arg(format!("PATH=/run/{name}/bin:/usr/bin:/bin:/usr/local/bin"));
        command.args(["bash", "-c", &format!("cd work; {script}")]);
        command
    }

    /// Runs a script to its end.
    pub fn shell(&self, script: &str) -> Finished {
        finish(&mut self.command(script))
    }

    /// Starts a script.
    pub fn start(&self, script: &str) -> Running {
        Running::start(&mut self.command(script))
    }
}
