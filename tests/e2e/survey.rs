//! What a survey makes of nodes that fail.

use std::process::Command;

use rollcall_testbed::Behaviour::{HangUp, Refuse, Say, SayAndClose, Silent};
use rollcall_testbed::{Daemon, Fleet, SimulatedNode, finish};

use crate::fixtures::client::{ROLLCALL, nodes_of, rollcall};
use crate::fixtures::daemon::rollcalld;
use crate::fixtures::text::{assert_starts_with, framed, items, parse_json, string};

#[test]
fn each_way_to_fail_is_down_with_its_reason_and_costs_the_others_nothing() {
    let ssh_greeting = b"SSH-2.0-OpenSSH_9.2\r\n";
    let half_a_reply = b"Content-Length: 500\n\n<xmlsysd>";
    let huge_header = b"Content-Length: 99999999999\n\n";
    let unclosed = framed("<xmlsysd><status ready='true'/>");
    let with_escape = framed("<xmlsysd>\x1b[2J</xmlsysd>");
    let busy = framed("<xmlsysd><error code='busy'>too many</error></xmlsysd>");
    let cases = [
        (Refuse, "connection refused on port"),
        (Silent, "silent: connected, but no reply within 3s"),
        (HangUp, "closed the connection"),
        (
            Say(ssh_greeting.into()),
            "speaks another protocol: it said \"SSH-2.0-OpenSSH_9.2\"",
        ),
        (Say(half_a_reply.into()), "stopped in mid-reply"),
        (
            SayAndClose(half_a_reply.into()),
            "closed the connection in mid-reply",
        ),
        (
            Say(huge_header.into()),
            "announced a reply of 99999999999 bytes",
        ),
        (Say(unclosed), "sent a bad reply: the document is cut off"),
        (Say(with_escape), "sent a bad reply: malformed XML"),
        (SayAndClose(busy), "refused to answer: too many"),
    ];
    let failing = cases
        .iter()
        .map(|(behaviour, _)| SimulatedNode::that(behaviour.clone()));
    let fleet = Fleet::start(failing.chain([SimulatedNode::up(4, 4.0)]));

    let output = rollcall(&[
        "status",
        "--format=json",
        "-w",
        &fleet.hosts(),
        "--timeout",
        "3",
    ]);
    let nodes = &parse_json(&output.success())["nodes"];
    for (node, (_, reason)) in items(nodes).iter().zip(&cases) {
        assert_eq!(node["state"], "down", "{node}");
        assert_starts_with(string(&node["reason"]), reason);
        assert!(node["availability"].is_null());
    }
    assert_eq!(nodes[cases.len()]["state"], "up");
}

#[test]
fn a_daemon_that_denies_us_says_so() {
    let daemon = Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]));
    let nodes = nodes_of(&daemon.address.to_string());
    let refusal = "127.0.0.1 is not in the daemon's allow list, which holds for loopback too";
    assert_eq!(nodes[0]["reason"], format!("refused to answer: {refusal}"));
}

#[test]
fn one_daemon_under_two_names_is_one_node() {
    let daemon = Daemon::start(&mut rollcalld());
    let port = daemon.address.port();
    let nodes = nodes_of(&format!("localhost:{port},tcp://127.0.0.1:{port}"));
    assert_eq!(items(&nodes).len(), 1, "{nodes}");
    assert_eq!(nodes[0]["name"], "localhost");
    assert_eq!(nodes[0]["state"], "up");
    assert_eq!(nodes[0]["aliases"][0], "127.0.0.1");
}

/// The nodes' states, as a `rollcall` that may have 48 descriptors finds them.
fn states_with_few_descriptors(fleet: &Fleet, timeout: &str) -> Vec<String> {
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -n 48 && exec \"$@\"", "sh"])
        .args([ROLLCALL, "status", "--format=json"])
        .args(["--timeout", timeout, "-w", &fleet.hosts()]);
    let status = parse_json(&finish(&mut limited).success());
    items(&status["nodes"])
        .iter()
        .map(|node| string(&node["state"]).to_owned())
        .collect()
}

#[test]
fn more_nodes_than_descriptors_are_asked_in_waves() {
    let fleet = Fleet::start(vec![SimulatedNode::up(4, 4.0); 200]);
    assert_eq!(states_with_few_descriptors(&fleet, "60s"), ["up"; 200]);
}

#[test]
fn a_node_that_we_had_no_descriptor_for_is_unknown_and_not_down() {
    let fleet = Fleet::start(vec![SimulatedNode::that(Silent); 100]);
    let states = states_with_few_descriptors(&fleet, "1s");
    assert_eq!(states[0], "down");
    assert_eq!(states[48..], ["unknown"; 52]);
}
