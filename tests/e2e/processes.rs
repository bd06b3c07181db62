//! The `pids` section, and what a capture keeps of it.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rollcall_schemas::model::{Document, Pids};
use rollcall_testbed::{Daemon, Machine, finish, wait_until};

use crate::fixtures::daemon::{CONFIG, daemon_on, document_once, rollcalld_under};

/// Process 10 is root's, and 20 and 30 are anabel's.
fn shared_machine() -> Machine {
    let machine = Machine::new(2);
    machine.write("etc/passwd", "root:x:0:0::/:\nanabel:x:1000:1000::/:\n");
    machine.add_process(10, 0, "sshd");
    // This name looks like the end of the field that holds it.
    machine.add_process(20, 1000, "solver) (S\n2");
    // The kernel cuts a name after 15 bytes.
    machine.add_process(30, 1000, "a_name_of_15_by");
    machine
}

/// The section after these commands, which set filters.
fn pids_section(daemon: &Daemon, filters: &str) -> Arc<Pids> {
    let document = daemon.ask(&format!("{filters}\nsend pids\n"));
    document.proc.unwrap().pids.unwrap()
}

fn filtered_ids(daemon: &Daemon, filters: &str) -> Vec<u32> {
    let section = pids_section(daemon, filters);
    section
        .processes
        .iter()
        .filter_map(|process| process.pid)
        .collect()
}

/// The section in the first reply of a new daemon.
fn first_pids_section(machine: &Machine) -> Arc<Pids> {
    pids_section(&daemon_on(machine), "")
}

#[test]
fn the_filters_keep_users_and_tasks() {
    let machine = shared_machine();
    let daemon = daemon_on(&machine);
    wait_until("the users' names", || {
        filtered_ids(&daemon, "user anabel") == [20, 30]
    });
    assert_eq!(filtered_ids(&daemon, "user 0"), [10]);
    assert_eq!(
        filtered_ids(&daemon, "task sshd a_name_of_15_bytes_and_more"),
        [10, 30]
    );
    assert!(filtered_ids(&daemon, "user anabel\ntask sshd").is_empty());
    assert_eq!(filtered_ids(&daemon, "user anabel\nuser"), [10, 20, 30]);
}

#[test]
fn command_lines_need_the_config_and_one_that_hangs_costs_no_process() {
    let machine = shared_machine();
    assert_eq!(first_pids_section(&machine).processes[0].command, None);

    machine.write(CONFIG, "command_lines = true");
    wait_until("the command", || {
        let section = first_pids_section(&machine);
        section.processes[0].command.as_deref() == Some("sshd --secret")
    });

    machine.block("proc/20/cmdline");
    let section = first_pids_section(&machine);
    assert_eq!(section.processes.len(), 3);
    assert_eq!(section.unavailable[0].source.as_deref(), Some("cmdline"));
}

#[test]
fn a_look_up_of_names_that_hangs_costs_the_names_alone() {
    let machine = shared_machine();
    machine.block("etc/passwd");
    let section = first_pids_section(&machine);
    assert_eq!(section.processes[1].uid, Some(1000));
    assert_eq!(section.processes[1].user, None);
    assert_eq!(section.unavailable[0].source.as_deref(), Some("names"));

    // A capture does not hang on it either.
    Capture::of(machine.root());
}

/// What `rollcalld --capture` makes of a machine.
struct Capture {
    /// The archive's bytes, as text.
    archive: String,
    /// What a daemon reports of the unpacked archive.
    replay: Document,
}

impl Capture {
    fn of(root: &Path) -> Self {
        let copy = tempfile::tempdir().unwrap();
        let archive = copy.path().join("node.tar");
        finish(rollcalld_under(root).arg("--capture").arg(&archive)).success();
        finish(
            Command::new("tar")
                .args(["-xf", "node.tar"])
                .current_dir(&copy),
        )
        .success();
        Self {
            archive: String::from_utf8_lossy(&std::fs::read(archive).unwrap()).into_owned(),
            replay: document_once(rollcalld_under(copy.path())),
        }
    }
}

#[test]
fn a_capture_replays_and_names_no_user_or_process() {
    let machine = shared_machine();
    machine.write(CONFIG, "command_lines = true");
    let home = "1 0 0:9 / /home/anabel rw - nfs files:/export/anabel rw\n";
    machine.write("proc/self/mountinfo", home);
    machine.write("proc/unread", "never read");

    let capture = Capture::of(machine.root());
    for private in ["anabel", "solver", "sshd", "secret", "never read"] {
        assert!(!capture.archive.contains(private), "{private}");
    }
    let original = document_once(rollcalld_under(machine.root()));
    assert_eq!(capture.replay.capability, original.capability);
    assert_eq!(
        capture.replay.proc.unwrap().pids.unwrap().processes.len(),
        3
    );
}

#[test]
fn a_capture_of_this_machine_gives_its_hardware() {
    let root = Path::new("/");
    let replayed = Capture::of(root).replay.capability.unwrap();
    let original = document_once(rollcalld_under(root)).capability.unwrap();
    assert_eq!(replayed.memory, original.memory);
    assert_eq!(replayed.os, original.os);

    // The processor's clock rate may change between the two readings.
    let replayed_cpu = replayed.cpu.as_ref().unwrap();
    let original_cpu = original.cpu.as_ref().unwrap();
    assert_eq!(replayed_cpu.arch, original_cpu.arch);
    assert_eq!(replayed_cpu.cores, original_cpu.cores);
    assert_eq!(replayed_cpu.threads, original_cpu.threads);
    assert_eq!(replayed_cpu.usable_cores, original_cpu.usable_cores);
    assert_eq!(replayed_cpu.flags, original_cpu.flags);
}
