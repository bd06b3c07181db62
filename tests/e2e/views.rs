//! `rollcall status --view`, `--sort` and `--every`.

use rollcall_testbed::{Behaviour, Fleet, Machine, SimulatedNode};

use crate::fixtures::client::{rollcall, rollcall_on};
use crate::fixtures::daemon::daemon_on;
use crate::fixtures::text::{
    assert_contains, assert_lacks, assert_starts_with, items, parse_json, single_spaced, string,
};

/// A busy node, one that is down, and one with 40 free cores.
fn fleet() -> Fleet {
    let busy = SimulatedNode::answering(
        "<status ready='true'/>
         <capability>
           <cpu usable_cores='8'/>
           <memory usable_bytes='4096' swap_bytes='3072'/>
           <link name='ib0' state='active' speed_mbit='100000'/>
           <link name='ib1' state='down' speed_mbit='200000'/>
         </capability>
         <availability>
           <cpu free_cores='1.5' free_core_ids='0,7' pressure='0.25'/>
           <memory available_bytes='1024' swap_free_bytes='1024' swap_in_bytes_per_s='2048'/>
           <network rx_bytes_per_s='1048576'/>
           <storage busy='0.5'/>
           <scratch path='=cmd' free_bytes='1024'/>
           <hung_mount path='/home'/>
         </availability>",
    );
    Fleet::start([
        busy,
        SimulatedNode::that(Behaviour::Refuse),
        SimulatedNode::up(48, 40.0),
    ])
}

fn status(fleet: &Fleet, flags: &str) -> String {
    rollcall_on(&fleet.hosts(), &format!("status {flags}")).success()
}

#[test]
fn each_view_has_its_figures() {
    let fleet = fleet();
    let rows_of_the_busy_node = [
        ("load", "up 8 1.5 - 25% - - 0,7"),
        ("memory", "up 4 KiB 1 KiB 2 KiB 2 KiB/s - -"),
        ("net", "up 1 MiB/s - - 100000 ib0"),
        ("disk", "up - - 50% - 1 KiB =cmd not responding: /home"),
    ];
    for (view, row) in rows_of_the_busy_node {
        let table = status(&fleet, &format!("--view {view}"));
        assert_contains(&single_spaced(&table), row);
    }
    let csv = status(&fleet, "--view disk --format csv");
    assert_contains(&csv, ",not responding: /home,,,0.5,,1024,'=cmd\n");
}

fn names_in_order(fleet: &Fleet, flags: &str) -> Vec<String> {
    let output = parse_json(&status(fleet, &format!("--format json {flags}")));
    items(&output["nodes"])
        .iter()
        .map(|node| string(&node["name"]).to_owned())
        .collect()
}

#[test]
fn sorting_puts_the_unknown_last() {
    let fleet = fleet();
    let names = [0, 1, 2].map(|index| fleet.name(index));
    let [busy, down, roomy] = names.each_ref().map(String::as_str);
    assert_eq!(
        names_in_order(&fleet, "--sort free_cores"),
        [roomy, busy, down]
    );
    assert_eq!(
        names_in_order(&fleet, "--sort free --reverse"),
        [busy, roomy, down]
    );

    let message = rollcall(&["status", "--sort", "colour"]).failure(2);
    assert_contains(&message, "its columns are: name state");
}

#[test]
fn every_logs_to_csv_with_one_header_or_to_json_lines() {
    let fleet = fleet();
    let csv = status(&fleet, "--every 10ms --count 3 --format csv");
    assert_starts_with(&csv, "time,name,state,");
    assert_eq!(csv.lines().count(), 10);
    for row in csv.lines().skip(1) {
        // A time starts with its year.
        assert_starts_with(row, "20");
    }

    let json_lines = status(&fleet, "--every 10ms --count 2 --format json");
    let log: Vec<_> = json_lines.lines().map(parse_json).collect();
    assert_eq!(log.len(), 2);
    assert!(string(&log[0]["time"]) < string(&log[1]["time"]));
    assert_eq!(log[1]["nodes"][1]["state"], "down");

    let message = rollcall(&["status", "--every=1s", "--format=xml"]).failure(2);
    assert_contains(&message, "one document");
}

#[test]
fn jobs_are_the_processes_at_work() {
    let machine = Machine::new(1);
    machine.add_process(10, 0, "asleep");
    machine.add_process(20, 0, "");
    // It has run for 900 s of the machine's 1000, and its name would clear a terminal.
    let stat = "20 (\x1b[2Jsolver) R 1 0 0 0 0 0 0 0 0 0 90000 0 0 0 20 0 1 0 0 0 256\n";
    machine.write("proc/20/stat", stat);
    let daemon = daemon_on(&machine);

    let table = rollcall_on(&daemon.address.to_string(), "status --view jobs").success();
    assert_contains(&table, "0.90");
    assert_contains(&table, "16m40s  \u{fffd}[2Jsolver");
    assert_lacks(&table, "asleep");
}

#[test]
fn what_is_claimed_is_not_free_and_has_its_holders() {
    let fleet = Fleet::start([SimulatedNode::answering(
        "<status ready='true'/>
         <capability>
           <cpu usable_cores='8'/>
           <memory usable_bytes='8192'/>
           <gpu uuid='GPU-0' model='first'/>
           <gpu uuid='GPU-1' model='second'/>
         </capability>
         <availability claims_age_ms='0'>
           <cpu free_cores='8' free_core_ids='0-7'/>
           <memory available_bytes='8192'/>
           <gpu uuid='GPU-0' processes='0'/>
           <gpu uuid='GPU-1' processes='0'/>
           <claim id='a' user='ben' name='big' cores='2' core_ids='0-1' gpus='GPU-1'/>
           <claim id='b' user='ana' cores='1' core_ids='2' memory_bytes='2048'/>
           <claim id='c' cores='1' core_ids='3'/>
         </availability>",
    )]);
    let view = |name: &str| single_spaced(&status(&fleet, &format!("--view {name}")));

    let summary = view("summary");
    assert_contains(&summary, "up 8 4.0 - 8 KiB 6 KiB");
    assert_contains(
        &summary,
        "claimed: 4 cores, 2 KiB, 1 GPU; by ana, ben (big)",
    );
    assert_contains(
        &summary,
        "free: 4.0 of 8 cores, 6 KiB of 8 KiB, 1 of 2 GPUs",
    );
    assert_contains(&view("load"), " 4-7");
    let cards = view("gpu");
    let (first_card, second_card) = cards.split_once("first").unwrap();
    assert_lacks(first_card, "claimed");
    assert_contains(second_card, "claimed by ben (big)");

    let details = single_spaced(&rollcall_on(&fleet.hosts(), "show").success());
    assert_contains(&details, "user=ben");
    assert_contains(&details, "memory=2KiB");
}
