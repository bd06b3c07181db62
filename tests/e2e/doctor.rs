//! `rollcall doctor`.

use rollcall_testbed::{Behaviour, Daemon, Fleet, Machine, SimulatedNode, wait_until};

use crate::fixtures::client::rollcall_on;
use crate::fixtures::daemon::rollcalld_under;
use crate::fixtures::text::{assert_contains, assert_ends_with, assert_starts_with, parse_json};

const READY: &str = "<status ready='true'/>";

/// A node whose last runs have measured these memory bandwidths.
fn measured_node(recent: &str, status: &str) -> SimulatedNode {
    SimulatedNode::answering(&format!(
        "{status}
         <capability>
           <cpu model='A' cores='8'/>
           <benchmark name='triad.node' unit='GB/s' recent='{recent}'/>
         </capability>"
    ))
}

/// The findings in this format. The fleet's network, which is random, is written as `127.NET`.
fn findings(fleet: &Fleet, format: &str) -> String {
    let finished = rollcall_on(&fleet.hosts(), &format!("doctor --format {format}"));
    assert_eq!(finished.code, Some(1));
    finished.stdout.replace(&fleet.name(0)[..7], "127.NET")
}

#[test]
fn it_prints_findings_suspects_or_drain_commands_and_exits_1() {
    // The reason would run a command, if it were quoted into the line for scontrol.
    let failed_check = "<status><check name='x' state='failed' reason=\"'; reboot\"/></status>";
    let fleet = Fleet::start([
        measured_node("70 70 70", READY),
        measured_node("100 100 100", failed_check),
        SimulatedNode::that(Behaviour::Refuse),
        measured_node("100 101 99", READY),
        measured_node("100 101 99", READY),
    ]);

    let text = findings(&fleet, "text");
    let slow = "127.NET.0.1: memory bandwidth 30% under its 3 like nodes, three runs in a row\n";
    assert_starts_with(&text, slow);
    assert_eq!(text.matches("\n  next: ").count(), 3, "{text}");
    assert_ends_with(&text, "5 nodes: 3 findings\n");

    let json = parse_json(&findings(&fleet, "json"));
    assert_eq!(json["findings"][2]["kind"], "down");
    assert_eq!(findings(&fleet, "nodeset"), "127.NET.0.[1-3]\n");
    assert_eq!(
        findings(&fleet, "scontrol").lines().nth(1).unwrap(),
        "sinfo -ahR -n '127.NET.0.2' | grep -q . || \
         scontrol update NodeName='127.NET.0.2' State=DRAIN Reason='rollcall: doctor: failed_check'"
    );

    let of_a_sound_node = rollcall_on(&fleet.host(3), "doctor").success();
    assert_contains(&of_a_sound_node, "nothing found");
}

#[test]
fn a_node_whose_clock_is_off_stays_up_and_is_a_finding() {
    let sections = "<system><time unix_ms='1000'/></system><status ready='true'/>";
    let fleet = Fleet::start([SimulatedNode::answering(sections)]);
    assert_contains(&rollcall_on(&fleet.hosts(), "status").success(), "1 up");

    let doctor = rollcall_on(&fleet.hosts(), "doctor");
    assert_contains(&doctor.stdout, "s behind this machine's");
}

#[test]
fn a_floor_on_a_node_that_was_never_measured_is_a_finding() {
    let fleet = Fleet::start([measured_node("100 100 100", READY)]);
    let finished = rollcall_on(&fleet.hosts(), "doctor --floor flops.node=5 --format json");
    assert_eq!(
        parse_json(&finished.stdout)["findings"][0]["kind"],
        "unmeasured"
    );
    finished.failure(1);
}

#[test]
fn a_node_that_comes_back_with_less_memory_is_named_and_mapped_last() {
    let machine = Machine::new(2);
    let state = tempfile::tempdir().unwrap();
    let start = |gib: u64| {
        let kib = gib << 20;
        machine.write(
            "proc/meminfo",
            format!("MemTotal: {kib} kB\nMemAvailable: {kib} kB\n"),
        );
        Daemon::start(
            rollcalld_under(machine.root())
                .arg("--state-dir")
                .arg(state.path()),
        )
    };

    // Nobody asks the first daemon.
    let first = start(64);
    wait_until("the record", || {
        let mut files = state.path().read_dir().unwrap().flatten();
        files.any(|file| file.file_name().to_string_lossy().ends_with(".json"))
    });
    drop(first);

    let daemon = start(56);
    let host = daemon.address.to_string();
    let found = rollcall_on(&host, "doctor --format json").stdout;
    let finding = &parse_json(&found)["findings"][0];
    assert_eq!(finding["kind"], "hardware_changed");
    assert_eq!(finding["message"], "56 GiB of memory, where it had 64 GiB");

    let fleet = Fleet::start([SimulatedNode::up(1, 1.0)]);
    let both = format!("{host},{}", fleet.hosts());
    let enough = rollcall_on(&both, "map --oversubscribe --per-node 1 --format list");
    assert_contains(&enough.stderr, "kept off the suspects 127.0.0.1");
    assert_eq!(enough.success(), format!("{}\n", fleet.name(0)));
    let short = rollcall_on(&both, "map --oversubscribe --per-node 1 -n 2");
    assert_contains(&short.stderr, "127.0.0.1: taken though a suspect");
    short.success();
}
