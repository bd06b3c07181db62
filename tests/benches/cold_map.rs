//! Times a cold `rollcall map` over simulated nodes, from the start of the process to its exit.
//!
//! Each node holds its first reply back for 200 ms, as a real daemon at rest does. The time for one
//! node is therefore the least that any cluster can take.

use std::process::Command;
use std::time::Duration;

use rollcall_testbed::{Figure, Fleet, SimulatedNode, milliseconds};

const RUNS: usize = 9;

fn time_map_ms(node_count: usize) -> Figure {
    let node = SimulatedNode {
        first_reply: Duration::from_millis(200),
        ..SimulatedNode::up(48, 40.0)
    };
    let fleet = Fleet::start(vec![node; node_count]);
    let mut map = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    map.args(["map", "--all-cpus", "-w", &fleet.hosts()]);
    Figure::of(RUNS, || {
        milliseconds(|| {
            let hostfile = String::from_utf8(map.output().unwrap().stdout).unwrap();
            assert_eq!(hostfile.lines().count(), node_count);
        })
    })
}

fn print_row(node_count: usize, times: &Figure, one_node: &Figure) {
    let ratio = times.median() / one_node.median();
    println!("| {node_count} | {times} | {ratio:.2} |");
}

fn main() {
    println!("| Nodes | Median of {RUNS} and range, ms | Against one node |");
    println!("|---|---|---|");
    let one_node = time_map_ms(1);
    print_row(1, &one_node, &one_node);
    for node_count in [1000, 5000] {
        print_row(node_count, &time_map_ms(node_count), &one_node);
    }
}
