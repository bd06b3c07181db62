//! `rollcall doctor`.

use rollcall_testbed::{Behaviour, Fleet, SimulatedNode};

use crate::{json, patiently, rollcall};

fn node(recent: &str, status: &str) -> SimulatedNode {
    SimulatedNode::answering(&format!(
        "{status}<capability><cpu model='A' cores='8'/><benchmark name='triad.node' unit='GB/s' recent='{recent}'/></capability>"
    ))
}

#[test]
fn it_prints_findings_suspects_or_drain_commands_and_exits_1() {
    let sound = node("100 101 99", "<status ready='true'/>");
    let failing = node(
        "100 100 100",
        "<status><check name='x' state='failed' reason=\"'; reboot\"/></status>",
    );
    let fleet = Fleet::start([
        node("70 70 70", "<status ready='true'/>"),
        failing,
        SimulatedNode::that(Behaviour::Refuse),
        sound.clone(),
        sound,
    ]);
    let doctor = |format: &str| {
        let finished = rollcall(
            &[
                &["doctor", "--format", format],
                &patiently(&fleet.hosts())[..],
            ]
            .concat(),
        );
        assert_eq!(finished.code, Some(1));
        finished.stdout.replace(&fleet.name(0)[..7], "127.NET")
    };
    let text = doctor("text");
    assert!(
        text.starts_with(
            "127.NET.0.1: memory bandwidth 30% under its 3 like nodes, three runs in a row\n"
        ),
        "{text}"
    );
    assert!(
        text.matches("\n  next: ").count() == 3 && text.ends_with("5 nodes: 3 findings\n"),
        "{text}"
    );
    assert_eq!(json(&doctor("json"))["findings"][2]["kind"], "down");
    assert_eq!(doctor("nodeset"), "127.NET.0.[1-3]\n");
    assert_eq!(
        doctor("scontrol").lines().nth(1).unwrap(),
        "scontrol update NodeName='127.NET.0.2' State=DRAIN Reason='rollcall doctor: failed_check'"
    );
    assert!(
        rollcall(&["doctor", "-w", &fleet.host(3), "--timeout=60s"])
            .success()
            .contains("nothing found")
    );
}

#[test]
fn a_node_whose_clock_is_off_stays_up_and_is_a_finding() {
    let fleet = Fleet::start([SimulatedNode::answering(
        "<system><time unix_ms='1000'/></system><status ready='true'/>",
    )]);
    assert!(
        rollcall(&["status", "-w", &fleet.hosts(), "--timeout=60s"])
            .success()
            .contains("1 up")
    );
    assert!(
        rollcall(&["doctor", "-w", &fleet.hosts(), "--timeout=60s"])
            .stdout
            .contains("s behind this machine's")
    );
}
