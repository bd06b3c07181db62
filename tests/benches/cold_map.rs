//! A cold `rollcall map` over simulated nodes, from the start of the process to its exit.
//!
//! Each node holds its first reply back for 200 ms, as a real daemon that nobody has asked does, so the time
//! for one node is the floor.

use std::process::Command;
use std::time::Duration;

use rollcall_testbed::{Figure, Fleet, SimulatedNode, milliseconds};

const RUNS: usize = 9;

fn times_ms(nodes: usize) -> Figure {
    let node = SimulatedNode {
        first_reply: Duration::from_millis(200),
        ..SimulatedNode::up(48, 40.0)
    };
    let fleet = Fleet::start(vec![node; nodes]);
    let mut map = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    map.args(["map", "--all-cpus", "-w", &fleet.hosts()]);
    let mut mapped = || {
        String::from_utf8(map.output().unwrap().stdout)
            .unwrap()
            .lines()
            .count()
    };
    Figure::of(RUNS, || milliseconds(|| assert_eq!(mapped(), nodes)))
}

fn main() {
    println!("| Nodes | Median of {RUNS} and range, ms | Against one node |\n|---|---|---|");
    let mut floor = None;
    for nodes in [1, 1000, 5000] {
        let times = times_ms(nodes);
        println!(
            "| {nodes} | {times} | {:.2} |",
            times.median() / *floor.get_or_insert(times.median())
        );
    }
}
