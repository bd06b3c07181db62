//! The `pids` section, and what a capture keeps of it.

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Machine, finish};

use crate::{CONFIG, daemon_on, rollcalld};

fn shared_machine() -> Machine {
    let machine = Machine::new(2);
    machine.write("etc/passwd", "root:x:0:0::/:\nanabel:x:1000:1000::/:\n");
    machine.add_process(10, 0, "sshd");
    machine.add_process(20, 1000, "solver) (S\n2");
    machine.add_process(30, 1000, "a_name_of_15_by");
    machine
}

fn pids(daemon: &Daemon, commands: &str) -> Vec<u32> {
    let pids = daemon
        .ask(&format!("{commands}\nsend pids\n"))
        .proc
        .unwrap()
        .pids
        .unwrap();
    pids.processes
        .iter()
        .filter_map(|process| process.pid)
        .collect()
}

#[test]
fn the_filters_keep_users_and_tasks() {
    let machine = shared_machine();
    let daemon = daemon_on(&machine);
    rollcall_testbed::wait_until("the users' names", || {
        pids(&daemon, "user anabel") == [20, 30]
    });
    assert_eq!(pids(&daemon, "user 0"), [10]);
    assert_eq!(
        pids(&daemon, "task sshd a_name_of_15_bytes_and_more"),
        [10, 30]
    );
    assert_eq!(pids(&daemon, "user anabel\ntask sshd"), [0; 0]);
    assert_eq!(pids(&daemon, "user anabel\nuser"), [10, 20, 30]);
}

#[test]
fn command_lines_need_the_config_and_one_that_hangs_costs_no_process() {
    let machine = shared_machine();
    let first = || {
        daemon_on(&machine)
            .ask("send pids\n")
            .proc
            .unwrap()
            .pids
            .unwrap()
    };
    assert_eq!(first().processes[0].command, None);
    machine.write(CONFIG, "command_lines = true");
    rollcall_testbed::wait_until("the command", || {
        first().processes[0].command.as_deref() == Some("sshd --secret")
    });
    machine.block("proc/20/cmdline");
    let pids = first();
    assert_eq!(
        (pids.processes.len(), pids.unavailable[0].source.as_deref()),
        (3, Some("cmdline"))
    );
}

#[test]
fn a_look_up_of_names_that_hangs_costs_the_names_alone() {
    let machine = shared_machine();
    machine.block("etc/passwd");
    let pids = daemon_on(&machine)
        .ask("send pids\n")
        .proc
        .unwrap()
        .pids
        .unwrap();
    assert_eq!(
        (pids.processes[1].uid, &pids.processes[1].user),
        (Some(1000), &None)
    );
    assert_eq!(pids.unavailable[0].source.as_deref(), Some("names"));
    replayed(machine.root());
}

/// The document that the capture of `root` gives, and the archive.
fn replayed(root: &std::path::Path) -> (Document, String) {
    let copy = tempfile::tempdir().unwrap();
    let archive = copy.path().join("node.tar");
    finish(
        rollcalld()
            .arg("--root")
            .arg(root)
            .arg("--capture")
            .arg(&archive),
    )
    .success();
    finish(
        Command::new("tar")
            .args(["-xf", "node.tar"])
            .current_dir(&copy),
    )
    .success();
    (
        crate::once(copy.path()),
        String::from_utf8_lossy(&std::fs::read(archive).unwrap()).into(),
    )
}

#[test]
fn a_capture_replays_and_names_no_user_or_process() {
    let machine = shared_machine();
    machine.write(CONFIG, "command_lines = true");
    machine.write(
        "proc/self/mountinfo",
        "1 0 0:9 / /home/anabel rw - nfs files:/export/anabel rw\n",
    );
    machine.write("proc/unread", "never read");
    let (replay, archive) = replayed(machine.root());
    for private in ["anabel", "solver", "sshd", "secret", "never read"] {
        assert!(!archive.contains(private), "{private}");
    }
    assert_eq!(replay.capability, crate::once(machine.root()).capability);
    assert_eq!(replay.proc.unwrap().pids.unwrap().processes.len(), 3);
}

#[test]
fn a_capture_of_this_machine_gives_its_hardware() {
    let hardware = |document: Document| {
        let capability = document.capability.unwrap();
        let cpu = capability.cpu.clone().unwrap();
        (
            cpu.arch,
            cpu.cores,
            cpu.threads,
            cpu.usable_cores,
            cpu.flags,
            capability.memory.clone(),
            capability.os.clone(),
        )
    };
    assert_eq!(
        hardware(replayed("/".as_ref()).0),
        hardware(crate::once("/".as_ref()))
    );
}
