//! `rollcall status` and `rollcall show`, and the flags that choose nodes.

use std::process::Stdio;

use rollcall_schemas::model::Cluster;
use rollcall_testbed::{Behaviour, Fleet, SimulatedNode, finish, finish_with_input};

use crate::{json, patiently, rollcall, rollcall_command};

fn mixed_fleet() -> Fleet {
    let drained = "<status ready='false'><drain reason='new disk'/></status><availability/>";
    let refusing = SimulatedNode::that(Behaviour::Refuse);
    Fleet::start([
        SimulatedNode::up(48, 45.9),
        refusing.clone(),
        refusing,
        SimulatedNode::answering(drained),
        SimulatedNode::up(4, 0.0),
    ])
}

fn output(fleet: &Fleet, args: &[&str]) -> String {
    let hosts = fleet.hosts();
    let (name, host) = (fleet.name(0), fleet.host(0));
    let text = rollcall(&[args, &patiently(&hosts)].concat()).success();
    text.replace(&name[..7], "127.NET")
        .replace(&format!("port {}", &host[name.len() + 1..]), "port PORT#")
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
    assert_eq!(output(&mixed_fleet(), &["status"]), expected);
}

#[test]
fn the_table_keeps_to_80_columns_and_a_nodes_text_stays_text() {
    let long = "=very long\u{9b}2J&#10;text ".repeat(12);
    let loud = format!(
        "<status><check name='c' state='failed' reason='{long}'/></status>
         <capability><cpu model='{long}' cores='4000000000'/></capability>
         <availability><cpu free_cores='1e300' load1='1e300'/></availability>"
    );
    let body = format!("<xmlsysd>{loud}</xmlsysd>");
    let loud = SimulatedNode::that(Behaviour::Say(
        format!("Content-Length: {}\n\n{body}", body.len()).into(),
    ));
    let fleet = Fleet::start((0..120).map(|index| {
        if index % 2 == 0 {
            loud.clone()
        } else {
            SimulatedNode::that(Behaviour::Refuse)
        }
    }));
    for args in [&["status"][..], &["show"]] {
        assert_eq!(
            output(&fleet, args)
                .lines()
                .find(|line| line.chars().count() > 80),
            None
        );
    }
    for args in [
        "status",
        "show",
        "status --format=json",
        "status --format=xml",
        "status --format=csv",
    ] {
        let text = output(&fleet, &args.split(' ').collect::<Vec<_>>());
        assert!(
            text.contains("very long") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{args}"
        );
    }
    assert!(output(&fleet, &["status", "--format=csv"]).contains(",'=very long"));
}

#[test]
fn json_xml_and_csv_hold_every_node() {
    let fleet = mixed_fleet();
    let nodes = &json(&output(&fleet, &["status", "--format", "json"]))["nodes"];
    assert_eq!(nodes[0]["availability"]["cpu"]["free_cores"], 45.9);
    for key in [
        "name",
        "state",
        "reason",
        "status",
        "capability",
        "availability",
    ] {
        assert!((0..5).all(|index| nodes[index].get(key).is_some()), "{key}");
    }
    let cluster =
        Cluster::from_xml(output(&fleet, &["status", "--format", "xml"]).as_bytes()).unwrap();
    assert_eq!(
        cluster
            .nodes
            .iter()
            .map(|node| node.state.as_str())
            .collect::<Vec<_>>(),
        ["up", "down", "down", "drained", "up"]
    );
    let csv = output(&fleet, &["status", "--format", "csv"]);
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
    let page = rollcall(&["show", &fleet.host(0), "--timeout=60s"]).success();
    assert!(
        page.starts_with(&format!("{}: up\n", fleet.name(0))),
        "{page}"
    );
    assert!(
        page.contains("    memory      total=64GiB, usable=64GiB, numa_nodes=2\n")
            && page.contains("flag_149 avx2"),
        "{page}"
    );
}

#[test]
fn with_no_hosts_this_machine_is_sampled_in_process() {
    let nodes = &json(&rollcall(&["status", "--format", "json"]).success())["nodes"];
    let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(
        (&nodes[0]["name"], &nodes[0]["state"]),
        (&hostname.trim().into(), &"up".into())
    );
    assert!(nodes[0]["availability"]["cpu"]["free_cores"].is_number());
    assert!(
        rollcall(&["status", "-x", hostname.trim()])
            .failure(2)
            .contains("leaves no host")
    );
}

#[test]
fn hosts_come_from_flags_and_files_and_else_from_the_environment() {
    let fleet = Fleet::start(vec![SimulatedNode::up(1, 1.0); 4]);
    let names = |args: &[&str], input: &str| -> Vec<String> {
        let mut command = rollcall_command();
        command
            .env("ROLLCALL_HOSTS", fleet.hosts())
            .args(["status", "--format=csv", "--timeout=60s"])
            .args(args);
        finish_with_input(&mut command, input)
            .success()
            .lines()
            .skip(1)
            .map(|line| line.split(',').next().unwrap().into())
            .collect()
    };
    assert_eq!(
        names(&["-x", &fleet.name(1)], ""),
        [0, 2, 3].map(|index| fleet.name(index))
    );
    let file = format!("\u{feff}# rack a\r\n{}\r\n{}", fleet.host(3), fleet.host(1));
    assert_eq!(
        names(&["-w", &fleet.host(1), "-f", "-"], &file),
        [1, 3].map(|index| fleet.name(index))
    );
}

#[test]
fn bad_usage_exits_2_and_says_what_is_valid() {
    let cases: [(&[&str], &str); 9] = [
        (&["stat"], "the commands are: status show top map"),
        (&["status", "--colour"], "the flags are: --format"),
        (&["status", "--format", "yaml"], "table, json, xml, csv"),
        (&["status", "-w", "n[3-1]"], "the range 3-1 runs backwards"),
        (
            &["status", "-w", "n[1-99999999999]"],
            "limit of 1000000 names",
        ),
        (&["status", "-w", ""], "the host list is empty"),
        (
            &["status", "-f", "/no/such/file"],
            "/no/such/file: No such file",
        ),
        (
            &["status", "-f", "/dev/zero"],
            "larger than the limit of 64 MiB",
        ),
        (&["status", "--timeout", "soon"], "such as 500ms"),
    ];
    for (args, hint) in cases {
        let message = rollcall(args).failure(2);
        assert!(message.contains(hint), "{message}");
    }
    assert!(
        finish(rollcall_command().env("ROLLCALL_HOSTS", "n[").arg("status"))
            .failure(2)
            .contains("ROLLCALL_HOSTS: 'n['")
    );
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
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
