//! The processes, with their owners and their use of CPU and memory.
//!
//! Each file is closed before the next is opened, so the daemon's descriptors do not grow with the
//! number of processes.

pub(crate) mod commands;
pub(crate) mod hidepid;
mod one_process;
mod owner;
mod stat;

use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::Process;
use rustix::param::{clock_ticks_per_second, page_size};

pub(crate) use self::one_process::{command_if_named, look_up};
use self::owner::effective_uid;
pub(crate) use self::stat::split_at_name;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, SHORTEST_WINDOW, Source};
use crate::read::user_names::UserNames;

/// All processes at one sample.
#[derive(Debug, Clone, Default)]
pub(crate) struct Listing {
    pub(crate) processes: Vec<(Process, Option<Life>)>,
    /// The time over which each process's `cpu` was measured. Without it, no process has a `cpu`.
    pub(crate) window_ms: Option<u64>,
    /// Whether some users' names are still being looked up.
    pub(crate) lacks_names: bool,
}

/// When a process started, counted from boot, and the CPU time that it has used since.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Life {
    pub(crate) start_s: f64,
    pub(crate) cpu_s: f64,
}

#[derive(Default)]
pub(crate) struct Reader {
    user_names: UserNames,
    /// The last two baselines, newest first. They are at least a window apart, so one of them is
    /// always old enough to measure against.
    baselines: Vec<Baseline>,
}

/// The CPU time of one process. Its start tells it from an earlier process with the same pid.
#[derive(Clone, Copy)]
struct CpuUsage {
    pid: u32,
    start_ticks: u64,
    cpu_ticks: u64,
}

/// One walk through /proc.
struct Scan {
    started_at: Instant,
    /// Sorted by pid.
    processes: Vec<(Process, Option<CpuUsage>)>,
}

/// The CPU times of an earlier scan, against which later use is measured.
struct Baseline {
    taken_at: Instant,
    /// Sorted by pid.
    usages: Vec<CpuUsage>,
}

impl Source for Reader {
    type Value = Listing;
    const NAME: &'static str = "pids";
    const NEEDED_BY: Needs = &[(&[Section::Pids], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;
    // Without this, a loaded machine with very many processes would never report them.
    const STALE_LIMIT: Duration = Duration::from_secs(30);

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        listing: &mut Listing,
    ) -> Result<(), ReadError> {
        let mut scan = self.scan_after_baseline(files)?;
        listing.window_ms = self.set_cpu_use(&mut scan);
        self.keep_as_baseline(&scan);

        let uids = scan.processes.iter().filter_map(|(process, _)| process.uid);
        self.user_names
            .update(&request.settings.root, uids.collect());
        listing.lacks_names = self.user_names.is_looking_up();
        for (process, _) in &mut scan.processes {
            process.user = process.uid.and_then(|uid| self.user_names.name_of(uid));
        }

        listing.processes = scan
            .processes
            .into_iter()
            .map(|(process, usage)| (process, usage.map(CpuUsage::life)))
            .collect();
        Ok(())
    }
}

impl Reader {
    /// Scans the processes. Without a recent baseline it scans twice, a window apart, so that even
    /// a first request learns the use of CPU.
    fn scan_after_baseline(&mut self, files: &mut Files) -> Result<Scan, ReadError> {
        self.baselines
            .retain(|baseline| baseline.taken_at.elapsed() <= max_age::SLOW);
        let first = Scan::take(files)?;
        let started_at = first.started_at;

        // A copy of /proc stands still, and a slow scan leaves no time for another.
        let can_scan_again = files.is_live() && started_at.elapsed() < SHORTEST_WINDOW;
        if !self.baselines.is_empty() || !can_scan_again {
            return Ok(first);
        }
        self.baselines.push(Baseline::of(&first));
        drop(first);
        std::thread::sleep(SHORTEST_WINDOW.saturating_sub(started_at.elapsed()));
        Scan::take(files)
    }

    /// Sets each process's `cpu` from the newest baseline that is at least a window old. It returns
    /// the length of that window in milliseconds, or `None` if no baseline is old enough.
    fn set_cpu_use(&self, scan: &mut Scan) -> Option<u64> {
        let mut baselines = self.baselines.iter();
        let baseline = baselines.find(|baseline| baseline.is_a_window_before(scan))?;
        let window = scan.started_at - baseline.taken_at;

        for (process, usage) in &mut scan.processes {
            if let Some(ticks) = usage.and_then(|usage| baseline.ticks_used_since(usage)) {
                let cpus = ticks_as_seconds(ticks) / window.as_secs_f64();
                process.cpu = Some((cpus * 100.0).round() / 100.0);
            }
        }
        Some(window.as_millis() as u64)
    }

    /// Makes `scan` the newest baseline, unless the newest is less than a window old.
    fn keep_as_baseline(&mut self, scan: &Scan) {
        let newest = self.baselines.first();
        if newest.is_none_or(|newest| newest.is_a_window_before(scan)) {
            self.baselines.truncate(1);
            self.baselines.insert(0, Baseline::of(scan));
        }
    }
}

impl Scan {
    fn take(files: &mut Files) -> Result<Self, ReadError> {
        let started_at = Instant::now();
        let pids = files.numbered("proc", "")?;
        let mut processes = Vec::with_capacity(pids.len());
        for pid in pids {
            // A process that has ended since the listing is skipped.
            if let Some(process) = read_process(files, pid) {
                processes.push(process);
            }
        }
        Ok(Self {
            started_at,
            processes,
        })
    }
}

impl Baseline {
    fn of(scan: &Scan) -> Self {
        let usages = scan.processes.iter().filter_map(|(_, usage)| *usage);
        Self {
            taken_at: scan.started_at,
            usages: usages.collect(),
        }
    }

    fn is_a_window_before(&self, scan: &Scan) -> bool {
        scan.started_at - self.taken_at >= SHORTEST_WINDOW
    }

    /// The CPU time that a process has used since this baseline. For a process that has started
    /// since, that is all of its time.
    fn ticks_used_since(&self, current: CpuUsage) -> Option<u64> {
        let found = self
            .usages
            .binary_search_by_key(&current.pid, |usage| usage.pid);
        match found.map(|index| self.usages[index]) {
            Ok(earlier) if earlier.start_ticks == current.start_ticks => {
                current.cpu_ticks.checked_sub(earlier.cpu_ticks)
            }
            _ => Some(current.cpu_ticks),
        }
    }
}

impl CpuUsage {
    fn life(self) -> Life {
        Life {
            start_s: ticks_as_seconds(self.start_ticks),
            cpu_s: ticks_as_seconds(self.cpu_ticks),
        }
    }
}

fn ticks_as_seconds(ticks: u64) -> f64 {
    ticks as f64 / clock_ticks_per_second() as f64
}

fn read_process(files: &mut Files, pid: u32) -> Option<(Process, Option<CpuUsage>)> {
    let stat = stat::read(files, pid)?;
    let usage = match (stat.start_ticks, stat.cpu_ticks) {
        (Some(start_ticks), Some(cpu_ticks)) => Some(CpuUsage {
            pid,
            start_ticks,
            cpu_ticks,
        }),
        _ => None,
    };
    let page_bytes = page_size() as u64;
    let process = Process::with(|process| {
        process.pid = Some(pid);
        process.ppid = stat.ppid;
        process.uid = effective_uid(files, pid);
        process.name = Some(stat.name);
        process.state = stat.state.map(String::from);
        process.threads = stat.threads;
        process.rss_bytes = stat
            .rss_pages
            .and_then(|pages| pages.checked_mul(page_bytes));
    });
    Some((process, usage))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// Adds a running process of user 1234, with three threads and two resident pages.
    fn add_process(tree: &Tree, name: &[u8], usage: CpuUsage) {
        let CpuUsage {
            pid,
            start_ticks,
            cpu_ticks,
        } = usage;
        let before_name = format!("{pid} (");
        let after_name =
            format!(") R 1 0 0 0 0 0 0 0 0 0 {cpu_ticks} 0 0 0 20 0 3 0 {start_ticks} 0 2 0\n");
        let stat = [before_name.as_bytes(), name, after_name.as_bytes()].concat();
        tree.write(&format!("proc/{pid}/stat"), stat);
        tree.write(
            &format!("proc/{pid}/status"),
            "Name:\tx\nUid:\t0\t1234\t0\t0\n",
        );
    }

    #[test]
    fn a_name_may_hold_anything_and_a_process_that_has_gone_is_skipped() {
        let tree = Tree::new(&[("proc/8/status", ""), ("proc/9/stat", "")]);
        let usage = CpuUsage {
            pid: 7,
            start_ticks: 4000,
            cpu_ticks: 0,
        };
        add_process(&tree, b"a) S 9 (b\n\xff", usage);

        let listing = tree.read::<Reader>().unwrap();
        let [(process, life)] = &listing.processes[..] else {
            panic!("{listing:?}")
        };
        assert_eq!(process.name.as_deref(), Some("a) S 9 (b\n\u{fffd}"));
        assert_eq!(process.state.as_deref(), Some("R"));
        assert_eq!(process.ppid, Some(1));
        assert_eq!(process.uid, Some(1234));
        assert_eq!(process.threads, Some(3));
        assert_eq!(process.rss_bytes, Some(2 * page_size() as u64));
        assert_eq!(life.unwrap().start_s, 40.0);
    }

    #[test]
    fn cpu_is_the_use_since_the_last_look_even_if_a_pid_is_used_again() {
        let steady = CpuUsage {
            pid: 1,
            start_ticks: 5,
            cpu_ticks: 1_000_000,
        };
        let ended = CpuUsage {
            pid: 2,
            start_ticks: 6,
            cpu_ticks: 150,
        };
        let mut reader = Reader::default();
        reader.baselines.push(Baseline {
            taken_at: Instant::now() - Duration::from_secs(2),
            usages: vec![steady, ended],
        });

        let steady_later = CpuUsage {
            cpu_ticks: 1_000_400,
            ..steady
        };
        let successor = CpuUsage {
            pid: 2,
            start_ticks: 999,
            cpu_ticks: 200,
        };
        let tree = Tree::new(&[]);
        add_process(&tree, b"steady", steady_later);
        add_process(&tree, b"successor", successor);

        let listing = tree.read_with(&mut reader, tree.settings()).unwrap();
        let window_s = listing.window_ms.unwrap() as f64 / 1000.0;
        let seconds_used: Vec<f64> = listing
            .processes
            .iter()
            .map(|(process, _)| (process.cpu.unwrap() * window_s).round())
            .collect();
        assert_eq!(seconds_used, [4.0, 2.0]);
    }
}
