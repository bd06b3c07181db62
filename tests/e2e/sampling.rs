//! What the daemon makes of a machine's files as they change, vanish or hang.

use std::time::Duration;

use rollcall_schemas::model::{Document, UnavailableCode};
use rollcall_testbed::{Daemon, Machine, Running, finish, wait_for, wait_until};

use crate::{daemon_on, json, patiently, rollcall_command, rollcalld, with_config};

#[test]
fn free_cores_come_from_cpu_time_and_count_physical_cores() {
    let machine = Machine::new(4);
    // Core 0 is busy on both threads, and core 1 a quarter on each.
    let load = |cpu| [100, 25, 0, 0][cpu as usize % 4];
    machine.set_ticks(1, load);
    machine.write("proc/loadavg", "800.00 800.00 800.00 1/900 4242\n");
    let (daemon, mut seconds) = (daemon_on(&machine), 1);
    let cpu = wait_for("a rate", || {
        seconds += 1;
        machine.set_ticks(seconds, load);
        daemon
            .ask("send availability\n")
            .availability
            .unwrap()
            .cpu
            .clone()
            .filter(|cpu| cpu.free_cores.is_some())
    });
    assert_eq!(
        (
            cpu.free_cores,
            cpu.free_core_ids.unwrap().to_string(),
            cpu.load1
        ),
        (Some(2.5), "1-3".into(), Some(800.0))
    );
}

#[test]
fn counters_that_stand_still_are_not_idle() {
    let availability = daemon_on(&Machine::new(2))
        .ask("send availability\n")
        .availability
        .unwrap();
    assert_eq!(
        (availability.free_cores(), availability.available_bytes()),
        (None, Some(12 << 30))
    );
    assert!(
        availability.unavailable[0]
            .reason
            .as_ref()
            .unwrap()
            .contains("stood still")
    );
}

#[test]
fn what_cannot_be_read_is_absent_with_a_reason_and_never_zero() {
    let empty = tempfile::tempdir().unwrap();
    let xml = finish(rollcalld().arg("--once").arg("--root").arg(empty.path())).success();
    assert!(!xml.contains("=\"0\""), "{xml}");
    let gap = &Document::from_xml(xml.as_bytes())
        .unwrap()
        .proc
        .unwrap()
        .meminfo
        .unwrap()
        .unavailable[0];
    assert_eq!(gap.code, Some(UnavailableCode::Failed));
    assert!(
        gap.reason
            .as_ref()
            .unwrap()
            .starts_with("/proc/meminfo: No such file")
    );
}

#[test]
fn the_revision_changes_with_capability_and_not_otherwise() {
    let machine = Machine::new(2);
    let daemon = daemon_on(&machine);
    let revision = || {
        daemon
            .ask("send status\n")
            .status
            .unwrap()
            .revision
            .unwrap()
    };
    let first = revision();
    machine.write(
        "proc/meminfo",
        "MemTotal: 16777216 kB\nMemAvailable: 1 kB\n",
    );
    wait_until("a new sample", || {
        daemon
            .ask("send availability\n")
            .availability
            .unwrap()
            .available_bytes()
            == Some(1024)
    });
    assert_eq!(revision(), first);

    machine.write("sys/devices/system/cpu/online", "0-1\n");
    wait_until("a new revision", || revision() != first);
    let cpu = daemon
        .ask("send capability\n")
        .capability
        .unwrap()
        .cpu
        .clone()
        .unwrap();
    assert_eq!((cpu.cores, cpu.threads), (Some(2), Some(2)));
}

fn threads_named(daemon: &Daemon, name: &str) -> usize {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap();
    tasks
        .flatten()
        .filter(|task| {
            std::fs::read_to_string(task.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
        })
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
        assert_eq!(
            proc.loadavg.unwrap().unavailable[0].code,
            Some(UnavailableCode::Timeout)
        );
        assert_eq!(proc.uptime.unwrap().up_s, Some(1000.0));
    }
    assert_eq!(threads_named(&daemon, "loadavg"), 1);
    assert!(
        finish(rollcalld().arg("--once").arg("--root").arg(machine.root()))
            .success()
            .contains("code=\"timeout\"")
    );
}

#[test]
fn a_read_that_is_too_slow_for_one_reply_is_waited_for_if_a_placement_needs_it() {
    for (path, source) in [("proc/meminfo", "meminfo"), ("run/utmp", "users")] {
        let machine = Machine::new(1);
        machine.write("run/utmp", "");
        let content = machine.read(path);
        machine.block(path);
        let daemon = Daemon::start(&mut with_config(&machine, "console_idle = '1m'"));
        let host = daemon.address.to_string();
        let mut status = Running::start(
            rollcall_command()
                .args(["status", "--format=json"])
                .args(patiently(&host)),
        );
        daemon.wait_for_log(&format!(
            "{source} is unavailable: the read has not returned"
        ));
        machine.unblock(path, &content);
        let node = &json(&status.finish().success())["nodes"][0];
        assert_eq!(
            node["availability"]["memory"]["available_bytes"],
            12_u64 << 30,
            "{node}"
        );
        assert_eq!(node["state"], "up", "{node}");
    }
}

#[test]
fn once_ends_though_a_read_hangs_or_every_read_is_too_slow() {
    let [hung, slow] = [Machine::new(1), Machine::new(1)];
    let [mut on_hung, mut on_slow] = [&hung, &slow].map(|machine| {
        machine.block("proc/stat");
        Running::start(rollcalld().arg("--once").arg("--root").arg(machine.root()))
    });
    wait_until("it to give up", || {
        // Two samples are then too far apart for a rate.
        std::thread::sleep(Duration::from_millis(5500));
        slow.release("proc/stat", "cpu 1 1 1 1\ncpu0 1 1 1 1\n");
        !on_slow.is_alive()
    });
    assert!(
        on_slow
            .finish()
            .success()
            .contains(r#"<unavailable source="stat""#)
    );
    assert!(
        on_hung
            .finish()
            .success()
            .contains(r#"source="stat" code="timeout""#)
    );
}

#[test]
fn clients_that_ask_together_share_a_sample() {
    let daemon = Daemon::start(&mut rollcalld());
    let mut peers: Vec<_> = (0..50).map(|_| daemon.connect()).collect();
    let start = std::time::Instant::now();
    peers
        .iter_mut()
        .for_each(|peer| _ = peer.send("send stat\n"));
    // The count of context switches differs from one read of /proc/stat to the next.
    let mut samples: Vec<_> = peers
        .iter_mut()
        .map(|peer| peer.document().proc.unwrap().stat.unwrap().context_switches)
        .collect();
    samples.sort();
    samples.dedup();
    assert!(
        samples.len() as u128 <= 1 + start.elapsed().as_millis() / 100,
        "{samples:?}"
    );
}
