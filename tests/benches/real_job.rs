//! Times a real MPI job of two ranks under each possible placement, on five test hosts of unequal
//! speed and load.
//!
//! It needs root, and the Debian packages of the system tests.

use std::collections::BTreeMap;

use rollcall_testbed::{CpuQuota, Figure, TestHost, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");
const RUNS: usize = 2;

struct HostPlan {
    /// The host's speed, as a CPU quota.
    cpus: f64,
    /// Whether another job runs on the host.
    is_loaded: bool,
}

impl HostPlan {
    const fn idle(cpus: f64) -> Self {
        Self {
            cpus,
            is_loaded: false,
        }
    }

    const fn loaded(cpus: f64) -> Self {
        Self {
            cpus,
            is_loaded: true,
        }
    }
}

const PLANS: [HostPlan; 5] = [
    HostPlan::idle(0.15),
    HostPlan::loaded(0.5),
    HostPlan::idle(0.25),
    HostPlan::idle(0.4),
    HostPlan::idle(0.4),
];

/// Measures a host's speed and starts its daemon, both under its quota.
fn set_up_host(network: &TestNetwork, host: &TestHost, quota: &CpuQuota) {
    // A rank runs the script that is named after its host, and so joins that host's quota.
    network.write(&host.name, quota.script("./job"));

    let bench = format!("'{ROLLCALL}' bench flops --force --state-dir state");
    host.shell(&quota.script(&bench)).success();
    let flags = TestNetwork::DAEMON_FLAGS;
    host.start_server(&quota.script(&format!("'{ROLLCALLD}' {flags} --state-dir state")));
}

fn start_other_job(host: &TestHost, quota: &CpuQuota) {
    let endless_loop = "sh -c 'echo busy >&2; while :; do :; done'";
    host.start_script(&quota.script(endless_loop), "busy");
}

/// The two hosts that Rollcall chooses, joined by a comma.
fn mapped_pair(network: &TestNetwork) -> String {
    let map = format!("'{ROLLCALL}' map -w 'n[1-5]' -n 2 --format list");
    let list = network.head.shell(&map).success();
    list.trim().replace('\n', ",")
}

/// The two hosts that a choice by load average gives.
///
/// The hosts share one kernel, and so one load average. A host's own would be 1 if it is loaded,
/// and 0 otherwise.
fn least_loaded_pair(network: &TestNetwork) -> String {
    let mut unloaded = Vec::new();
    for (host, plan) in network.hosts.iter().zip(&PLANS) {
        if !plan.is_loaded {
            unloaded.push(host.name.as_str());
        }
    }
    unloaded[..2].join(",")
}

/// The shortest time that the job reports on a pair of hosts.
fn job_seconds(network: &TestNetwork, pair: &str) -> f64 {
    let mpirun = network.mpirun();
    let job = format!("{mpirun} --bind-to none -H {pair} sh -c 'exec sh ./$(hostname)'");
    let times = Figure::of(RUNS, || {
        let output = network.head.shell(&job).success();
        output.trim().parse().unwrap()
    });
    times.least()
}

fn time_every_pair(network: &TestNetwork) -> BTreeMap<String, f64> {
    let mut seconds_by_pair = BTreeMap::new();
    for (index, first) in network.hosts.iter().enumerate() {
        for second in &network.hosts[index + 1..] {
            let pair = format!("{},{}", first.name, second.name);
            let seconds = job_seconds(network, &pair);
            seconds_by_pair.insert(pair, seconds);
        }
    }
    seconds_by_pair
}

fn main() {
    // The quotas are made first, since they can be removed only after the hosts have ended.
    let quotas = PLANS.map(|plan| CpuQuota::new(plan.cpus));
    let network = TestNetwork::new(PLANS.len());
    network.start_sshd();
    network.write("job.c", include_str!("job.c"));
    let compile = "mpicc.openmpi -O1 -o job job.c";
    network.head.shell(compile).success();
    for (host, quota) in network.hosts.iter().zip(&quotas) {
        set_up_host(&network, host, quota);
    }
    // The load starts only after every host has been measured.
    for (index, plan) in PLANS.iter().enumerate() {
        if plan.is_loaded {
            start_other_job(&network.hosts[index], &quotas[index]);
        }
    }

    let ours = mapped_pair(&network);
    let seconds_by_pair = time_every_pair(&network);
    let (best, best_seconds) = seconds_by_pair
        .iter()
        .min_by(|(_, left), (_, right)| left.total_cmp(right))
        .unwrap();

    println!("| Placement | Hosts | Seconds | Against the best |");
    println!("|---|---|---|---|");
    for (placement, pair) in [
        ("The best of all ten", best.as_str()),
        ("`rollcall map`", &ours),
        ("A static hostfile", "n1,n2"),
        ("The lowest load average", &least_loaded_pair(&network)),
    ] {
        let seconds = seconds_by_pair[pair];
        let ratio = seconds / best_seconds;
        println!("| {placement} | {pair} | {seconds:.2} | {ratio:.2} |");
    }
}
