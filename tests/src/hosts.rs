//! Real hosts on one machine, each with its own network, name, mounts and processes.
//!
//! The hosts `n1`, `n2`, ... are joined by a bridge inside `head`. Nothing is added to this
//! machine's own network, and every process on a host ends when the test does, even if the test is
//! killed. Making the hosts needs root.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::idle_cpus::IdleCpus;
use crate::machine::nvidia_document;
use crate::process::{Finished, Running, finish, finish_with_input};
use crate::waiting::wait_until;

/// Names are looked up in files alone, so no test host asks a name server.
const NSSWITCH_CONF: &str = "passwd: files\ngroup: files\nshadow: files\nhosts: files\n";

/// A head node and its hosts.
pub struct TestNetwork {
    /// The host on which the user types commands.
    pub head: TestHost,
    /// The other hosts: `n1`, `n2`, ...
    pub hosts: Vec<TestHost>,
    idle_cpus: Option<IdleCpus>,
    directory: tempfile::TempDir,
}

/// One host of a [`TestNetwork`].
pub struct TestHost {
    /// Its host name, which every host can resolve.
    pub name: String,
    /// Its IPv4 address.
    pub address: String,
    directory: PathBuf,
    /// The `unshare` that holds the namespaces. Its child is the host's first process, which ends
    /// when the pipe from the test closes.
    holder: Running,
    services: Mutex<Vec<Running>>,
}

/// The name of the host with this number. Number 0 is the head.
fn host_name(number: usize) -> String {
    match number {
        0 => "head".to_owned(),
        _ => format!("n{number}"),
    }
}

/// The address of the host with this number, in the documentation network of RFC 5737.
fn host_address(number: usize) -> String {
    format!("192.0.2.{}", 10 + number)
}

impl TestNetwork {
    /// The network, in the form that `--allow` takes.
    pub const CIDR: &str = "192.0.2.0/24";

    /// The flags for a daemon that serves this network on the usual port, and measures nothing.
    pub const DAEMON_FLAGS: &str = "-d 7887 --allow 192.0.2.0/24 --no-benchmarks";

    /// Makes a head and `count` hosts.
    pub fn new(count: usize) -> Self {
        assert!(rustix::process::geteuid().is_root(), "test hosts need root");
        let directory = tempfile::tempdir().unwrap();
        let mut etc_hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
        for number in 0..=count {
            etc_hosts += &format!("{} {}\n", host_address(number), host_name(number));
        }
        fs::write(directory.path().join("hosts"), etc_hosts).unwrap();
        fs::write(directory.path().join("nsswitch.conf"), NSSWITCH_CONF).unwrap();

        let head = TestHost::boot(0, directory.path());
        let hosts: Vec<TestHost> = (1..=count)
            .map(|number| TestHost::boot(number, directory.path()))
            .collect();
        head.shell("ip link add lan type bridge").success();
        head.bring_up("lan");
        for host in &hosts {
            head.plug_into_bridge(host);
            host.bring_up("eth0");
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
        for host in network.hosts_and_head() {
            host.shell("mount --bind idle-stat /proc/stat").success();
        }
        network
    }

    /// Makes a head and `count` hosts that each seem to have this many idle cores.
    pub fn with_idle_cores(count: usize, cores: u32) -> Self {
        let mut network = Self::new(count);
        let stat = network.directory().join("idle-stat");
        network.idle_cpus = Some(IdleCpus::start_made_up(&stat, cores));
        let last = cores - 1;
        // The cgroups are hidden, since their cpuset names this machine's CPUs.
        let script = format!(
            "mount --bind idle-stat /proc/stat
             mount -t tmpfs tmpfs /sys/fs/cgroup
             mount -t tmpfs tmpfs /sys/devices/system/cpu
             cd /sys/devices/system/cpu
             echo 0-{last} >online
             for cpu in $(seq 0 {last}); do
                 mkdir -p cpu$cpu/topology
                 echo $cpu >cpu$cpu/topology/core_cpus_list
                 echo 0-{last} >cpu$cpu/topology/package_cpus_list
             done"
        );
        for host in network.hosts_and_head() {
            host.shell(&script).success();
        }
        network
    }

    /// Every host, with the head last.
    pub(crate) fn hosts_and_head(&self) -> impl Iterator<Item = &TestHost> {
        self.hosts.iter().chain([&self.head])
    }

    /// A directory that every host sees, and in which their commands start.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file in that directory.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.directory().join(name), content).unwrap();
    }

    /// Starts sshd on every host but the head, with throw-away keys. Returns the path of the ssh
    /// config that logs in to them.
    pub fn start_sshd(&self) -> PathBuf {
        let make_keys = "
            ssh-keygen -q -t ed25519 -N '' -f host_key
            ssh-keygen -q -t ed25519 -N '' -f user_key";
        self.head.shell(make_keys).success();
        let host_key = fs::read_to_string(self.directory().join("host_key.pub")).unwrap();
        self.write("known_hosts", format!("* {host_key}"));

        let here = self.directory().display();
        let server_config = format!(
            "HostKey {here}/host_key\n\
             AuthorizedKeysFile {here}/user_key.pub\n\
             StrictModes no\n\
             PidFile none\n\
             UsePAM yes\n"
        );
        self.write("sshd_config", server_config);
        let client_config = format!(
            "IdentityFile {here}/user_key\n\
             IdentitiesOnly yes\n\
             UserKnownHostsFile {here}/known_hosts\n\
             BatchMode yes\n"
        );
        self.write("ssh_config", client_config);

        for host in &self.hosts {
            host.shell("mkdir -p /run/sshd").success();
            let mut sshd = host.command("/usr/sbin/sshd");
            sshd.args(["-D", "-e", "-f", &format!("{here}/sshd_config")]);
            host.start(&mut sshd, "Server listening");
        }
        self.directory().join("ssh_config")
    }

    /// The start of a command line that runs Open MPI as root, once sshd has been started.
    pub fn mpirun(&self) -> String {
        let here = self.directory().display();
        format!(
            "mpirun.openmpi --allow-run-as-root --mca btl tcp,self \
             --mca plm_rsh_args '-F {here}/ssh_config'"
        )
    }
}

impl TestHost {
    fn boot(number: usize, directory: &Path) -> Self {
        let name = host_name(number);
        // A daemon notes its hardware in /var/lib, which no other host of its name may see.
        // Without the drivers of OpenCL, which only some tests want, hwloc does not load PoCL into MPI.
        let first_process = format!(
            "echo {name} > /proc/sys/kernel/hostname
             mount --bind hosts /etc/hosts
             mount --bind nsswitch.conf /etc/nsswitch.conf
             mount -t tmpfs tmpfs /run
             mkdir -p /run/var-lib/{{upper,work}}
             mount -t overlay none /var/lib \
                 -o lowerdir=/var/lib,upperdir=/run/var-lib/upper,workdir=/run/var-lib/work
             [ ! -d /etc/OpenCL ] || mount -t tmpfs tmpfs /etc/OpenCL
             ip link set lo up
             echo booted
             read -r _"
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--uts", "--ipc", "--mount", "--pid"]);
        unshare.args(["--fork", "--kill-child", "--mount-proc"]);
        unshare.args(["bash", "-ec", &first_process]);
        let mut holder = Running::start(unshare.current_dir(directory));
        wait_until("a test host to boot", || {
            holder.assert_alive();
            holder.stdout().contains("booted")
        });
        Self {
            name,
            address: host_address(number),
            directory: directory.into(),
            holder,
            services: Mutex::default(),
        }
    }

    /// Gives an interface this host's address, and turns it on.
    fn bring_up(&self, interface: &str) {
        let address = &self.address;
        let script = format!(
            "ip addr add {address}/24 dev {interface}
             ip link set {interface} up"
        );
        self.shell(&script).success();
    }

    /// Gives `host` an `eth0` whose other end is on this host's bridge.
    fn plug_into_bridge(&self, host: &TestHost) {
        let add_pair = format!(
            "ip link add to-{} master lan up type veth peer name eth0 netns {}",
            host.name,
            host.holder.id()
        );
        // That process id is one of this machine's, so only the network namespace is entered.
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--net", "--target", &self.holder.id().to_string()]);
        finish(nsenter.args(["sh", "-c", &add_pair])).success();
    }

    /// A command that runs on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let holder = self.holder.id();
        let mut command = Command::new("nsenter");
        command.args(["--target", &holder.to_string()]);
        command.args(["--net", "--uts", "--ipc", "--mount"]);
        command.arg(format!("--pid=/proc/{holder}/ns/pid_for_children"));
        command.arg(format!("--wdns={}", self.directory.display()));
        command.arg("--").arg(program);
        command.env_remove("ROLLCALL_HOSTS");
        command
    }

    /// This host's network namespace.
    pub(crate) fn network_namespace(&self) -> fs::File {
        fs::File::open(format!("/proc/{}/ns/net", self.holder.id())).unwrap()
    }

    /// Runs a shell script on this host. The script stops at its first error.
    pub fn shell(&self, script: &str) -> Finished {
        finish(self.command("sh").args(["-ec", script]))
    }

    /// Starts a service that lasts as long as the host, and waits until its log says `ready`.
    pub fn start(&self, command: &mut Command, ready: &str) {
        let mut service = Running::start(command);
        service.wait_for_log(ready);
        self.services.lock().unwrap().push(service);
    }

    /// Like [`TestHost::start`], for a service that a shell script starts.
    pub fn start_script(&self, script: &str, ready: &str) {
        self.start(self.command("sh").args(["-ec", script]), ready);
    }

    /// Starts a script that runs `rollcalld` or `rollcall serve`, and waits until that listens.
    pub fn start_server(&self, script: &str) {
        self.start_script(script, "listening on");
    }

    /// Starts Prometheus on 127.0.0.1:9090, with this text as its config.
    pub fn start_prometheus(&self, config: &str) {
        fs::write(self.directory.join("prometheus.yml"), config).unwrap();
        let mut prometheus = self.command("prometheus");
        prometheus.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=/run/tsdb",
            "--web.listen-address=127.0.0.1:9090",
        ]);
        self.start(&mut prometheus, "Server is ready to receive");
    }

    /// Gives this host an `nvidia-smi` that every login and daemon finds. It reports the cards
    /// `GPU-0`, `GPU-1`, ..., with these numbers of processes.
    pub fn give_gpus(&self, processes: &[usize]) {
        let script = "
            mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
            install -m 644 /dev/stdin /run/gpus.xml
            printf '#!/bin/sh\\nexec cat /run/gpus.xml\\n' >/usr/local/bin/nvidia-smi
            chmod 755 /usr/local/bin/nvidia-smi";
        let document = nvidia_document(processes);
        finish_with_input(self.command("sh").args(["-ec", script]), document).success();
    }

    /// Makes this host seem to have this much memory, all of which stays free.
    pub fn give_memory(&self, gib: u64) {
        let kib = gib << 20;
        let script = format!(
            "printf '%s: {kib} kB\\n' MemTotal MemFree MemAvailable >/run/meminfo
             chmod 644 /run/meminfo
             mount --bind /run/meminfo /proc/meminfo"
        );
        self.shell(&script).success();
    }

    /// Holds what this host sends to so many Mbit/s.
    pub fn shape_link(&self, mbit: u32) {
        let shape =
            format!("tc qdisc replace dev eth0 root tbf rate {mbit}mbit burst 64kb latency 50ms");
        self.shell(&shape).success();
    }

    /// Applies an nftables rule, such as `tcp dport != 22 drop`, to what comes from the other hosts.
    /// [`TestHost::heal_link`] undoes it.
    pub fn filter_link(&self, rule: &str) {
        let rules = format!(
            "table inet cut {{
                chain in {{ type filter hook input priority 0; iifname eth0 {rule}; }}
            }}"
        );
        finish_with_input(self.command("nft").args(["-f", "-"]), rules).success();
    }

    /// Drops every packet to and from the other hosts, without telling either side.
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
