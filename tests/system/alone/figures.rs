//! The daemon's figures beside those of the system's own tools.

use std::process::Command;

use rollcall_schemas::model::{Capability, Document};
use rollcall_testbed::finish;

use crate::common::{ROLLCALLD, parse_document};

/// How far free memory or free disk space may move between two readings.
const DRIFT_BYTES: u64 = 512 << 20;

/// The number that a shell script prints.
fn number(script: &str) -> u64 {
    let mut command = Command::new("sh");
    command.env("LC_ALL", "C").args(["-ec", script]);
    finish(&mut command).success().trim().parse().unwrap()
}

/// How many different values a column of `lscpu -p` has.
fn count_in_lscpu(column: &str) -> u32 {
    number(&format!(
        "lscpu -p={column} | grep -v '#' | sort -u | wc -l"
    )) as u32
}

#[track_caller]
fn assert_near(our_bytes: Option<u64>, their_bytes: u64) {
    let difference = our_bytes.unwrap().abs_diff(their_bytes);
    assert!(difference < DRIFT_BYTES, "{our_bytes:?}, {their_bytes}");
}

#[test]
fn the_figures_agree_with_lscpu_free_df_and_sysinfo() {
    let xml = finish(Command::new(ROLLCALLD).arg("--once")).success();
    let document = parse_document(&xml);
    let capability = document.capability.as_ref().unwrap();
    compare_with_lscpu(capability);
    compare_with_free(&document);
    compare_with_df(&document);
    compare_with_sysinfo(capability);
}

fn compare_with_lscpu(capability: &Capability) {
    let cpu = capability.cpu.as_ref().unwrap();
    let memory = capability.memory.as_ref().unwrap();
    assert_eq!(cpu.threads, Some(count_in_lscpu("CPU")));
    assert_eq!(cpu.cores, Some(count_in_lscpu("CORE")));
    assert_eq!(cpu.sockets, Some(count_in_lscpu("SOCKET")));
    assert_eq!(memory.numa_nodes, Some(count_in_lscpu("NODE")));

    let l2_bytes = number(r#"lscpu -B -C=NAME,ONE-SIZE | awk '$1 == "L2" {print $2}'"#);
    assert_eq!(cpu.l2_bytes, Some(l2_bytes));
}

fn compare_with_free(document: &Document) {
    let capability = document.capability.as_ref().unwrap();
    let memory = capability.memory.as_ref().unwrap();
    let total_bytes = number("free -b | awk '/^Mem/ {print $2}'");
    assert_eq!(memory.total_bytes, Some(total_bytes));
    let swap_bytes = number("free -b | awk '/^Swap/ {print $2}'");
    assert_eq!(memory.swap_bytes, Some(swap_bytes));

    let meminfo = document.proc.as_ref().unwrap().meminfo.as_ref().unwrap();
    let available_bytes = number("free -b | awk '/^Mem/ {print $7}'");
    assert_near(meminfo.bytes("MemAvailable"), available_bytes);
}

fn compare_with_df(document: &Document) {
    let table = document.proc.as_ref().unwrap().mounts.as_ref().unwrap();
    let root = table
        .mounts
        .iter()
        .find(|it| it.path.as_deref() == Some("/"));
    let root = root.unwrap();
    let total_bytes = number("df -B1 --output=size / | tail -1");
    assert_eq!(root.total_bytes, Some(total_bytes));
    assert_near(root.free_bytes, number("df -B1 --output=avail / | tail -1"));
}

fn compare_with_sysinfo(capability: &Capability) {
    let system = sysinfo::System::new_all().unwrap();
    let memory = capability.memory.as_ref().unwrap();
    assert_eq!(memory.total_bytes, Some(system.total_memory()));

    let cpu = capability.cpu.as_ref().unwrap();
    assert_eq!(cpu.threads, Some(system.cpus().len() as u32));
    assert_eq!(cpu.model.as_deref(), Some(system.cpus()[0].brand()));
    assert_eq!(cpu.arch, Some(sysinfo::System::cpu_arch()));

    let os = capability.os.as_ref().unwrap();
    assert_eq!(os.kernel, sysinfo::System::kernel_version().ok());
}
