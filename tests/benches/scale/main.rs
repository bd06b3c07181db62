//! Runs 100,000 simulated nodes through collectors and three NATS servers into a service that reads
//! them all. It measures the steady state, and then kills a server and a collector while callers
//! claim nodes. It panics if a node is wrongly up, or is claimed twice.
//!
//! `NODES` is the number of nodes, and `INTERVAL_S` is how often they report. Name `costs` or
//! `failures` for just that part.

mod costs;
mod failures;
mod site;

use std::time::Duration;

use rollcall_testbed::{LargeFleet, is_selected, setting};

use self::site::Site;

fn main() {
    LargeFleet::simulate_if_asked();
    let node_count = setting("NODES", 100_000);
    let interval = Duration::from_secs(setting("INTERVAL_S", 5) as u64);

    println!("| {node_count} nodes, every {interval:?} | Measured |");
    println!("|---|---|");
    let mut site = Site::start(node_count, interval);
    if is_selected("costs") {
        costs::measure(&mut site);
    }
    if is_selected("failures") {
        failures::kill_parts_while_claiming(&mut site);
    }
}
