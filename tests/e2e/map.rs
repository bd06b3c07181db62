//! `rollcall map`.

use rollcall_testbed::{Behaviour, Finished, Fleet, SimulatedNode};

use crate::{json, patiently, rollcall};

/// Nodes 1 to 3 have 8 cores, with 8, 3 and none free. Node 4 is down.
fn fleet() -> Fleet {
    Fleet::start([
        SimulatedNode::up(8, 7.8),
        SimulatedNode::up(8, 3.0),
        SimulatedNode::up(8, 0.1),
        SimulatedNode::that(Behaviour::Refuse),
    ])
}

fn map(fleet: &Fleet, args: &str) -> Finished {
    let (hosts, network) = (fleet.hosts(), &fleet.name(0)[..10]);
    let args = args.replace("NODE", network);
    let mut finished = rollcall(
        &[
            &["map"],
            &patiently(&hosts)[..],
            &args.split(' ').collect::<Vec<_>>(),
        ]
        .concat(),
    );
    [&mut finished.stdout, &mut finished.stderr]
        .into_iter()
        .for_each(|text| *text = text.replace(network, "n"));
    finished
}

#[test]
fn ranks_go_to_the_free_cores_of_nodes_that_are_up() {
    let fleet = fleet();
    assert_eq!(map(&fleet, "-n 10").success(), "n1 slots=8\nn2 slots=2\n");
    assert_eq!(
        map(&fleet, "--all-cpus").success(),
        "n1 slots=8\nn2 slots=3\n"
    );
    assert_eq!(
        map(&fleet, "-n 2..100 --cores 3 --format list").success(),
        "n1\nn1\nn2\n"
    );
    assert_eq!(
        map(&fleet, "-n 4 --mem 20G").success(),
        "n1 slots=2\nn2 slots=2\n"
    );
    assert_eq!(
        map(&fleet, "-n 2 -x NODE1 --format beomap").success(),
        "1:1\n"
    );
    assert_eq!(
        map(&fleet, "--all-nodes").success(),
        "n1 slots=1\nn2 slots=1\n"
    );
}

#[test]
fn explanations_go_to_standard_error() {
    let finished = map(&fleet(), "-n 5 --explain");
    let lines: Vec<_> = finished.stderr.lines().collect();
    assert_eq!(
        lines[..3],
        [
            "n1: takes 5 ranks, with room for 8",
            "n2: fits, but was not needed",
            "n3: 0 of 8 cores free, 1 asked"
        ]
    );
    assert!(lines[3].starts_with("n4: down: connection refused"));
    assert_eq!(finished.success(), "n1 slots=5\n");
}

#[test]
fn not_now_exits_3_and_never_exits_4() {
    let fleet = fleet();
    let not_now = map(&fleet, "-n 12");
    assert_eq!(not_now.stdout, "");
    assert!(
        not_now
            .failure(3)
            .ends_with("rollcall: 12 ranks cannot be placed now: there is room for 11\n")
    );
    map(&fleet, "-n 1000").failure(3);
    map(&fleet, "-n 24 -x NODE4").failure(3);
    assert!(
        map(&fleet, "-n 25 -x NODE4")
            .failure(4)
            .contains("25 ranks can never fit: even idle, these nodes have room for 24")
    );
    assert!(
        map(&fleet, "--mem 65G -x NODE4")
            .failure(4)
            .starts_with("n[1-3]: has 64 GiB of usable memory, 65 GiB asked\n")
    );
    rollcall(&["map", "--cores", "100000"]).failure(4);
}

#[test]
fn json_gives_the_reasons_also_when_nothing_fits() {
    let fleet = fleet();
    let placed = json(&map(&fleet, "-n 11 --format json").success());
    assert_eq!(
        (&placed["nodes"][1]["slots"], &placed["rejected"][1]["code"]),
        (&3.into(), &"down".into())
    );
    let refused = json(&map(&fleet, "-n 12 --format json").stdout);
    assert_eq!(
        (
            &refused["error"]["code"],
            refused["rejected"].as_array().unwrap().len()
        ),
        (&"not_now".into(), 4)
    );
}

#[test]
fn a_slot_limit_in_the_host_list_holds() {
    let fleet = fleet();
    let file = format!("{} slots=2\n", fleet.host(0));
    let mut command = crate::rollcall_command();
    let hostfile = rollcall_testbed::finish_with_input(
        command.args(["map", "--all-cpus", "--timeout=60s", "-f", "-"]),
        file,
    );
    assert_eq!(hostfile.success(), format!("{} slots=2\n", fleet.name(0)));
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
        let message = rollcall(&["map", flag]).failure(2);
        assert!(message.contains(hint), "{message}");
    }
}
