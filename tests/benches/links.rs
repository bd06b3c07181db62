//! Compares `rollcall links` with iperf3, times it on eight test hosts, and times an MPI job that is
//! placed by its figures.
//!
//! It needs root, and all that the system tests install.

use rollcall_testbed::{Figure, Lab, TestNetwork};
use serde_json::Value;

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROUNDS: usize = 5;
/// Where `tests/install-mpis` puts MPICH 5.
const MPICH: &str = "/opt/rollcall-tests/mpich5";
const ALL_HOSTS: &str = "-w 'ssh://n[1-8]'";
/// No link is slow enough to be a finding, so only `--bound network` can tell them apart.
const UNLIKE_MBIT: [u32; 8] = [80, 100, 80, 100, 80, 100, 100, 80];
const BEST_HOSTS: &str = "-w 'ssh://n[2,4,6-7]'";

fn json_of(lab: &Lab, command: &str) -> Value {
    let finished = lab.shell(command);
    serde_json::from_str(&finished.stdout).expect(&finished.stderr)
}

fn compare_with_iperf3(lab: &Lab) {
    let hosts = &lab.network.hosts;
    hosts[1].start_script(
        "exec iperf3 --server --bind n2 --forceflush >&2",
        "listening",
    );

    println!("| Link | iperf3, Mbit/s | `rollcall links`, Mbit/s | Ratio |");
    println!("|---|---|---|---|");
    for mbit in [None, Some(100), Some(400), Some(1000)] {
        if let Some(mbit) = mbit {
            hosts[0].shape_link(mbit);
            hosts[1].shape_link(mbit);
        }
        let mut theirs = Figure::default();
        let mut ours = Figure::default();
        for _ in 0..ROUNDS {
            let iperf3 = hosts[0]
                .shell("iperf3 --client n2 --time 2 --json")
                .success();
            let iperf3: Value = serde_json::from_str(&iperf3).unwrap();
            let received = &iperf3["end"]["sum_received"]["bits_per_second"];
            theirs.push(received.as_f64().unwrap() / 1e6);

            let report = json_of(lab, "rollcall links --busy -w 'ssh://n[1-2]' --format json");
            let mut ways = report["pairs"].as_array().unwrap().iter();
            let way = ways.find(|way| way["from"] == "n1").unwrap();
            ours.push(way["bytes_per_s"].as_f64().unwrap() / 125_000.0);
        }
        let link = mbit.map_or("Unshaped".into(), |mbit| format!("{mbit} Mbit/s"));
        let ratio = ours.median() / theirs.median();
        println!("| {link} | {theirs} | {ours} | {ratio:.2} |");
    }
}

fn time_runs(lab: &Lab) {
    let hosts = &lab.network.hosts;
    let time_s = || {
        let command = format!("rollcall links {ALL_HOSTS} | grep -q '^8 nodes'");
        Figure::of(ROUNDS, || lab.time_ms(&command) / 1000.0)
    };
    for host in hosts {
        host.shape_link(400);
    }
    println!("| Eight hosts | s |");
    println!("|---|---|");
    println!("| All sound | {} |", time_s());

    hosts[2].shape_link(100);
    hosts[4].filter_link("numgen random mod 100 < 2 drop");
    hosts[7].shell("ip link set eth0 mtu 1400").success();
    println!("| Three faults | {} |", time_s());
    hosts[4].heal_link();
    hosts[7].shell("ip link set eth0 mtu 1500").success();
}

fn compare_placements(lab: &Lab) {
    for (host, mbit) in lab.network.hosts.iter().zip(UNLIKE_MBIT) {
        host.shape_link(mbit);
        host.shell("mount -t tmpfs tmpfs /dev/shm").success();
    }
    lab.write("exchange.c", include_str!("exchange.c"));
    let prepare = format!(
        "gcc -o exchange exchange.c -I{MPICH}/include -L{MPICH}/lib -lmpi -Wl,-rpath,{MPICH}/lib &&
         rollcall links {ALL_HOSTS}"
    );
    lab.shell(&prepare).success();

    let placements = [
        ("The best nodes, named", BEST_HOSTS.to_owned()),
        ("`--bound network`", format!("{ALL_HOSTS} --bound network")),
        ("The default", ALL_HOSTS.to_owned()),
    ];
    let mut times_ms = placements.each_ref().map(|_| Figure::default());
    for _ in 0..ROUNDS {
        for ((_, flags), time_ms) in placements.iter().zip(&mut times_ms) {
            let job = format!(
                "rollcall run -e MPIR_CVAR_CH4_NETMOD=ofi -e FI_PROVIDER=tcp -n 4 --per-node 1 \
                 {flags} ./exchange"
            );
            time_ms.push(lab.shell(&job).success().trim().parse().unwrap());
        }
    }
    println!("| Placement | ms | Against the best |");
    println!("|---|---|---|");
    for ((name, _), time_ms) in placements.iter().zip(&times_ms) {
        let ratio = time_ms.median() / times_ms[0].median();
        println!("| {name} | {time_ms} | {ratio:.2} |");
    }
}

fn main() {
    let lab = Lab::on(TestNetwork::with_idle_cores(8, 2), ROLLCALL);
    lab.shell(&format!("rollcall status --timeout 60s {ALL_HOSTS}"))
        .success();
    compare_with_iperf3(&lab);
    println!();
    time_runs(&lab);
    println!();
    compare_placements(&lab);
}
