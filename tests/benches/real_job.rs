//! A real MPI job of two ranks on five test hosts of unequal speed and load, under each possible placement.
//! It needs root, and the packages of the system tests.

use std::collections::BTreeMap;
use std::fs;

use rollcall_testbed::{CpuQuota, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
/// Each host's speed, as a CPU quota, and whether another job runs there.
const HOSTS: [(f64, bool); 5] = [
    (0.15, false),
    (0.5, true),
    (0.25, false),
    (0.4, false),
    (0.4, false),
];

fn main() {
    let quotas = HOSTS.map(|(cpus, _)| CpuQuota::new(cpus));
    let network = TestNetwork::new(HOSTS.len());
    let ssh_config = network.start_sshd();
    fs::write(network.directory().join("job.c"), include_str!("job.c")).unwrap();
    network
        .head
        .shell("mpicc.openmpi -O1 -o job job.c")
        .success();
    for (host, quota) in network.hosts.iter().zip(&quotas) {
        fs::write(network.directory().join(&host.name), quota.script("./job")).unwrap();
        host.shell(&quota.script(&format!(
            "'{ROLLCALL}' bench flops --force --state-dir state"
        )))
        .success();
        let daemon = format!(
            "'{}' -d 7887 --allow {} --no-benchmarks --state-dir state",
            env!("CARGO_BIN_EXE_rollcalld"),
            TestNetwork::CIDR
        );
        host.start(
            host.command("sh").args(["-ec", &quota.script(&daemon)]),
            "listening on",
        );
    }
    for ((host, quota), _) in network
        .hosts
        .iter()
        .zip(&quotas)
        .zip(HOSTS)
        .filter(|(_, (_, is_loaded))| *is_loaded)
    {
        host.start(
            host.command("sh").args([
                "-ec",
                &quota.script("sh -c 'echo busy >&2; while :; do :; done'"),
            ]),
            "busy",
        );
    }
    let ours = network
        .head
        .shell(&format!("'{ROLLCALL}' map -w 'n[1-5]' -n 2 --format list"))
        .success()
        .trim()
        .replace('\n', ",");
    let seconds = |pair: &str| {
        let options = format!(
            "--allow-run-as-root --bind-to none --mca btl tcp,self --mca plm_rsh_args '-F {}'",
            ssh_config.display()
        );
        let once = |_| {
            network
                .head
                .shell(&format!(
                    "mpirun.openmpi {options} -H {pair} sh -c 'exec sh ./$(hostname)'"
                ))
                .success()
                .trim()
                .parse::<f64>()
                .unwrap()
        };
        (0..2).map(once).fold(f64::MAX, f64::min)
    };
    let pairs = (1..=5).flat_map(|a| (a + 1..=5).map(move |b| format!("n{a},n{b}")));
    let times: BTreeMap<_, _> = pairs.map(|pair| (pair.clone(), seconds(&pair))).collect();
    let (best, least) = times.iter().min_by(|a, b| a.1.total_cmp(b.1)).unwrap();
    // The hosts share one kernel and so one load average. Each one's own would be 1 if it is loaded, and else 0.
    let unloaded: Vec<_> = (1..)
        .zip(HOSTS)
        .filter(|(_, (_, is_loaded))| !is_loaded)
        .map(|(n, _)| format!("n{n}"))
        .take(2)
        .collect();
    println!("| Placement | Hosts | Seconds | Against the best |\n|---|---|---|---|");
    for (name, pair) in [
        ("The best of all ten", &**best),
        ("`rollcall map`", &ours),
        ("A static hostfile", "n1,n2"),
        ("The lowest load average", &unloaded.join(",")),
    ] {
        println!(
            "| {name} | {pair} | {:.2} | {:.2} |",
            times[pair],
            times[pair] / least
        );
    }
}
