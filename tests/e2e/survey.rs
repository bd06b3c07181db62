//! What a survey makes of nodes that fail.

use std::process::Command;

use rollcall_testbed::Behaviour::{HangUp, Refuse, Say, SayAndClose, Silent};
use rollcall_testbed::{Daemon, Fleet, SimulatedNode, finish};
use serde_json::Value;

use crate::{json, patiently, rollcall, rollcalld};

fn nodes(args: &[&str]) -> Vec<Value> {
    json(&rollcall(&[&["status", "--format", "json"], args].concat()).success())["nodes"]
        .as_array()
        .unwrap()
        .clone()
}

fn framed(body: &str) -> Vec<u8> {
    format!("Content-Length: {}\n\n{body}", body.len()).into()
}

#[test]
fn each_way_to_fail_is_down_with_its_reason_and_costs_the_others_nothing() {
    let cases = [
        (Refuse, "connection refused on port"),
        (Silent, "silent: connected, but no reply within 3s"),
        (HangUp, "closed the connection"),
        (
            Say(b"SSH-2.0-OpenSSH_9.2\r\n".into()),
            "speaks another protocol: it said \"SSH-2.0-OpenSSH_9.2\"",
        ),
        (
            Say(b"Content-Length: 500\n\n<xmlsysd>".into()),
            "stopped in mid-reply",
        ),
        (
            SayAndClose(b"Content-Length: 500\n\n<xmlsysd>".into()),
            "closed the connection in mid-reply",
        ),
        (
            Say(b"Content-Length: 99999999999\n\n".into()),
            "announced a reply of 99999999999 bytes",
        ),
        (
            Say(framed("<xmlsysd><status ready='true'/>")),
            "sent a bad reply: the document is cut off",
        ),
        (
            Say(framed("<xmlsysd>\x1b[2J</xmlsysd>")),
            "sent a bad reply: malformed XML",
        ),
        (
            SayAndClose(framed(
                "<xmlsysd><error code='busy'>too many</error></xmlsysd>",
            )),
            "refused to answer: too many",
        ),
    ];
    let failing = cases
        .iter()
        .map(|(behaviour, _)| SimulatedNode::that(behaviour.clone()));
    let fleet = Fleet::start(failing.chain([SimulatedNode::up(4, 4.0)]));
    let nodes = nodes(&["-w", &fleet.hosts(), "--timeout", "3"]);
    for (node, (_, reason)) in nodes.iter().zip(&cases) {
        assert!(
            node["state"] == "down" && node["reason"].as_str().unwrap().starts_with(reason),
            "{node}"
        );
        assert!(node["availability"].is_null());
    }
    assert_eq!(nodes[cases.len()]["state"], "up");
}

#[test]
fn a_daemon_that_denies_us_says_so() {
    let daemon = Daemon::start(rollcalld().args(["--allow", "192.0.2.0/24"]));
    let node = &nodes(&patiently(&daemon.address.to_string()))[0];
    assert_eq!(
        node["reason"],
        "refused to answer: 127.0.0.1 is not in the daemon's allow list, which holds for loopback too"
    );
}

#[test]
fn one_daemon_under_two_names_is_one_node() {
    let daemon = Daemon::start(&mut rollcalld());
    let nodes = nodes(&patiently(&format!(
        "localhost:{0},tcp://127.0.0.1:{0}",
        daemon.address.port()
    )));
    let [node] = &nodes[..] else {
        panic!("{nodes:?}")
    };
    assert_eq!(
        (&node["name"], &node["state"], &node["aliases"][0]),
        (&"localhost".into(), &"up".into(), &"127.0.0.1".into())
    );
}

fn states_with_few_descriptors(fleet: &Fleet, timeout: &str) -> Vec<String> {
    let status = [
        env!("CARGO_BIN_EXE_rollcall"),
        "status",
        "--format",
        "json",
        "--timeout",
        timeout,
        "-w",
        &fleet.hosts(),
    ];
    let output = finish(
        Command::new("sh")
            .args(["-c", "ulimit -n 48 && exec \"$@\"", "sh"])
            .args(status),
    )
    .success();
    json(&output)["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn more_nodes_than_descriptors_are_asked_in_waves() {
    let fleet = Fleet::start(vec![SimulatedNode::up(4, 4.0); 200]);
    assert_eq!(states_with_few_descriptors(&fleet, "60s"), vec!["up"; 200]);
}

#[test]
fn a_node_that_we_had_no_descriptor_for_is_unknown_and_not_down() {
    let fleet = Fleet::start(vec![SimulatedNode::that(Silent); 100]);
    let states = states_with_few_descriptors(&fleet, "1s");
    assert_eq!(
        (states[0].as_str(), &states[48..]),
        ("down", &vec!["unknown".to_owned(); 52][..])
    );
}
