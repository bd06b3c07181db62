//! What the daemon makes of a machine's files as they change, vanish or hang.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Document, UnavailableCode};
use rollcall_testbed::{Daemon, Machine, Running, wait_for, wait_until};

use crate::fixtures::client::{LONG_TIMEOUT, rollcall_command};
use crate::fixtures::daemon::{
    availability_of, capability_of, daemon_on, rollcalld, rollcalld_under, rollcalld_with_config,
    status_of, xml_once,
};
use crate::fixtures::text::{assert_contains, assert_lacks, assert_starts_with, parse_json};

/// Of four cores, core 0 is busy on both threads, and core 1 a quarter on each.
fn busy_percent(cpu: u32) -> u64 {
    match cpu % 4 {
        0 => 100,
        1 => 25,
        _ => 0,
    }
}

#[test]
fn free_cores_come_from_cpu_time_and_count_physical_cores() {
    let machine = Machine::new(4);
    let mut seconds = 1;
    machine.set_ticks(seconds, busy_percent);
    machine.write("proc/loadavg", "800.00 800.00 800.00 1/900 4242\n");
    let daemon = daemon_on(&machine);

    let cpu = wait_for("a rate", || {
        seconds += 1;
        machine.set_ticks(seconds, busy_percent);
        let cpu = availability_of(&daemon).cpu.clone();
        cpu.filter(|cpu| cpu.free_cores.is_some())
    });
    assert_eq!(cpu.free_cores, Some(2.5));
    assert_eq!(cpu.free_core_ids.unwrap().to_string(), "1-3");
    assert_eq!(cpu.load1, Some(800.0));
}

#[test]
fn counters_that_stand_still_are_not_idle() {
    let machine = Machine::new(2);
    let availability = availability_of(&daemon_on(&machine));
    assert_eq!(availability.free_cores(), None);
    assert_eq!(availability.available_bytes(), Some(12 << 30));
    assert_contains(
        availability.unavailable[0].reason.as_ref().unwrap(),
        "stood still",
    );
}

#[test]
fn what_cannot_be_read_is_absent_with_a_reason_and_never_zero() {
    let empty = tempfile::tempdir().unwrap();
    let xml = xml_once(rollcalld_under(empty.path()));
    assert_lacks(&xml, "=\"0\"");

    let document = Document::from_xml(xml.as_bytes()).unwrap();
    let meminfo = document.proc.unwrap().meminfo.unwrap();
    let trouble = &meminfo.unavailable[0];
    assert_eq!(trouble.code, Some(UnavailableCode::Failed));
    assert_starts_with(
        trouble.reason.as_ref().unwrap(),
        "/proc/meminfo: No such file",
    );
}

fn revision_of(daemon: &Daemon) -> u64 {
    status_of(daemon).revision.unwrap()
}

#[test]
fn the_revision_changes_with_capability_and_not_otherwise() {
    let machine = Machine::new(2);
    let daemon = daemon_on(&machine);
    let first_revision = revision_of(&daemon);

    machine.write(
        "proc/meminfo",
        "MemTotal: 16777216 kB\nMemAvailable: 1 kB\n",
    );
    wait_until("a new sample", || {
        availability_of(&daemon).available_bytes() == Some(1024)
    });
    assert_eq!(revision_of(&daemon), first_revision);

    machine.write("sys/devices/system/cpu/online", "0-1\n");
    wait_until("a new revision", || revision_of(&daemon) != first_revision);
    let cpu = capability_of(&daemon).cpu.clone().unwrap();
    assert_eq!(cpu.cores, Some(2));
    assert_eq!(cpu.threads, Some(2));
}

fn threads_named(daemon: &Daemon, name: &str) -> usize {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap();
    tasks
        .flatten()
        .filter_map(|task| fs::read_to_string(task.path().join("comm")).ok())
        .filter(|comm| comm.trim() == name)
        .count()
}

#[test]
fn a_read_that_hangs_costs_its_section_and_one_thread() {
    let machine = Machine::new(1);
    machine.block("proc/loadavg");
    let daemon = daemon_on(&machine);
    daemon.ask("send uptime\n");
    assert_eq!(
        threads_named(&daemon, "loadavg"),
        0,
        "only what is asked for is read"
    );

    for _ in 0..5 {
        let proc = daemon.ask("send loadavg uptime\n").proc.unwrap();
        let loadavg = proc.loadavg.unwrap();
        assert_eq!(loadavg.unavailable[0].code, Some(UnavailableCode::Timeout));
        assert_eq!(proc.uptime.unwrap().up_s, Some(1000.0));
    }
    assert_eq!(threads_named(&daemon, "loadavg"), 1);
    assert_contains(
        &xml_once(rollcalld_under(machine.root())),
        "code=\"timeout\"",
    );
}

#[test]
fn a_read_that_is_too_slow_for_one_reply_is_waited_for_if_a_placement_needs_it() {
    for (path, source) in [("proc/meminfo", "meminfo"), ("run/utmp", "users")] {
        let machine = Machine::new(1);
        machine.write("run/utmp", "");
        let content = machine.read(path);
        machine.block(path);
        // With this key, readiness depends on who is logged in.
        let daemon = Daemon::start(&mut rollcalld_with_config(&machine, "console_idle = '1m'"));

        let host = daemon.address.to_string();
        let flags = ["status", "--format=json", "-w", &host, LONG_TIMEOUT];
        let mut status = Running::start(rollcall_command().args(flags));
        daemon.wait_for_log(&format!(
            "{source} is unavailable: the read has not returned"
        ));
        machine.unblock(path, &content);

        let node = &parse_json(&status.finish().success())["nodes"][0];
        let available_bytes = &node["availability"]["memory"]["available_bytes"];
        assert_eq!(*available_bytes, 12_u64 << 30, "{node}");
        assert_eq!(node["state"], "up", "{node}");
    }
}

fn start_once_with_stat_blocked(machine: &Machine) -> Running {
    machine.block("proc/stat");
    Running::start(rollcalld_under(machine.root()).arg("--once"))
}

#[test]
fn once_ends_though_a_read_hangs_or_every_read_is_too_slow() {
    let hung = Machine::new(1);
    let slow = Machine::new(1);
    let mut on_hung = start_once_with_stat_blocked(&hung);
    let mut on_slow = start_once_with_stat_blocked(&slow);

    wait_until("it to give up", || {
        // Two samples are then too far apart for a rate.
        std::thread::sleep(Duration::from_millis(5500));
        slow.release("proc/stat", "cpu 1 1 1 1\ncpu0 1 1 1 1\n");
        !on_slow.is_alive()
    });
    assert_contains(&on_slow.finish().success(), r#"<unavailable source="stat""#);
    assert_contains(
        &on_hung.finish().success(),
        r#"source="stat" code="timeout""#,
    );
}

#[test]
fn clients_that_ask_together_share_a_sample() {
    let daemon = Daemon::start(&mut rollcalld());
    let mut peers: Vec<_> = (0..50).map(|_| daemon.connect()).collect();
    let start = Instant::now();
    for peer in &mut peers {
        peer.send("send stat\n");
    }

    // The count of context switches differs from one read of /proc/stat to the next.
    let mut samples = BTreeSet::new();
    for peer in &mut peers {
        let stat = peer.document().proc.unwrap().stat.unwrap();
        samples.insert(stat.context_switches);
    }
    // A sample is shared for 100 ms.
    let most_samples = 1 + start.elapsed().as_millis() / 100;
    assert!(samples.len() as u128 <= most_samples, "{samples:?}");
}
