//! Nodes in containers, whose files are made up after the sources of lxcfs, gVisor and WSL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_testbed::Machine;

use crate::fixtures::client::rollcall_on;
use crate::fixtures::daemon::{availability_of, daemon_on, document_once, rollcalld_under};
use crate::fixtures::text::{assert_contains, parse_json};

const ONLINE: &str = "sys/devices/system/cpu/online";

/// A container with lxcfs on a machine of 16 cores, in which core N has the CPUs N and N + 16.
fn lxc(cpuset: &str, online: &str) -> Machine {
    let machine = Machine::new(16);
    let mounts = "2 1 0:2 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\
                  3 1 0:3 /proc/stat /proc/stat rw - fuse.lxcfs lxcfs rw\n";
    machine.write("proc/self/mountinfo", mounts);
    machine.write("proc/self/cgroup", "0::/\n");
    machine.write("sys/fs/cgroup/memory.max", "max\n");
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", cpuset);
    machine.write(ONLINE, online);
    machine
}

/// Samples `machine` while its /proc/stat has these rows, of which `busy_row` works all the time.
fn sample(machine: &Machine, rows: &[u32], busy_row: Option<u32>) -> Document {
    let start = Instant::now();
    let write_stat = || {
        let ticks = 1 + start.elapsed().as_millis() / 10;
        let mut stat = String::new();
        for row in rows {
            let busy = if busy_row == Some(*row) { ticks } else { 0 };
            stat += &format!("cpu{row} {busy} 0 0 {} 0 0 0 0\n", ticks - busy);
        }
        machine.write("proc/stat", stat);
    };
    write_stat();

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) && start.elapsed() < Duration::from_secs(60) {
                write_stat();
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        // On a busy machine the writer may miss a whole window.
        let mut samples = (0..10).map(|_| document_once(rollcalld_under(machine.root())));
        let document = samples.find(|document| free_cores(document).is_some());
        is_done.store(true, Ordering::Relaxed);
        document.expect("no sample has free cores")
    })
}

fn free_cores(document: &Document) -> Option<f64> {
    document.availability.as_ref()?.free_cores()
}

/// The usable cores, the free ones, and their ids.
fn cores(document: &Document) -> String {
    let usable = document
        .capability
        .as_ref()
        .unwrap()
        .usable_cores()
        .unwrap();
    let cpu = document
        .availability
        .as_ref()
        .unwrap()
        .cpu
        .as_ref()
        .unwrap();
    let ids = cpu.free_core_ids.as_ref().unwrap();
    format!("{} of {usable}: {ids}", free_cores(document).unwrap())
}

#[test]
fn lxcfs_may_renumber_any_of_its_files() {
    let from_zero = [0, 1, 2, 3];
    for online in ["8-9,24-25", "0-3", "0-31"] {
        let machine = lxc("8-9,24-25", online);
        assert_eq!(
            cores(&sample(&machine, &from_zero, None)),
            "2 of 2: 8-9",
            "{online}"
        );
        // The third row is that of CPU 24, which shares its core with CPU 8.
        assert_eq!(
            cores(&sample(&machine, &from_zero, Some(2))),
            "1 of 2: 9",
            "{online}"
        );
        assert_eq!(
            cores(&sample(&machine, &[8, 9, 24, 25], Some(9))),
            "1 of 2: 8",
            "{online}"
        );
    }
    // Here the rows' numbers are also those of other CPUs in the cpuset.
    assert_eq!(
        cores(&sample(&lxc("2-5", "2-5"), &from_zero, Some(2))),
        "3 of 4: 2-3,5"
    );
}

#[test]
fn with_a_quota_lxcfs_shows_only_as_many_cpus() {
    let machine = lxc("4-11", "0-1");
    machine.write("sys/fs/cgroup/cpu.max", "200000 100000\n");
    assert_eq!(cores(&sample(&machine, &[0, 1], Some(0))), "1 of 2: 4-11");
}

#[test]
fn the_host_of_containers_keeps_its_own_cpus() {
    let machine = lxc("0-1", "0-31");
    let mounts = "2 1 0:2 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\
                  3 1 0:3 / /var/lib/lxcfs rw - fuse.lxcfs lxcfs rw\n";
    machine.write("proc/self/mountinfo", mounts);
    let capability = document_once(rollcalld_under(machine.root()))
        .capability
        .unwrap();
    assert_eq!(capability.cpu.as_ref().unwrap().cores, Some(16));
}

#[test]
fn under_gvisor_the_load_is_unknown_and_only_an_oversubscribed_job_is_placed() {
    let machine = Machine::new(2);
    machine.set_ticks(0, |_| 0);
    machine.write("proc/loadavg", "0.00 0.00 0.00 0/0 0\n");
    let version = "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n";
    machine.write("proc/version", version);
    let daemon = daemon_on(&machine);
    let host = daemon.address.to_string();

    let cpu = availability_of(&daemon).cpu.clone().unwrap();
    assert_eq!(cpu.free_cores, None);
    assert_eq!(cpu.load1, None);

    let refusal = rollcall_on(&host, "map").failure(3);
    assert_contains(
        &refusal,
        "as under gVisor, so the load cannot be known; --oversubscribe",
    );
    let placed = rollcall_on(&host, "map -n 3 --oversubscribe --format json").success();
    assert_eq!(parse_json(&placed)["nodes"][0]["slots"], 3);
    rollcall_on(&host, "map --oversubscribe --mem 13G").failure(3);
}

#[test]
fn wsl_1_has_an_estimate_of_its_memory_and_no_load_average() {
    let machine = Machine::new(2);
    machine.write("proc/sys/kernel/osrelease", "4.4.0-19041-Microsoft\n");
    machine.write("proc/loadavg", "0.52 0.58 0.59 1/5 9\n");
    machine.write("proc/meminfo", "MemTotal: 8000 kB\nMemFree: 3000 kB\n");
    let availability = availability_of(&daemon_on(&machine));
    assert_eq!(availability.cpu.as_ref().unwrap().load1, None);
    assert_eq!(availability.available_bytes(), Some(3000 * 1024));
    assert_eq!(availability.memory.as_ref().unwrap().estimated, Some(true));

    machine.write(
        "proc/sys/kernel/osrelease",
        "6.6.87.2-microsoft-standard-WSL2\n",
    );
    let availability = availability_of(&daemon_on(&machine));
    assert_eq!(availability.cpu.as_ref().unwrap().load1, Some(0.52));
}
