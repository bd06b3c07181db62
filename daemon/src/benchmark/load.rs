//! Measures how much CPU time the node spends on other things than a benchmark.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::plugin_host::process_session::{ProcessSession, Usage};
use crate::read::files::Files;
use crate::read::parse::{lines, number, words};

/// The load is averaged over this time. A job that gets half a core raises the average to 0.35
/// within 140 ms, and is seen a tick later.
const WINDOW: Duration = Duration::from_millis(200);
/// The columns of a `cpu` row in /proc/stat that count as work: user, nice, system, irq and
/// softirq. Steal is left out, because it is no work of this node's.
const BUSY_COLUMNS: [usize; 5] = [1, 2, 3, 6, 7];

#[derive(Debug, thiserror::Error)]
#[error("/proc/stat does not tell whether the node is idle")]
pub(super) struct LoadUnknown;

pub(super) struct LoadMeter {
    files: Files,
    benchmark: Option<ProcessSession>,
    benchmark_usage: Usage,
    first: Option<Sample>,
    /// The samples of the last window, oldest first.
    recent: VecDeque<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    node_ticks: u64,
    // The node's and the benchmark's times cannot be read at one instant, so the benchmark's is
    // read before and after. What it used in between is never held against others.
    benchmark_ticks_before: u64,
    benchmark_ticks_after: u64,
}

impl LoadMeter {
    pub(super) fn new(root: &Path) -> Self {
        Self {
            files: Files::new(root),
            benchmark: None,
            benchmark_usage: Usage::default(),
            first: None,
            recent: VecDeque::new(),
        }
    }

    /// Leaves the session of this process out of the load.
    pub(super) fn exclude(&mut self, benchmark: Pid) {
        if self.benchmark.is_none() {
            self.benchmark = Some(ProcessSession::led_by(benchmark));
        }
    }

    /// Fails under a kernel such as gVisor's, whose counters all stay at 0 and would pass for idle.
    pub(super) fn require_counters(&mut self) -> Result<(), LoadUnknown> {
        let stat = self.files.read("proc/stat").map_err(|_| LoadUnknown)?;
        let rows = lines(stat).take_while(|row| row.starts_with(b"cpu"));
        if rows
            .flat_map(words)
            .filter_map(number)
            .all(|ticks| ticks == 0)
        {
            return Err(LoadUnknown);
        }
        Ok(())
    }

    /// Takes a sample, and returns the CPUs' worth of other work in the last window. The first
    /// sample has nothing to be compared with, and gives 0.
    pub(super) fn sample(&mut self) -> Result<f64, LoadUnknown> {
        let benchmark_ticks_before = self.read_benchmark_ticks();
        let node_ticks = self.read_node_ticks().ok_or(LoadUnknown)?;
        let at = Instant::now();
        let benchmark_ticks_after = self.read_benchmark_ticks();
        let sample = Sample {
            at,
            node_ticks,
            benchmark_ticks_before,
            benchmark_ticks_after,
        };

        self.first.get_or_insert(sample);
        self.recent.push_back(sample);
        while self.recent.len() > 2 && at - self.recent[0].at > WINDOW {
            self.recent.pop_front();
        }
        Ok(other_cpus(&self.recent[0], &sample))
    }

    /// The CPUs' worth of other work from the first sample to the last.
    pub(super) fn overall_other_cpus(&self) -> f64 {
        match (&self.first, self.recent.back()) {
            (Some(first), Some(last)) => other_cpus(first, last),
            _ => 0.0,
        }
    }

    /// The benchmark's memory at the last sample.
    pub(super) fn benchmark_bytes(&self) -> u64 {
        self.benchmark_usage.rss_bytes
    }

    fn read_benchmark_ticks(&mut self) -> u64 {
        if let Some(benchmark) = &mut self.benchmark {
            let mut usage = benchmark.usage();
            // An orphan takes its time with it when it ends, but the count must never fall.
            usage.cpu_ticks = usage.cpu_ticks.max(self.benchmark_usage.cpu_ticks);
            self.benchmark_usage = usage;
        }
        self.benchmark_usage.cpu_ticks
    }

    /// Takes the row of totals, or the rows of the single CPUs where there is no such row.
    fn read_node_ticks(&mut self) -> Option<u64> {
        let stat = self.files.read("proc/stat").ok()?;
        let (totals, single_cpus): (Vec<_>, Vec<_>) = lines(stat)
            .take_while(|row| row.starts_with(b"cpu"))
            .partition(|row| row.starts_with(b"cpu "));
        let rows = if totals.is_empty() {
            single_cpus
        } else {
            totals
        };
        rows.into_iter().map(busy_ticks).reduce(u64::saturating_add)
    }
}

fn busy_ticks(row: &[u8]) -> u64 {
    words(row)
        .enumerate()
        .filter(|(column, _)| BUSY_COLUMNS.contains(column))
        .filter_map(|(_, word)| number(word))
        .fold(0, u64::saturating_add)
}

/// The CPUs' worth of other work between two samples. A shorter time than a window counts as a
/// whole one, so that a single tick does not look like much work.
fn other_cpus(earlier: &Sample, later: &Sample) -> f64 {
    let node_ticks = later.node_ticks.saturating_sub(earlier.node_ticks);
    let benchmark_ticks = later.benchmark_ticks_after - earlier.benchmark_ticks_before;
    let other_ticks = node_ticks.saturating_sub(benchmark_ticks);

    let other_s = other_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
    other_s / (later.at - earlier.at).max(WINDOW).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmarks_own_time_is_not_the_load_of_others() {
        let ticks_per_s = rustix::param::clock_ticks_per_second();
        let earlier = Sample {
            at: Instant::now(),
            node_ticks: 500,
            benchmark_ticks_before: 10,
            benchmark_ticks_after: 12,
        };
        // The benchmark keeps two CPUs busy for a second.
        for (busy_cpus, expected) in [(2, 0.0), (3, 1.0)] {
            let later = Sample {
                at: earlier.at + Duration::from_secs(1),
                node_ticks: 500 + busy_cpus * ticks_per_s,
                benchmark_ticks_before: 8 + 2 * ticks_per_s,
                benchmark_ticks_after: 10 + 2 * ticks_per_s,
            };
            assert_eq!(other_cpus(&earlier, &later), expected);
        }
    }
}
