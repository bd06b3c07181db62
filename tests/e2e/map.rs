//! `rollcall map`.

use rollcall_testbed::{Behaviour, Finished, Fleet, SimulatedNode, finish_with_input};

use crate::fixtures::client::{LONG_TIMEOUT, rollcall, rollcall_command, rollcall_on};
use crate::fixtures::text::{
    assert_contains, assert_ends_with, assert_starts_with, items, parse_json,
};

/// Nodes 1 to 3 have 8 cores, with 8, 3 and none free. Node 4 is down.
fn fleet() -> Fleet {
    Fleet::start([
        SimulatedNode::up(8, 7.8),
        SimulatedNode::up(8, 3.0),
        SimulatedNode::up(8, 0.1),
        SimulatedNode::that(Behaviour::Refuse),
    ])
}

/// Runs `map` on the fleet, whose addresses are random. So the nodes are `NODE1` to `NODE4` in the
/// flags, and `n1` to `n4` in the output.
fn map(fleet: &Fleet, flags: &str) -> Finished {
    let first_name = fleet.name(0);
    let network = first_name.trim_end_matches('1');
    let line = format!("map {}", flags.replace("NODE", network));
    let finished = rollcall_on(&fleet.hosts(), &line);
    Finished {
        code: finished.code,
        stdout: finished.stdout.replace(network, "n"),
        stderr: finished.stderr.replace(network, "n"),
    }
}

#[test]
fn ranks_go_to_the_free_cores_of_nodes_that_are_up() {
    let fleet = fleet();
    let cases = [
        ("-n 10", "n1 slots=8\nn2 slots=2\n"),
        ("--all-cpus", "n1 slots=8\nn2 slots=3\n"),
        ("-n 2..100 --cores 3 --format list", "n1\nn1\nn2\n"),
        ("-n 4 --mem 20G", "n1 slots=2\nn2 slots=2\n"),
        ("-n 2 -x NODE1 --format beomap", "1:1\n"),
        ("--all-nodes", "n1 slots=1\nn2 slots=1\n"),
    ];
    for (flags, hostfile) in cases {
        assert_eq!(map(&fleet, flags).success(), hostfile, "{flags}");
    }
}

#[test]
fn explanations_go_to_standard_error() {
    let finished = map(&fleet(), "-n 5 --explain");
    let lines: Vec<_> = finished.stderr.lines().collect();
    assert_eq!(lines[0], "n1: takes 5 ranks, with room for 8");
    assert_eq!(lines[1], "n2: fits, but was not needed");
    assert_eq!(lines[2], "n3: 0 of 8 cores free, 1 asked");
    assert_starts_with(lines[3], "n4: down: connection refused");
    assert_eq!(finished.success(), "n1 slots=5\n");
}

#[test]
fn not_now_exits_3_and_never_exits_4() {
    let fleet = fleet();
    let not_now = map(&fleet, "-n 12");
    assert_eq!(not_now.stdout, "");
    let last_line = "rollcall: 12 ranks cannot be placed now: there is room for 11\n";
    assert_ends_with(&not_now.failure(3), last_line);

    // Nothing is known of the node that is down, so any request might fit once it is back.
    map(&fleet, "-n 1000").failure(3);
    map(&fleet, "-n 24 -x NODE4").failure(3);

    let too_many = map(&fleet, "-n 25 -x NODE4").failure(4);
    assert_contains(
        &too_many,
        "25 ranks can never fit: even idle, these nodes have room for 24",
    );
    let too_large = map(&fleet, "--mem 65G -x NODE4").failure(4);
    assert_starts_with(
        &too_large,
        "n[1-3]: has 64 GiB of usable memory, 65 GiB asked\n",
    );
    rollcall(&["map", "--cores", "100000"]).failure(4);
}

#[test]
fn json_gives_the_reasons_also_when_nothing_fits() {
    let fleet = fleet();
    let placed = parse_json(&map(&fleet, "-n 11 --format json").success());
    assert_eq!(placed["nodes"][1]["slots"], 3);
    assert_eq!(placed["rejected"][1]["code"], "down");

    let refused = parse_json(&map(&fleet, "-n 12 --format json").stdout);
    assert_eq!(refused["error"]["code"], "not_now");
    assert_eq!(items(&refused["rejected"]).len(), 4);
}

#[test]
fn a_slot_limit_in_the_host_list_holds() {
    let fleet = fleet();
    let host_list = format!("{} slots=2\n", fleet.host(0));
    let mut command = rollcall_command();
    command.args(["map", "--all-cpus", LONG_TIMEOUT, "-f", "-"]);
    let hostfile = finish_with_input(&mut command, host_list).success();
    assert_eq!(hostfile, format!("{} slots=2\n", fleet.name(0)));
}

#[test]
fn a_bad_request_exits_2_with_a_hint() {
    let cases = [
        ("-n0", "from 1 to"),
        ("-n8..4", "MIN is above MAX"),
        ("--mem=8", "write 8M or 8G"),
        ("--format=pbs", "openmpi, mpich, list"),
    ];
    for (flag, hint) in cases {
        assert_contains(&rollcall(&["map", flag]).failure(2), hint);
    }
}
