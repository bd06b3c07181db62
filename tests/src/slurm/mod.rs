//! A real Slurm on test hosts, whose cores and GPUs are made up.

mod devices;

use std::fs;

use self::devices::DeviceCgroups;
use crate::hosts::{TestHost, TestNetwork};
use crate::idle_cpus::IdleCpus;
use crate::lab::Lab;
use crate::process::Finished;
use crate::waiting::wait_until;

/// Where `tests/install-slurm` puts the newer release.
const NEWER_SLURM: &str = "/opt/rollcall-tests/slurm-debian13";
const NODES: usize = 3;
const CPUS: u32 = 8;

/// How a [`SlurmSite`] is set up.
#[derive(Debug, Clone, Copy, Default)]
pub struct SlurmPlan<'a> {
    /// Whether Slurm is Debian 13's, and not this machine's.
    pub is_newer: bool,
    /// Whether Slurm hides the cards that a job was not given.
    pub constrains_devices: bool,
    /// Whether each node's CPUs are the threads of half as many cores.
    pub has_threads: bool,
    /// The lines of slurm.conf that define the nodes. By default they tell the truth.
    pub nodes: Option<&'a str>,
    /// More lines for slurm.conf.
    pub config: &'a str,
}

/// A lab whose head runs slurmctld, and whose three hosts each run slurmd. A host has 8 idle CPUs,
/// 16 GiB, and the four cards `GPU-HOST-0` to `GPU-HOST-3`.
///
/// Every host has `rollcall`, and `cards`, which prints the cards that a process would use.
pub struct SlurmSite {
    /// The hosts and their users.
    pub lab: Lab,
    cpus: Vec<IdleCpus>,
    // This is dropped after the hosts, whose processes are in it.
    _device_cgroups: Option<DeviceCgroups>,
}

impl SlurmSite {
    /// Starts the site, and waits until its nodes are idle. `program` is the path of `rollcall`.
    pub fn start(plan: SlurmPlan<'_>, program: &str) -> Self {
        let lab = Lab::on(TestNetwork::with_idle_cores(NODES, CPUS), program);
        let network = &lab.network;
        write_files(network, plan);
        let device_cgroups = plan.constrains_devices.then(DeviceCgroups::new);

        let mut cpus = Vec::new();
        for host in &network.hosts {
            let stat = network.directory().join(format!("stat.{}", host.name));
            cpus.push(IdleCpus::start_made_up(&stat, CPUS));
            make_up_hardware(host, plan);
            if let Some(cgroups) = &device_cgroups {
                cgroups.mount_on(host);
            }
        }
        for host in network.hosts_and_head() {
            install_programs(host, plan);
            start_munged(host);
        }

        let site = Self {
            lab,
            cpus,
            _device_cgroups: device_cgroups,
        };
        site.start_controller();
        for host in &site.lab.network.hosts {
            host.start_script("exec slurmd -D", "slurmd started");
        }
        wait_until("idle nodes", || {
            site.as_admin("sinfo -h -n 'n[1-3]' -o %D%t").stdout == "3idle\n"
        });
        site
    }

    /// Starts slurmctld, which is running unless it was stopped.
    pub fn start_controller(&self) {
        let head = &self.lab.network.head;
        head.start_script("exec slurmctld -D", "Running as primary");
    }

    /// Runs a script as root on the head. The script stops at its first error.
    pub fn as_admin(&self, script: &str) -> Finished {
        self.lab.network.head.shell(script)
    }

    /// The host `n1`, `n2` or `n3`.
    pub fn node(&self, number: usize) -> &TestHost {
        &self.lab.network.hosts[number - 1]
    }

    /// Makes this many CPUs of a node look busy, now and for a long time past.
    pub fn set_busy_cpus(&self, number: usize, busy: u32) {
        self.cpus[number - 1].set_busy(busy);
        let loadavg = format!("echo {busy}.00 {busy}.00 {busy}.00 1/100 100 >/run/loadavg");
        self.node(number).shell(&loadavg).success();
    }
}

fn write_files(network: &TestNetwork, plan: SlurmPlan<'_>) {
    let threads = if plan.has_threads { 2 } else { 1 };
    let true_nodes = format!(
        "NodeName=n[1-3] CPUs={CPUS} Sockets=1 CoresPerSocket={} ThreadsPerCore={threads} \
         RealMemory=16000 Gres=gpu:4",
        CPUS / threads
    );
    let mut config = format!(
        "ClusterName=test\n\
         SlurmctldHost=head\n\
         SlurmUser=root\n\
         MpiDefault=none\n\
         ProctrackType=proctrack/linuxproc\n\
         SelectType=select/cons_tres\n\
         SelectTypeParameters=CR_Core_Memory\n\
         DefMemPerCPU=100\n\
         GresTypes=gpu\n\
         SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1\n\
         SlurmdParameters=config_overrides\n\
         StateSaveLocation=/run/saved\n\
         SlurmdSpoolDir=/run/spool\n\
         ReturnToService=2\n\
         MessageTimeout=20\n\
         {}\n\
         PartitionName=all Nodes=ALL Default=YES\n\
         {}\n",
        plan.nodes.unwrap_or(&true_nodes),
        plan.config
    );
    let mut cgroups = String::from("CgroupPlugin=cgroup/v1\n");
    if plan.constrains_devices {
        config += "TaskPlugin=task/cgroup\n";
        cgroups += "ConstrainDevices=yes\n";
    }

    fs::create_dir(network.directory().join("etc")).unwrap();
    network.write("etc/slurm.conf", config);
    network.write("etc/cgroup.conf", cgroups);
    network.write("etc/gres.conf", "Name=gpu File=/run/dev/gpu[0-3]\n");
    network.write("nvidia-smi", include_str!("nvidia-smi.sh"));
    network.write("cards", include_str!("cards.sh"));
    network.write("munge.key", fastrand::u128(..).to_string().repeat(2));
}

fn make_up_hardware(host: &TestHost, plan: SlurmPlan<'_>) {
    // Linux keeps the major number 60 for local use, so it is no real device's.
    let mut script = format!(
        "mount --bind stat.{} /proc/stat
         echo 0.00 0.00 0.00 1/100 100 >/run/loadavg
         mount --bind /run/loadavg /proc/loadavg
         mkdir /run/dev
         for card in 0 1 2 3; do mknod -m 666 /run/dev/gpu$card c 60 $card; done\n",
        host.name
    );
    if plan.has_threads {
        script += "cd /sys/devices/system/cpu
            for cpu in 0 1 2 3 4 5 6 7; do
                echo $((cpu % 4)),$((cpu % 4 + 4)) >cpu$cpu/topology/core_cpus_list
            done";
    }
    host.shell(&script).success();
    host.give_memory(16);
}

fn install_programs(host: &TestHost, plan: SlurmPlan<'_>) {
    let mut script = String::from(
        "mount --bind etc /etc/slurm
         mount -t tmpfs tmpfs /dev/shm
         mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
         install cards /usr/local/bin\n",
    );
    if host.name == "head" {
        script += "cp /run/ana/bin/rollcall rollcall\n";
    } else {
        script += "install nvidia-smi /usr/local/bin\n";
    }
    script += "ln -s $PWD/rollcall /usr/local/bin\n";
    if plan.is_newer {
        script += &format!(
            "cd {NEWER_SLURM}
             for path in usr/bin/salloc usr/bin/sbatch usr/bin/scancel usr/bin/scontrol \
                 usr/bin/sinfo usr/bin/squeue usr/bin/srun usr/sbin/slurm*-wlm usr/lib/*/slurm-wlm
             do
                 mount --bind $path /$path
             done"
        );
    }
    host.shell(&script).success();
}

fn start_munged(host: &TestHost) {
    let script = "
        mkdir /run/munge
        install -m 600 munge.key /run/munge/key
        exec munged -F -f --key-file=/run/munge/key --seed-file=/run/munge/seed";
    host.start_script(script, "Created 2 work threads");
}
