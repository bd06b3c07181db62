//! What a survey makes of nodes that fail, or that are pending.

use std::process::Command;
use std::thread::{self, JoinHandle};

use rollcall_collector::{Options, survey};
use rollcall_schemas::model::{Cluster, NodeState};
use rollcall_testbed::Behaviour::{HangUp, Refuse, Say, SayAndClose, Silent};
use rollcall_testbed::{
    Daemon, Fleet, Machine, PATIENCE, Running, SimulatedNode, finish, wait_for, wait_until,
};

use crate::fixtures::client::{ROLLCALL, nodes_of, rollcall, rollcall_command};
use crate::fixtures::daemon::{plugin_table, rollcalld, rollcalld_with_config, status_of};
use crate::fixtures::text::{
    assert_contains, assert_starts_with, framed, items, parse_json, string,
};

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

/// Starts a survey on a thread of its own. No node is too slow for its timeout.
fn start_survey(hosts: &str, options: Options) -> JoinHandle<Cluster> {
    let hosts = hosts.parse().unwrap();
    let options = options.timeout(PATIENCE);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    thread::spawn(move || runtime.block_on(survey(&hosts, &options)))
}

/// A node with a check that is pending, and with these attributes in its status.
fn pending_node(attributes: &str) -> SimulatedNode {
    SimulatedNode::answering(&format!(
        "<status {attributes}><unavailable source='slow' code='pending'/></status>"
    ))
}

#[test]
fn only_a_pending_node_is_asked_again_and_the_others_once_at_the_end() {
    let mut nodes = vec![SimulatedNode::up(4, 4.0); 20];
    nodes[0] = pending_node("");
    let fleet = Fleet::start(nodes);
    let survey = start_survey(&fleet.hosts(), Options::default().patience(PATIENCE));

    // The pauses between so many rounds add up to over a second.
    wait_until("many rounds", || fleet.replies_sent(0) >= 10);
    fleet.change(1, |node| *node = SimulatedNode::up(4, 1.0));
    fleet.change(0, |node| *node = SimulatedNode::up(4, 4.0));

    let nodes = survey.join().unwrap().nodes;
    assert!(nodes.iter().all(|node| node.state == NodeState::Up));
    assert_eq!(nodes[1].free_cores(), Some(1.0));
    for index in 1..20 {
        assert_eq!(fleet.replies_sent(index), 2);
    }
}

#[test]
fn a_node_with_gpus_is_kept_reading_them_while_another_is_waited_for() {
    let with_gpu = "<status ready='true'/><capability><gpu uuid='GPU-0'/></capability>";
    let fleet = Fleet::start([pending_node(""), SimulatedNode::answering(with_gpu)]);
    let survey = start_survey(&fleet.hosts(), Options::default().patience(PATIENCE));
    wait_until("another question", || fleet.replies_sent(1) >= 2);
    assert!(!survey.is_finished());
    fleet.change(0, |node| *node = SimulatedNode::up(4, 4.0));
    survey.join().unwrap();
}

#[test]
fn a_node_that_has_long_been_pending_is_waited_for_only_with_a_patience_that_was_set() {
    let fleet = Fleet::start([pending_node("pending_s='15'")]);
    let hosts = fleet.hosts();
    start_survey(&hosts, Options::default()).join().unwrap();
    assert_eq!(fleet.replies_sent(0), 1);

    let survey = start_survey(&hosts, Options::default().patience(PATIENCE));
    wait_until("more rounds", || fleet.replies_sent(0) >= 3);
    fleet.change(0, |node| *node = SimulatedNode::up(4, 4.0));
    assert_eq!(survey.join().unwrap().nodes[0].state, NodeState::Up);
}

#[test]
fn a_daemon_says_how_long_it_has_been_pending_and_is_asked_again_on_one_connection() {
    let machine = Machine::new(1);
    let waits_for_go = "until [ -e go ]; do sleep 0.05; done";
    let config = plugin_table("slow", "check", waits_for_go, "timeout = '60s'");
    let daemon = Daemon::start(rollcalld_with_config(&machine, &config).args(["-v", "1"]));
    let mut peer = daemon.connect();

    let address = daemon.address.to_string();
    let survey = start_survey(&address, Options::default().patience(PATIENCE));
    wait_for("two seconds of pending", || {
        let status = peer.send("send status\n").document().status?;
        status.pending_s.filter(|seconds| *seconds >= 2)
    });
    machine.write("go", "");
    assert_eq!(survey.join().unwrap().nodes[0].state, NodeState::Up);

    // One connection is this test's own, and the survey closes its first.
    let log = daemon.process.stderr();
    assert!(
        (2..=3).contains(&log.matches("has connected").count()),
        "{log}"
    );
    assert_eq!(status_of(&daemon).pending_s, None);
}

/// A node of four free cores, and a larger one whose probe is pending.
fn fleet_with_a_pending_probe() -> Fleet {
    let larger = SimulatedNode::answering(
        "<status ready='true'/>
         <capability><cpu cores='8'/><unavailable source='slow' code='pending'/></capability>
         <availability><cpu free_cores='8'/></availability>",
    );
    Fleet::start([SimulatedNode::up(4, 4.0), larger])
}

#[test]
fn a_map_that_fits_without_a_pending_node_leaves_it_out() {
    let fleet = fleet_with_a_pending_probe();
    // Had the patience run out instead, the larger node would be up, and would get the ranks.
    let hostfile = rollcall(&["map", "-n", "4", "-w", &fleet.hosts()]).success();
    assert_eq!(hostfile, format!("{} slots=4\n", fleet.name(0)));
    assert!(fleet.replies_sent(1) < 20, "{}", fleet.replies_sent(1));
}

#[test]
fn a_map_that_has_a_use_for_a_pending_node_waits_for_it() {
    for ranks in ["12", "1..12"] {
        let fleet = fleet_with_a_pending_probe();
        let mut command = rollcall_command();
        let mut map = Running::start(command.args(["map", "-n", ranks, "-w", &fleet.hosts()]));
        // The pauses between so many rounds add up to over a second.
        wait_until("many rounds", || fleet.replies_sent(1) >= 10);
        fleet.change(1, |node| *node = SimulatedNode::up(8, 8.0));
        assert_contains(&map.finish().success(), " slots=8");
    }
}
