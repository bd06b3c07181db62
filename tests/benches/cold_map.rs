//! A cold `rollcall map` over simulated nodes, from the start of the process to its exit.
//!
//! Each node holds its first reply back for 200 ms, as a real daemon that nobody has asked does, so the time
//! for one node is the floor.

use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_testbed::{Fleet, SimulatedNode};

const RUNS: usize = 9;

fn sorted_times_ms(nodes: usize) -> Vec<f64> {
    let node = SimulatedNode { first_reply: Duration::from_millis(200), ..SimulatedNode::up(48, 40.0) };
    let fleet = Fleet::start(vec![node; nodes]);
    let run = |_| {
        let start = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_rollcall"))
            .args(["map", "--all-cpus", "-w", &fleet.hosts()])
            .output();
        let elapsed = start.elapsed();
        assert_eq!(
            String::from_utf8(output.unwrap().stdout).unwrap().lines().count(),
            nodes,
            "every node is mapped"
        );
        elapsed.as_secs_f64() * 1000.0
    };
    let mut times: Vec<f64> = (0..RUNS).map(run).collect();
    times.sort_by(f64::total_cmp);
    times
}

fn main() {
    println!("| Nodes | Median of {RUNS}, ms | Range, ms | Against one node |\n|---|---|---|---|");
    let mut floor = None;
    for nodes in [1, 1000, 5000] {
        let times = sorted_times_ms(nodes);
        let median = times[RUNS / 2];
        let ratio = median / *floor.get_or_insert(median);
        println!("| {nodes} | {median:.0} | {:.0}–{:.0} | {ratio:.2} |", times[0], times[RUNS - 1]);
    }
}
