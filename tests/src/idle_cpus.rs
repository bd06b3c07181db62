//! A /proc/stat on which every CPU is idle, whatever the real ones do.
//!
//! Test hosts share this machine's cores. With this file in place of their /proc/stat, a test that
//! needs free cores can run beside other tests.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::setpriority_process;

/// A tenth of the shortest window in which a daemon measures its CPUs.
const REWRITE_EVERY: Duration = Duration::from_millis(20);
const MILLISECONDS_PER_TICK: u128 = 10;
const HIGHEST_PRIORITY: i32 = -20;

/// Keeps the idle counters of a file rising until it is dropped.
pub(crate) struct IdleCpus {
    _stop_when_dropped: mpsc::Sender<()>,
}

impl IdleCpus {
    /// Creates the file at `path`, with this machine's CPUs.
    pub(crate) fn start(path: &Path) -> Self {
        Self::start_from(path, fs::read_to_string("/proc/stat").unwrap())
    }

    /// Creates the file at `path`, with this many CPUs.
    pub(crate) fn start_made_up(path: &Path, cpus: u32) -> Self {
        let mut stat = String::from("cpu\n");
        for cpu in 0..cpus {
            writeln!(stat, "cpu{cpu}").unwrap();
        }
        for line in fs::read_to_string("/proc/stat").unwrap().lines() {
            if !line.starts_with("cpu") {
                writeln!(stat, "{line}").unwrap();
            }
        }
        Self::start_from(path, stat)
    }

    fn start_from(path: &Path, real_stat: String) -> Self {
        let start = Instant::now();
        let file = File::create(path).unwrap();
        // The file is rewritten in place, since a bind mount would not follow a rename.
        let rewrite = move || {
            let text = idle_stat(&real_stat, start.elapsed());
            file.write_all_at(text.as_bytes(), 0).unwrap();
        };
        rewrite();

        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            // A node whose counters stand still has no free cores, so this thread must get its turn
            // under any load. On Linux, the call changes only the thread that makes it.
            let _ = setpriority_process(None, HIGHEST_PRIORITY);
            while receiver.recv_timeout(REWRITE_EVERY) == Err(RecvTimeoutError::Timeout) {
                rewrite();
            }
        });
        Self {
            _stop_when_dropped: sender,
        }
    }
}

/// `real_stat` with CPUs that have been idle for `age`. Its length never changes.
fn idle_stat(real_stat: &str, age: Duration) -> String {
    let cpu_count = real_stat.matches("\ncpu").count() as u128;
    let ticks = age.as_millis() / MILLISECONDS_PER_TICK;

    let mut text = String::new();
    for line in real_stat.lines() {
        let key = line.split(' ').next().unwrap_or_default();
        if key.starts_with("cpu") {
            let idle = if key == "cpu" {
                ticks * cpu_count
            } else {
                ticks
            };
            writeln!(text, "{key} 0 0 0 {idle:012} 0 0 0 0 0 0").unwrap();
        } else if key == "procs_running" {
            // The reader itself is running.
            writeln!(text, "procs_running 1").unwrap();
        } else {
            writeln!(text, "{line}").unwrap();
        }
    }
    text
}
