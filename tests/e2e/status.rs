//! `rollcall status` and `rollcall show`, and the flags that choose nodes.

use std::process::Stdio;

use rollcall_schemas::model::Cluster;
use rollcall_testbed::{Behaviour, Fleet, SimulatedNode, finish, finish_with_input};

use crate::fixtures::client::{LONG_TIMEOUT, rollcall, rollcall_command, rollcall_on};
use crate::fixtures::text::{assert_contains, assert_starts_with, framed, parse_json};

fn mixed_fleet() -> Fleet {
    let drained = "<status ready='false'><drain reason='new disk'/></status><availability/>";
    Fleet::start([
        SimulatedNode::up(48, 45.9),
        SimulatedNode::that(Behaviour::Refuse),
        SimulatedNode::that(Behaviour::Refuse),
        SimulatedNode::answering(drained),
        SimulatedNode::up(4, 0.0),
    ])
}

/// What a command prints of the fleet. Its network and its port are random, so they are written
/// as `127.NET` and `PORT#`, which are just as wide.
fn output_of(fleet: &Fleet, line: &str) -> String {
    let host = fleet.host(0);
    let network = &host[.."127.NET".len()];
    let (_, port) = host.rsplit_once(':').unwrap();
    rollcall_on(&fleet.hosts(), line)
        .success()
        .replace(network, "127.NET")
        .replace(&format!("port {port}"), "port PORT#")
}

#[test]
fn the_table_has_units_folded_failures_and_totals() {
    let expected = "\
NODE             STATE    CORES  FREE  LOAD  MEMORY    FREE  CPU
127.NET.0.1      up          48  45.9  0.25  64 GiB  48 GiB  Simulated CPU
127.NET.0.4      drained      -     -     -       -       -
  new disk
127.NET.0.5      up           4   0.0  0.25  64 GiB  48 GiB  Simulated CPU
127.NET.0.[2-3]  down     connection refused on port PORT#; is rollcalld
                          running? (ssh:// needs no daemon)
5 nodes: 2 up, 1 drained, 2 down; free: 45.9 of 52 cores, 96 GiB of 128 GiB
";
    assert_eq!(output_of(&mixed_fleet(), "status"), expected);
}

/// A node whose figures are huge, and whose texts are long, hold a terminal's escape sequence and
/// a line feed, and start as a spreadsheet's formula does.
fn unruly_node() -> SimulatedNode {
    let text = "=very long\u{9b}2J&#10;text ".repeat(12);
    SimulatedNode::that(Behaviour::Say(framed(&format!(
        "<xmlsysd>
           <status><check name='c' state='failed' reason='{text}'/></status>
           <capability><cpu model='{text}' cores='4000000000'/></capability>
           <availability><cpu free_cores='1e300' load1='1e300'/></availability>
         </xmlsysd>"
    ))))
}

#[test]
fn the_table_keeps_to_80_columns_and_a_nodes_text_stays_text() {
    // Every other node is down, so that their names do not fold into a short range.
    let mut nodes = Vec::new();
    for _ in 0..60 {
        nodes.push(unruly_node());
        nodes.push(SimulatedNode::that(Behaviour::Refuse));
    }
    let fleet = Fleet::start(nodes);

    for command in ["status", "show"] {
        for line in output_of(&fleet, command).lines() {
            assert!(line.chars().count() <= 80, "{command}: {line}");
        }
    }
    let commands = [
        "status",
        "show",
        "status --format=json",
        "status --format=xml",
        "status --format=csv",
    ];
    for command in commands {
        let output = output_of(&fleet, command);
        assert_contains(&output, "very long");
        let has_control_character = output.contains(|c: char| c.is_control() && c != '\n');
        assert!(!has_control_character, "{command}");
    }
    assert_contains(&output_of(&fleet, "status --format=csv"), ",'=very long");
}

#[test]
fn json_xml_and_csv_hold_every_node() {
    let fleet = mixed_fleet();
    let nodes = &parse_json(&output_of(&fleet, "status --format json"))["nodes"];
    assert_eq!(nodes[0]["availability"]["cpu"]["free_cores"], 45.9);
    let keys = [
        "name",
        "state",
        "reason",
        "status",
        "capability",
        "availability",
    ];
    for index in 0..5 {
        for key in keys {
            assert!(nodes[index].get(key).is_some(), "{key} of node {index}");
        }
    }

    let xml = output_of(&fleet, "status --format xml");
    let cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
    let states: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| node.state.as_str())
        .collect();
    assert_eq!(states, ["up", "down", "down", "drained", "up"]);

    let csv = output_of(&fleet, "status --format csv");
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!(
        lines[0],
        "name,state,reason,usable_cores,free_cores,load1,usable_bytes,available_bytes,model"
    );
    assert_eq!(
        lines[1],
        "127.NET.0.1,up,,48,45.9,0.25,68719476736,51539607552,Simulated CPU"
    );
    assert_eq!(lines[4], "127.NET.0.4,drained,new disk,,,,,,");
}

#[test]
fn show_gives_every_field_in_human_units() {
    let fleet = mixed_fleet();
    let page = rollcall(&["show", &fleet.host(0), LONG_TIMEOUT]).success();
    assert_starts_with(&page, &format!("{}: up\n", fleet.name(0)));
    assert_contains(
        &page,
        "    memory      total=64GiB, usable=64GiB, numa_nodes=2\n",
    );
    assert_contains(&page, "flag_149 avx2");
}

#[test]
fn with_no_hosts_this_machine_is_sampled_in_process() {
    let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let hostname = hostname.trim();

    let status = parse_json(&rollcall(&["status", "--format", "json"]).success());
    let node = &status["nodes"][0];
    assert_eq!(node["name"], hostname);
    assert_eq!(node["state"], "up");
    assert!(node["availability"]["cpu"]["free_cores"].is_number());

    let message = rollcall(&["status", "-x", hostname]).failure(2);
    assert_contains(&message, "leaves no host");
}

/// The nodes that `status` lists while `ROLLCALL_HOSTS` names the whole fleet.
fn listed_names(fleet: &Fleet, flags: &[&str], input: &str) -> Vec<String> {
    let mut command = rollcall_command();
    command
        .env("ROLLCALL_HOSTS", fleet.hosts())
        .args(["status", "--format=csv", LONG_TIMEOUT])
        .args(flags);
    let csv = finish_with_input(&mut command, input).success();
    let rows = csv.lines().skip(1);
    rows.map(|row| row.split(',').next().unwrap().to_owned())
        .collect()
}

#[test]
fn hosts_come_from_flags_and_files_and_else_from_the_environment() {
    let fleet = Fleet::start(vec![SimulatedNode::up(1, 1.0); 4]);
    let names = listed_names(&fleet, &["-x", &fleet.name(1)], "");
    assert_eq!(names, [fleet.name(0), fleet.name(2), fleet.name(3)]);

    let windows_file = format!("\u{feff}# rack a\r\n{}\r\n{}", fleet.host(3), fleet.host(1));
    let names = listed_names(&fleet, &["-w", &fleet.host(1), "-f", "-"], &windows_file);
    assert_eq!(names, [fleet.name(1), fleet.name(3)]);
}

#[test]
fn bad_usage_exits_2_and_says_what_is_valid() {
    let message = rollcall(&["stat"]).failure(2);
    assert_contains(&message, "the commands are: status show top map");
    let message = rollcall(&["status", "--colour"]).failure(2);
    assert_contains(&message, "the flags are: --format");

    let bad_values = [
        ("--format", "yaml", "table, json, xml, csv"),
        ("-w", "n[3-1]", "the range 3-1 runs backwards"),
        ("-w", "n[1-99999999999]", "limit of 1000000 names"),
        ("-w", "", "the host list is empty"),
        ("-f", "/no/such/file", "/no/such/file: No such file"),
        ("-f", "/dev/zero", "larger than the limit of 64 MiB"),
        ("--timeout", "soon", "such as 500ms"),
    ];
    for (flag, value, hint) in bad_values {
        assert_contains(&rollcall(&["status", flag, value]).failure(2), hint);
    }

    let message = finish(rollcall_command().env("ROLLCALL_HOSTS", "n[").arg("status")).failure(2);
    assert_contains(&message, "ROLLCALL_HOSTS: 'n['");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = rollcall_command()
        .arg("status")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert_eq!(output.stderr, b"");
}
