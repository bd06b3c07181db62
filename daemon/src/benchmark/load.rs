//! How much CPU time the node spends on other things than a benchmark.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::plugin_host::child::Failure;
use crate::plugin_host::family::{Family, Usage};
use crate::read::files::Files;
use crate::read::parse::{lines, number, words};

/// A job that gets half a core fills 0.35 of one over this time in 140 ms, and a tick later it is seen.
const WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Look {
    at: Instant,
    busy_ticks: u64,
    /// The benchmark's own, just before and just after. What lies between is never held against others.
    own_ticks: [u64; 2],
}

pub(super) struct Load {
    files: Files,
    family: Option<Family>,
    first: Option<Look>,
    recent: VecDeque<Look>,
    pub(super) own: Usage,
}

/// In CPUs, over at least one window.
fn others(before: &Look, after: &Look) -> f64 {
    let ticks = after
        .busy_ticks
        .saturating_sub(before.busy_ticks)
        .saturating_sub(after.own_ticks[1] - before.own_ticks[0]);
    ticks as f64
        / rustix::param::clock_ticks_per_second() as f64
        / (after.at - before.at).max(WINDOW).as_secs_f64()
}

impl Load {
    pub(super) fn new(root: &Path) -> Self {
        Self {
            files: Files::new(root),
            family: None,
            first: None,
            recent: VecDeque::new(),
            own: Usage::default(),
        }
    }

    /// It never falls, though an orphan takes its time with it when it ends.
    fn own_ticks(&mut self) -> u64 {
        let usage = self.family.as_mut().map(Family::usage).unwrap_or_default();
        let earlier = std::mem::replace(&mut self.own, usage);
        self.own.cpu_ticks = usage.cpu_ticks.max(earlier.cpu_ticks);
        self.own.cpu_ticks
    }

    /// Steal is left out: it is no work of this node's.
    fn busy_ticks(&mut self) -> Option<u64> {
        let rows =
            lines(self.files.read("proc/stat").ok()?).take_while(|row| row.starts_with(b"cpu"));
        let busy = |row| {
            words(row)
                .zip(0..8)
                .filter(|(_, column)| [1, 2, 3, 6, 7].contains(column))
                .filter_map(|(word, _)| number(word))
                .fold(0, u64::saturating_add)
        };
        let (totals, cpus): (Vec<_>, Vec<_>) = rows.partition(|row| row.starts_with(b"cpu "));
        (if totals.is_empty() { cpus } else { totals })
            .into_iter()
            .map(busy)
            .reduce(u64::saturating_add)
    }

    /// What all but the session of `benchmark` have used in the last window.
    pub(super) fn look(&mut self, benchmark: Option<Pid>) -> Result<f64, Failure> {
        if self.family.is_none() {
            self.family = benchmark.map(Family::of);
        }
        let (before, busy_ticks, at, after) = (
            self.own_ticks(),
            self.busy_ticks(),
            Instant::now(),
            self.own_ticks(),
        );
        let busy_ticks = busy_ticks
            .ok_or_else(|| Failure::new("/proc/stat does not tell whether the node is idle"))?;
        let look = Look {
            at,
            busy_ticks,
            own_ticks: [before, after],
        };
        self.first.get_or_insert(look);
        self.recent.push_back(look);
        while self.recent.len() > 2 && at - self.recent[0].at > WINDOW {
            self.recent.pop_front();
        }
        Ok(others(&self.recent[0], &look))
    }

    /// What others have used from the first look to the last.
    pub(super) fn overall(&self) -> f64 {
        self.first
            .as_ref()
            .zip(self.recent.back())
            .map_or(0.0, |(first, last)| others(first, last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmarks_own_time_is_not_the_load_of_others() {
        let (start, second) = (Instant::now(), rustix::param::clock_ticks_per_second());
        let before = Look {
            at: start,
            busy_ticks: 500,
            own_ticks: [10, 12],
        };
        let after = |busy_ticks| Look {
            at: start + Duration::from_secs(1),
            busy_ticks,
            own_ticks: [8 + 2 * second, 10 + 2 * second],
        };
        assert_eq!(
            [2, 3].map(|cpus| others(&before, &after(500 + cpus * second))),
            [0.0, 1.0]
        );
    }
}
