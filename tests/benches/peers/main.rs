//! Measures Rollcall beside gmond, collectd, node_exporter and Prometheus, in one run.
//!
//! `tests/benches/peers/run` starts this program in a network namespace of its own. Its arguments
//! name the parts to run: `agents`, `job` and `collectors`. Without arguments, all three run.

mod agent_cost;
mod agents;
mod collectors;
mod ganglia;
mod job;
mod table;

use rollcall_testbed::{LargeFleet, is_selected};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");

/// Refuses to run where there is a route, since the peers must reach nothing but loopback.
fn assert_isolated() {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    let route_count = routes.lines().skip(1).count();
    assert_eq!(route_count, 0, "start this through tests/benches/peers/run");
}

fn main() {
    LargeFleet::simulate_if_asked();
    agents::run_floor_if_asked();
    assert_isolated();

    if is_selected("agents") {
        agent_cost::compare();
    }
    if is_selected("job") {
        job::compare();
    }
    if is_selected("collectors") {
        collectors::compare();
    }
}
