//! Measures what an agent costs its node when it is asked once a second.

use std::collections::HashMap;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rollcall_testbed::{Daemon, Figure, Peer, usage};

use crate::agents::{
    self, COLLECTD, FLOOR, GMOND, METRICS, NODE_EXPORTER, POLLED, RAW_SECTIONS, WATCHED,
};
use crate::table;

const ROUNDS: usize = 3;
/// A round covers two cycles of the sources that the daemon reads seldom.
const SAMPLES_PER_ROUND: usize = 20;
/// The first samples cost more than the later ones, and are not measured.
const WARM_UP_SAMPLES: usize = 3;
/// How long the daemon's wake-ups and reads are counted.
const COUNTING_SECONDS: u32 = 10;

/// One quantity, measured for each agent.
#[derive(Default)]
struct ByAgent(HashMap<&'static str, Figure>);

impl ByAgent {
    fn push(&mut self, agent: &'static str, value: f64) {
        self.0.entry(agent).or_default().push(value);
    }

    fn print_row(&self, work: &str, ours: &str, peer: &str) {
        table::print_row(work, &self.0[ours], peer, &self.0[peer]);
    }
}

#[derive(Default)]
struct Costs {
    cpu_us_per_sample: ByAgent,
    bytes_per_sample: ByAgent,
    private_kib: ByAgent,
    pss_kib: ByAgent,
}

fn measure_costs(directory: &Path) -> Costs {
    let mut agents = agents::start_all(directory);
    agents::sample_each_second(&mut agents, WARM_UP_SAMPLES);

    let mut costs = Costs::default();
    for round in 1..=ROUNDS {
        let cpu_us_before: Vec<f64> = agents.iter().map(|it| usage::cpu_us(it.pid)).collect();
        let mean_bytes = agents::sample_each_second(&mut agents, SAMPLES_PER_ROUND);
        for (index, agent) in agents.iter().enumerate() {
            let cpu_us = usage::cpu_us(agent.pid) - cpu_us_before[index];
            let cpu_us_per_sample = cpu_us / SAMPLES_PER_ROUND as f64;
            costs.cpu_us_per_sample.push(agent.name, cpu_us_per_sample);
            costs
                .private_kib
                .push(agent.name, usage::private_kib(agent.pid));
            costs.pss_kib.push(agent.name, usage::pss_kib(agent.pid));
            if round == ROUNDS {
                costs.bytes_per_sample.push(agent.name, mean_bytes[index]);
            }
        }
    }
    costs
}

fn print_costs(costs: &Costs) {
    let cpu = &costs.cpu_us_per_sample;
    cpu.print_row("CPU for the raw sections, µs", RAW_SECTIONS, GMOND);
    cpu.print_row("", RAW_SECTIONS, COLLECTD);
    cpu.print_row("", RAW_SECTIONS, NODE_EXPORTER);
    cpu.print_row("", RAW_SECTIONS, FLOOR);
    let work = "CPU for `status availability`, watched as the collector does, µs";
    cpu.print_row(work, WATCHED, GMOND);
    cpu.print_row("", WATCHED, FLOOR);
    cpu.print_row("`status availability`, asked for each time", POLLED, GMOND);
    cpu.print_row("CPU for `/metrics`, µs", METRICS, NODE_EXPORTER);

    let bytes = &costs.bytes_per_sample;
    bytes.print_row("Bytes for `status availability`", WATCHED, GMOND);

    let private = &costs.private_kib;
    private.print_row(
        "Private memory with `status availability`, KiB",
        WATCHED,
        COLLECTD,
    );
    private.print_row("", WATCHED, GMOND);
    private.print_row("Private memory with `/metrics`", METRICS, NODE_EXPORTER);

    let pss = &costs.pss_kib;
    pss.print_row("PSS with `status availability`, KiB", WATCHED, COLLECTD);
    pss.print_row("", WATCHED, GMOND);
    pss.print_row("PSS with `/metrics`", METRICS, NODE_EXPORTER);
}

/// Lets the daemon settle, and returns how much one of its counters then grows.
fn growth(daemon: &Daemon, counter: fn(u32) -> f64) -> f64 {
    let pid = daemon.process.id();
    sleep(Duration::from_secs(2));
    let before = counter(pid);
    sleep(Duration::from_secs(COUNTING_SECONDS.into()));
    counter(pid) - before
}

fn print_idle_wake_ups(daemon: &Daemon) {
    // A daemon that has had a client must come to rest again.
    daemon.ask("send\n");
    let wake_ups = growth(daemon, usage::wake_ups);
    println!("| Wake-ups in {COUNTING_SECONDS} s without a client | {wake_ups} | | | |");
}

fn reads_per_second(daemon: &Daemon) -> Figure {
    let reads = growth(daemon, usage::read_calls);
    Figure(vec![reads / f64::from(COUNTING_SECONDS)])
}

fn start_watching(daemon: &Daemon) -> Peer {
    let mut peer = daemon.connect();
    peer.send(agents::WATCH_COMMANDS);
    // The pause spreads a hundred clients over all phases of a second.
    sleep(Duration::from_millis(10));
    peer
}

fn print_reads_with_many_clients(daemon: &Daemon) {
    let mut clients = vec![start_watching(daemon)];
    let with_one = reads_per_second(daemon);
    clients.resize_with(100, || start_watching(daemon));
    let with_many = reads_per_second(daemon);
    let work = "Reads a second with 100 clients that watch";
    table::print_row(work, &with_many, "one client", &with_one);
}

pub fn compare() {
    let directory = tempfile::tempdir().unwrap();
    let costs = measure_costs(directory.path());
    table::print_titles();
    print_costs(&costs);

    let daemon = agents::start_daemon(directory.path());
    print_idle_wake_ups(&daemon);
    print_reads_with_many_clients(&daemon);
}
