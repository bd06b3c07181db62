//! A daemon that asks NVML, also when that hangs, crashes or loses a card.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Availability, ComputeMode, Fault, UnavailableCode};
use rollcall_testbed::{
    Daemon, Machine, StandInDriver, assert_contains, finish, is_alive, nvidia_document, wait_for,
    wait_until, wait_within,
};

use crate::common::{ROLLCALL, ROLLCALLD};

const IDLE: &str = "card 0 0 ok";
/// This is above the daemon's deadline for a driver, and above the time for which its child stays.
const LONG_PATIENCE: Duration = Duration::from_secs(90);

fn start_daemon(machine: &Machine, driver: &StandInDriver) -> Daemon {
    let mut command = Command::new(ROLLCALLD);
    command
        .args(["--no-benchmarks", "--user", "root", "--root"])
        .arg(machine.root())
        .env("PATH", machine.root().join("bin"))
        .env("LD_LIBRARY_PATH", driver.path());
    Daemon::start(&mut command)
}

fn availability(daemon: &Daemon) -> Arc<Availability> {
    daemon.ask("send availability\n").availability.unwrap()
}

/// Waits for an availability that has this many cards.
fn with_cards(daemon: &Daemon, count: usize) -> Arc<Availability> {
    wait_for("the cards", || {
        Some(availability(daemon)).filter(|report| report.gpus.len() == count)
    })
}

/// Waits for a gap in the GPUs that is not `pending`, and returns its reason.
fn trouble(daemon: &Daemon) -> String {
    wait_within(LONG_PATIENCE, "the trouble", || {
        let gaps = availability(daemon).unavailable.clone().into_iter();
        let mut gaps = gaps.filter(|gap| gap.code != Some(UnavailableCode::Pending));
        gaps.find(|gap| gap.is_of_gpus())?.reason
    })
}

fn rollcall(daemon: &Daemon, line: &str) -> rollcall_testbed::Finished {
    let mut command = Command::new(ROLLCALL);
    command.env("ROLLCALL_STATE_DIR", "/dev/null/state");
    command.args(line.split(' ')).arg("--timeout=60s");
    finish(command.args(["-w", &daemon.address.to_string()]))
}

#[test]
fn one_child_serves_a_watcher_and_leaves_when_nobody_asks() {
    let machine = Machine::new(1);
    machine.write("sys/bus/pci/devices/0000:01:00.0/numa_node", "1\n");
    machine.write("etc/passwd", "ana:x:1000:1000::/:/bin/sh\n");
    machine.add_process(4711, 1000, "python3");
    machine.add_process(7, 0, "Xorg");
    let driver = StandInDriver::new(IDLE);
    let daemon = start_daemon(&machine, &driver);

    assert_eq!(with_cards(&daemon, 1).gpus[0].processes, Some(0));
    let card = &daemon.ask("send capability\n").capability.unwrap().gpus[0];
    assert_eq!(card.uuid, Some(StandInDriver::uuid(0)));
    assert_eq!((card.index, card.numa_node), (Some(0), Some(1)));
    assert_eq!(card.memory_bytes, Some(24 << 30));

    driver.set("card 95 8300 ok; process 0 7 108 G; process 0 4711 8192 B");
    let holders = wait_for("the job", || {
        let holders = availability(&daemon).gpus.first()?.holders.clone();
        holders
            .first()?
            .user
            .as_ref()
            .filter(|user| *user == "ana")?;
        Some(holders)
    });
    assert_eq!(holders.len(), 1);
    assert_eq!(
        (holders[0].pid, holders[0].age_s),
        (Some(4711), Some(999.0))
    );
    let table = rollcall(&daemon, "status --view gpu").success();
    assert_contains(&table, "ana: python3 4711 (8 GiB, 16m");

    let [child] = &driver.starts()[..] else {
        panic!("{:?}", driver.starts());
    };
    wait_within(LONG_PATIENCE, "the child to leave", || {
        (!is_alive(child)).then_some(())
    });
    driver.set(IDLE);
    wait_until("a new child", || with_cards(&daemon, 1).gpus[0].is_idle());
}

#[test]
fn a_library_that_hangs_is_killed_and_costs_only_the_cards() {
    let machine = Machine::new(1);
    let driver = StandInDriver::new("card 0 0 ok; driver hang");
    let daemon = start_daemon(&machine, &driver);

    assert_eq!(trouble(&daemon), "nvml: it did not finish within 30s");
    assert!(availability(&daemon).available_bytes().is_some());
    let hung = driver.starts().remove(0);
    driver.set(IDLE);
    wait_until("its end", || !is_alive(&hung));
    with_cards(&daemon, 1);
}

#[test]
fn a_crash_is_reported_and_heals() {
    let machine = Machine::new(1);
    let driver = StandInDriver::new("card 0 0 ok; driver crash");
    let daemon = start_daemon(&machine, &driver);
    assert_eq!(trouble(&daemon), "nvml: it crashed: killed by SIGABRT (6)");

    driver.set(IDLE);
    with_cards(&daemon, 1);
}

#[test]
fn nvidia_smi_takes_over_only_from_a_library_that_does_not_work() {
    let machine = Machine::new(1);
    machine.write_program(
        "bin/nvidia-smi",
        &format!("echo '{}'", nvidia_document(&[0; 3])),
    );
    with_cards(&start_daemon(&machine, &StandInDriver::new(IDLE)), 1);
    with_cards(
        &start_daemon(&machine, &StandInDriver::new("driver crash")),
        3,
    );
}

#[test]
fn a_lost_card_spares_the_others_which_keep_their_indices() {
    let machine = Machine::new(1);
    let driver = StandInDriver::new("card 0 0 lost; card 0 0 nameless; card 0 0 falling");
    let daemon = start_daemon(&machine, &driver);

    assert_contains(&trouble(&daemon), "nvml: a card is lost: card 0");
    let cards = &daemon.ask("send capability\n").capability.unwrap().gpus;
    assert_eq!(cards.len(), 1);
    assert_eq!((cards[0].index, &cards[0].model), (Some(1), &None));
    assert_contains(
        &rollcall(&daemon, "doctor --format json").stdout,
        "gpu_fault",
    );
}

#[test]
fn a_card_that_lets_no_job_run_is_not_free() {
    let machine = Machine::new(1);
    let states = "card 0 0 prohibited; card 0 0 reset; card 0 0 exclusive; card 0 0 unified";
    let driver = StandInDriver::new(states);
    let daemon = start_daemon(&machine, &driver);
    let cards = &with_cards(&daemon, 4).gpus;

    assert_eq!(cards[0].compute_mode, Some(ComputeMode::Prohibited));
    assert_eq!(cards[1].needs_reset, Some(true));
    let counts: Vec<_> = cards.iter().map(|card| card.processes).collect();
    assert_eq!(counts, [None, None, Some(0), Some(0)]);
    assert_eq!(cards[3].free_bytes, Some(12 << 30));
    let table = rollcall(&daemon, "status --view gpu").success();
    assert_eq!(table.matches(" blocked ").count(), 2, "{table}");
    assert_contains(&table, "2 of 4 GPUs");
}

#[test]
fn a_driver_that_does_not_match_its_library_makes_the_node_a_suspect() {
    let machine = Machine::new(1);
    let driver = StandInDriver::new("driver mismatch");
    let daemon = start_daemon(&machine, &driver);
    assert_eq!(trouble(&daemon), "nvml: Driver/library version mismatch");

    let gaps = &daemon
        .ask("send capability\n")
        .capability
        .unwrap()
        .unavailable;
    assert!(
        gaps.iter()
            .any(|gap| gap.fault == Some(Fault::DriverMismatch))
    );
    let findings = rollcall(&daemon, "doctor --format json").stdout;
    assert_contains(&findings, r#""suspect": true"#);
    assert_contains(&findings, "reboot the node");
}
