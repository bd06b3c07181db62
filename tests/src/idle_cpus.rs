//! A /proc/stat on which every CPU is idle, whatever the real ones do.
//!
//! Test hosts share this machine's cores. With this file in place of their /proc/stat, a test that
//! needs free cores can run beside other tests.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::setpriority_process;

/// A tenth of the shortest window in which a daemon measures its CPUs.
const REWRITE_EVERY: Duration = Duration::from_millis(20);
const MILLISECONDS_PER_TICK: u128 = 10;
const HIGHEST_PRIORITY: i32 = -20;

/// Keeps the idle counters of a file rising until it is dropped.
pub(crate) struct IdleCpus {
    busy_cpus: Arc<AtomicU32>,
    _stop_when_dropped: mpsc::Sender<()>,
}

/// How one CPU has spent its time.
#[derive(Clone, Copy, Default)]
struct Ticks {
    busy: u128,
    idle: u128,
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
        let mut times = vec![Ticks::default(); real_stat.matches("\ncpu").count()];
        let busy_cpus = Arc::new(AtomicU32::new(0));
        let steering = Arc::clone(&busy_cpus);
        // The file is rewritten in place, since a bind mount would not follow a rename.
        let mut rewrite = move || {
            let ticks = start.elapsed().as_millis() / MILLISECONDS_PER_TICK;
            let busy = steering.load(Ordering::Relaxed) as usize;
            for (cpu, time) in times.iter_mut().enumerate() {
                if cpu < busy {
                    time.busy = ticks - time.idle;
                } else {
                    time.idle = ticks - time.busy;
                }
            }
            let text = stat_with(&real_stat, &times);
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
            busy_cpus,
            _stop_when_dropped: sender,
        }
    }

    /// Makes the first CPUs look busy from now on, and the others idle.
    pub(crate) fn set_busy(&self, cpus: u32) {
        self.busy_cpus.store(cpus, Ordering::Relaxed);
    }
}

/// `real_stat` with these times for its CPUs. Its length never changes.
fn stat_with(real_stat: &str, times: &[Ticks]) -> String {
    let total = Ticks {
        busy: times.iter().map(|time| time.busy).sum(),
        idle: times.iter().map(|time| time.idle).sum(),
    };
    let mut in_order_of_lines = [&total].into_iter().chain(times);

    let mut text = String::new();
    for line in real_stat.lines() {
        let key = line.split(' ').next().unwrap_or_default();
        if key.starts_with("cpu") {
            let Ticks { busy, idle } = in_order_of_lines.next().unwrap();
            writeln!(text, "{key} {busy:012} 0 0 {idle:012} 0 0 0 0 0 0").unwrap();
        } else if key == "procs_running" {
            // The reader itself is running.
            writeln!(text, "procs_running 1").unwrap();
        } else {
            writeln!(text, "{line}").unwrap();
        }
    }
    text
}
