//! `rollcall status --view`, `--sort` and `--every`.

use rollcall_testbed::{Behaviour, Fleet, Machine, SimulatedNode};

use crate::{daemon_on, json, patiently, rollcall};

fn fleet() -> Fleet {
    let busy = SimulatedNode::answering(
        "<status ready='true'/>
         <capability><cpu usable_cores='8'/><memory usable_bytes='4096' swap_bytes='3072'/>
           <link name='ib0' state='active' speed_mbit='100000'/><link name='ib1' state='down' speed_mbit='200000'/>
         </capability>
         <availability><cpu free_cores='1.5' free_core_ids='0,7' pressure='0.25'/>
           <memory available_bytes='1024' swap_free_bytes='1024' swap_in_bytes_per_s='2048'/>
           <network rx_bytes_per_s='1048576'/><storage busy='0.5'/>
           <scratch path='=cmd' free_bytes='1024'/><hung_mount path='/home'/>
         </availability>",
    );
    Fleet::start([
        busy,
        SimulatedNode::that(Behaviour::Refuse),
        SimulatedNode::up(48, 40.0),
    ])
}

fn status(hosts: &str, args: &str) -> String {
    rollcall(
        &[
            &["status"],
            &args.split(' ').collect::<Vec<_>>()[..],
            &patiently(hosts),
        ]
        .concat(),
    )
    .success()
}

#[test]
fn each_view_has_its_figures() {
    let fleet = fleet();
    for (view, expected) in [
        ("load", "up 8 1.5 - 25% - - 0,7"),
        ("memory", "up 4 KiB 1 KiB 2 KiB 2 KiB/s - -"),
        ("net", "up 1 MiB/s - - 100000 ib0"),
        ("disk", "up - - 50% - 1 KiB =cmd not responding: /home"),
    ] {
        let table = status(&fleet.hosts(), &format!("--view {view}"));
        assert!(
            table
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(expected),
            "{table}"
        );
    }
    assert!(
        status(&fleet.hosts(), "--view disk --format csv")
            .contains(",not responding: /home,,,0.5,,1024,'=cmd\n")
    );
}

#[test]
fn sorting_puts_the_unknown_last() {
    let fleet = fleet();
    let order = |args: &str| -> Vec<String> {
        let nodes = json(&status(
            &fleet.hosts(),
            &format!("--format json --sort {args}"),
        ));
        nodes["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["name"].as_str().unwrap().into())
            .collect()
    };
    assert_eq!(
        order("free_cores"),
        [2, 0, 1].map(|index| fleet.name(index))
    );
    assert_eq!(
        order("free --reverse"),
        [0, 2, 1].map(|index| fleet.name(index))
    );
    assert!(
        rollcall(&["status", "--sort", "colour"])
            .failure(2)
            .contains("its columns are: name state")
    );
}

#[test]
fn every_logs_to_csv_with_one_header_or_to_json_lines() {
    let fleet = fleet();
    let csv = status(&fleet.hosts(), "--every 10ms --count 3 --format csv");
    assert!(
        csv.starts_with("time,name,state,")
            && csv.lines().skip(1).all(|line| line.starts_with("20"))
    );
    assert_eq!(csv.lines().count(), 10);
    let log: Vec<_> = status(&fleet.hosts(), "--every 10ms --count 2 --format json")
        .lines()
        .map(json)
        .collect();
    assert!(
        log.len() == 2
            && log[0]["time"].as_str() < log[1]["time"].as_str()
            && log[1]["nodes"][1]["state"] == "down"
    );
    assert!(
        rollcall(&["status", "--every=1s", "--format=xml"])
            .failure(2)
            .contains("one document")
    );
}

#[test]
fn jobs_are_the_processes_at_work() {
    let machine = Machine::new(1);
    machine.add_process(10, 0, "asleep");
    machine.add_process(20, 0, "");
    machine.write(
        "proc/20/stat",
        "20 (\x1b[2Jsolver) R 1 0 0 0 0 0 0 0 0 0 90000 0 0 0 20 0 1 0 0 0 256\n",
    );
    let table = status(&daemon_on(&machine).address.to_string(), "--view jobs");
    assert!(
        table.contains("0.90")
            && table.contains("16m40s  \u{fffd}[2Jsolver")
            && !table.contains("asleep"),
        "{table}"
    );
}
