//! Real hosts on one machine: each has its own network, name, mounts and processes. They need root.
//!
//! The hosts `n1`, `n2`, ... are joined by a bridge inside `head`. Nothing is added to this machine's own
//! network, and every process on a host ends when the test does, even if the test is killed.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::idle_cpus::IdleCpus;
use crate::{Finished, Running, finish, finish_with_input, wait_until};

/// The documentation network of RFC 5737.
const NETWORK: &str = "192.0.2";

/// A head node and its hosts.
pub struct TestNetwork {
    /// Where the user sits.
    pub head: TestHost,
    /// `n1`, `n2`, ...
    pub hosts: Vec<TestHost>,
    idle_cpus: Option<IdleCpus>,
    directory: tempfile::TempDir,
}

/// One host.
pub struct TestHost {
    /// Its host name, which every host can resolve.
    pub name: String,
    /// Its address.
    pub address: String,
    directory: PathBuf,
    /// `unshare`, whose child is the host's first process and waits for the end of a pipe from this one.
    holder: Running,
    services: Mutex<Vec<Running>>,
}

impl TestNetwork {
    /// The network, in the form that `--allow` takes.
    pub const CIDR: &str = "192.0.2.0/24";

    /// Makes a head and `count` hosts.
    pub fn new(count: usize) -> Self {
        assert!(rustix::process::geteuid().is_root(), "test hosts need root");
        let directory = tempfile::tempdir().unwrap();
        let names = std::iter::once("head".to_owned())
            .chain((1..=count).map(|number| format!("n{number}")));
        let named: Vec<_> = names
            .enumerate()
            .map(|(index, name)| (name, format!("{NETWORK}.{}", 10 + index)))
            .collect();
        let table: String = named
            .iter()
            .map(|(name, address)| format!("{address} {name}\n"))
            .collect();
        fs::write(
            directory.path().join("hosts"),
            format!("127.0.0.1 localhost\n::1 localhost\n{table}"),
        )
        .unwrap();
        fs::write(
            directory.path().join("nsswitch.conf"),
            "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        )
        .unwrap();

        let mut hosts = named
            .into_iter()
            .map(|(name, address)| TestHost::boot(name, address, directory.path()));
        let (head, hosts) = (hosts.next().unwrap(), hosts.collect::<Vec<_>>());
        head.shell(&format!(
            "ip link add lan type bridge; ip addr add {}/24 dev lan; ip link set lan up",
            head.address
        ))
        .success();
        for host in &hosts {
            // Process ids are this machine's, so only the head's network is entered.
            let pair = format!(
                "ip link add to-{} master lan up type veth peer name eth0 netns {}",
                host.name,
                host.holder.id()
            );
            finish(Command::new("nsenter").args([
                "--net",
                "--target",
                &head.holder.id().to_string(),
                "sh",
                "-c",
                &pair,
            ]))
            .success();
            host.shell(&format!(
                "ip addr add {}/24 dev eth0; ip link set eth0 up",
                host.address
            ))
            .success();
        }
        Self {
            head,
            hosts,
            idle_cpus: None,
            directory,
        }
    }

    /// Makes a head and `count` hosts whose CPUs look idle, whatever this machine's do.
    pub fn idle(count: usize) -> Self {
        let mut network = Self::new(count);
        network.idle_cpus = Some(IdleCpus::start(&network.directory().join("idle-stat")));
        for host in network.hosts.iter().chain([&network.head]) {
            host.shell("mount --bind idle-stat /proc/stat").success();
        }
        network
    }

    /// A directory that every host sees, and in which their commands start.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts sshd on every host, with throw-away keys. Returns the ssh config that logs in to them.
    pub fn start_sshd(&self) -> PathBuf {
        let here = self.directory().display();
        self.head
            .shell("for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
            .success();
        let host_key = fs::read_to_string(self.directory().join("host_key.pub")).unwrap();
        let server = format!(
            "HostKey {here}/host_key\nAuthorizedKeysFile {here}/user_key.pub\nStrictModes no\nPidFile none\nUsePAM yes\n"
        );
        let client = format!(
            "IdentityFile {here}/user_key\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known_hosts\nBatchMode yes\n"
        );
        for (name, content) in [
            ("known_hosts", format!("* {host_key}")),
            ("sshd_config", server),
            ("ssh_config", client),
        ] {
            fs::write(self.directory().join(name), content).unwrap();
        }
        for host in &self.hosts {
            host.shell("mkdir -p /run/sshd").success();
            host.start(
                host.command("/usr/sbin/sshd").args([
                    "-D",
                    "-e",
                    "-f",
                    &format!("{here}/sshd_config"),
                ]),
                "Server listening",
            );
        }
        self.directory().join("ssh_config")
    }
}

impl TestHost {
    fn boot(name: String, address: String, directory: &Path) -> Self {
        let script = format!(
            "echo {name} > /proc/sys/kernel/hostname; mount --bind hosts /etc/hosts; \
             mount --bind nsswitch.conf /etc/nsswitch.conf; mount -t tmpfs tmpfs /run; ip link set lo up; \
             echo booted; read -r _"
        );
        let namespaces = [
            "--net",
            "--uts",
            "--ipc",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ];
        let mut holder = Running::start(
            Command::new("unshare")
                .args(namespaces)
                .args(["bash", "-ec", &script])
                .current_dir(directory),
        );
        wait_until("a test host to boot", || {
            assert!(holder.is_alive(), "{}", holder.stderr());
            holder.stdout().contains("booted")
        });
        Self {
            name,
            address,
            directory: directory.into(),
            holder,
            services: Mutex::default(),
        }
    }

    /// A command that runs on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, holder) = (Command::new("nsenter"), self.holder.id());
        command.args([
            "--target",
            &holder.to_string(),
            "--net",
            "--uts",
            "--ipc",
            "--mount",
        ]);
        command
            .arg(format!("--pid=/proc/{holder}/ns/pid_for_children"))
            .arg(format!("--wdns={}", self.directory.display()));
        command.arg("--").arg(program).env_remove("ROLLCALL_HOSTS");
        command
    }

    /// Runs a shell script on this host, which stops at its first error.
    pub fn shell(&self, script: &str) -> Finished {
        finish(self.command("sh").args(["-ec", script]))
    }

    /// Starts a service that lasts as long as the host, and waits until its log says `ready`.
    pub fn start(&self, command: &mut Command, ready: &str) {
        let mut service = Running::start(command);
        wait_until(ready, || {
            assert!(service.is_alive(), "{}", service.stderr());
            service.stderr().contains(ready)
        });
        self.services.lock().unwrap().push(service);
    }

    /// Drops every packet to and from the other hosts, without a word to either side.
    pub fn cut_link(&self) {
        let rules = "table inet cut {
            chain in { type filter hook input priority 0; iifname eth0 drop; }
            chain out { type filter hook output priority 0; oifname eth0 drop; }
        }";
        finish_with_input(self.command("nft").args(["-f", "-"]), rules).success();
    }

    /// Undoes [`TestHost::cut_link`].
    pub fn heal_link(&self) {
        self.shell("nft delete table inet cut").success();
    }
}
