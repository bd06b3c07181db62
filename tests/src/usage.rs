//! Reads what a process has used, as the kernel counts it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

use crate::text::number_after;

/// The CPU time of a process. It includes threads that have ended, which schedstat would miss.
pub fn cpu_us(pid: u32) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).unwrap();
    let time = Duration::from(clock_gettime(clock).unwrap());
    time.as_secs_f64() * 1e6
}

/// The resident memory of a process.
pub fn rss_kib(pid: u32) -> f64 {
    counter(format!("/proc/{pid}/smaps_rollup"), "\nRss:")
}

/// The resident memory of a process, with each shared page divided among those who share it.
pub fn pss_kib(pid: u32) -> f64 {
    counter(format!("/proc/{pid}/smaps_rollup"), "\nPss:")
}

/// The memory that a process has written to, which no other can share and the kernel cannot drop.
pub fn private_kib(pid: u32) -> f64 {
    counter(format!("/proc/{pid}/smaps_rollup"), "\nAnonymous:")
}

/// How many system calls for reading a process has made.
pub fn read_calls(pid: u32) -> f64 {
    counter(format!("/proc/{pid}/io"), "\nsyscr:")
}

/// How often the threads of a process have gone to sleep, and so how often they have woken.
pub fn wake_ups(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads
        .flatten()
        .map(|thread| counter(thread.path().join("status"), "\nvoluntary_ctxt_switches:"))
        .sum()
}

fn counter(path: impl AsRef<Path>, key: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap();
    number_after(&text, key).unwrap()
}
