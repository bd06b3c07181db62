//! The daemon's figures beside those of the system's own tools.

use std::process::Command;

use rollcall_testbed::finish;

use crate::ROLLCALLD;
use crate::node::document;

fn number(script: &str) -> u64 {
    finish(Command::new("sh").env("LC_ALL", "C").args(["-ec", script]))
        .success()
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn the_figures_agree_with_lscpu_free_df_and_sysinfo() {
    let ours = document(&finish(Command::new(ROLLCALLD).arg("--once")).success());
    let capability = ours.capability.unwrap();
    let (cpu, memory) = (
        capability.cpu.clone().unwrap(),
        capability.memory.clone().unwrap(),
    );
    let distinct = |column: &str| {
        Some(number(&format!(
            "lscpu -p={column} | grep -v '#' | sort -u | wc -l"
        )) as u32)
    };
    assert_eq!(
        [cpu.threads, cpu.cores, cpu.sockets, memory.numa_nodes],
        ["CPU", "CORE", "SOCKET", "NODE"].map(distinct)
    );
    assert_eq!(
        cpu.l2_bytes,
        Some(number(
            "lscpu -B -C=NAME,ONE-SIZE | awk '$1 == \"L2\" {print $2}'"
        ))
    );
    assert_eq!(
        memory.total_bytes,
        Some(number("free -b | awk '/^Mem/ {print $2}'"))
    );
    assert_eq!(
        memory.swap_bytes,
        Some(number("free -b | awk '/^Swap/ {print $2}'"))
    );

    let proc = ours.proc.unwrap();
    let is_near =
        |ours: Option<u64>, script: &str| ours.unwrap().abs_diff(number(script)) < 512 << 20;
    assert!(is_near(
        proc.meminfo.unwrap().bytes("MemAvailable"),
        "free -b | awk '/^Mem/ {print $7}'"
    ));
    let root = proc
        .mounts
        .unwrap()
        .mounts
        .iter()
        .find(|mount| mount.path.as_deref() == Some("/"))
        .cloned()
        .unwrap();
    assert_eq!(
        root.total_bytes,
        Some(number("df -B1 --output=size / | tail -1"))
    );
    assert!(is_near(
        root.free_bytes,
        "df -B1 --output=avail / | tail -1"
    ));

    let (system, os) = (
        sysinfo::System::new_all().unwrap(),
        capability.os.clone().unwrap(),
    );
    assert_eq!(memory.total_bytes, Some(system.total_memory()));
    assert_eq!(
        (cpu.threads, cpu.model.as_deref()),
        (
            Some(system.cpus().len() as u32),
            Some(system.cpus()[0].brand())
        )
    );
    assert_eq!(
        (cpu.arch, os.kernel),
        (
            Some(sysinfo::System::cpu_arch()),
            sysinfo::System::kernel_version().ok()
        )
    );
}
