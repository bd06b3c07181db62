//! How busy a CPU was between two readings of /proc/stat.

use rollcall_schemas::model::{CpuTimes, Stat};

use crate::sample::Window;

/// Shares of one CPU's time, each from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Shares {
    /// All time but idle and iowait.
    pub(super) busy: f64,
    /// The part of `busy` that the hypervisor gave to other guests. `None` if that counter has
    /// fallen or jumped, as it does when a guest is migrated. `busy` then leaves it out.
    pub(super) steal: Option<f64>,
}

/// How the CPU in the row `cpuN` spent `window`. `None` if the counters do not tell: the CPU is
/// new, or they stood still, restarted or jumped.
pub(super) fn shares(window: &Window<'_, Stat>, row: u32) -> Option<Shares> {
    let before = times_of(window.before, row)?;
    let after = times_of(window.after, row)?;
    let elapsed_ticks = window.length.as_secs_f64() * window.after.ticks_per_s? as f64;
    shares_between(before, after, elapsed_ticks)
}

/// Whether the kernel has counted no time at all, not even idle time. gVisor's never does.
pub(super) fn counts_nothing(stat: &Stat) -> bool {
    let mut counters = stat
        .cpus
        .iter()
        .flat_map(|times| [times.user, times.system, times.idle]);
    !stat.cpus.is_empty() && counters.all(|ticks| ticks == Some(0))
}

fn times_of(stat: &Stat, row: u32) -> Option<&CpuTimes> {
    let index = stat.cpus.binary_search_by_key(&Some(row), |times| times.id);
    stat.cpus.get(index.ok()?)
}

fn shares_between(before: &CpuTimes, after: &CpuTimes, elapsed_ticks: f64) -> Option<Shares> {
    // The kernel moves time between idle and iowait after the fact, so either may fall a little.
    let slack_ticks = 2.0 * elapsed_ticks + 100.0;

    let steal = change_of_newer_column(before.steal, after.steal)
        .filter(|ticks| (0.0..=slack_ticks).contains(ticks));
    let busy_columns = [
        change(before.user, after.user)?,
        change(before.nice, after.nice)?,
        change(before.system, after.system)?,
        change_of_newer_column(before.irq, after.irq)?,
        change_of_newer_column(before.softirq, after.softirq)?,
        steal.unwrap_or(0.0),
    ];
    let idle = change(before.idle, after.idle)?;
    let iowait = change_of_newer_column(before.iowait, after.iowait)?;

    let has_restarted =
        busy_columns.iter().any(|ticks| *ticks < 0.0) || idle.min(iowait) < -slack_ticks;
    if has_restarted {
        return None;
    }

    let busy: f64 = busy_columns.iter().sum();
    let total = busy + idle.max(0.0) + iowait.max(0.0);
    // The kernel books the time of a tickless CPU in arrears, so only a gross excess is a jump.
    let has_jumped = total >= 100.0 * slack_ticks;
    if has_jumped || total == 0.0 {
        return None;
    }
    Some(Shares {
        busy: busy / total,
        steal: steal.map(|ticks| ticks / total),
    })
}

/// By how many ticks a counter has grown. It is negative if the counter has fallen.
fn change(before: Option<u64>, after: Option<u64>) -> Option<f64> {
    Some((after? as i64 - before? as i64) as f64)
}

/// As [`change`], for a column that older kernels lack. One that is missing from only one of the
/// readings has jumped to nonsense there.
fn change_of_newer_column(before: Option<u64>, after: Option<u64>) -> Option<f64> {
    if before.is_none() && after.is_none() {
        return Some(0.0);
    }
    change(before, after)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counters that are these many ticks away from 50,000 each.
    fn times([user, nice, system, idle, iowait, steal]: [i64; 6]) -> CpuTimes {
        let counter = |change: i64| Some((50_000 + change) as u64);
        CpuTimes::with(|times| {
            times.user = counter(user);
            times.nice = counter(nice);
            times.system = counter(system);
            times.idle = counter(idle);
            times.iowait = counter(iowait);
            times.steal = counter(steal);
        })
    }

    /// The busy share of a second with these changes of user, nice, system, idle, iowait and steal.
    fn busy(changes: [i64; 6]) -> Option<f64> {
        let shares = shares_between(&times([0; 6]), &times(changes), 100.0)?;
        Some(shares.busy)
    }

    #[test]
    fn nice_and_steal_are_busy_and_iowait_is_idle() {
        assert_eq!(busy([10, 10, 10, 20, 30, 20]), Some(0.5));
    }

    #[test]
    fn idle_or_iowait_falling_a_little_counts_as_no_change() {
        assert_eq!(busy([25, 0, 0, 75, -3, 0]), Some(0.25));
        assert_eq!(busy([25, 0, 0, -1, 75, 0]), Some(0.25));
    }

    #[test]
    fn a_restart_a_jump_or_a_standstill_gives_no_rate() {
        assert_eq!(busy([-49_000, 0, 0, 100, 0, 0]), None);
        assert_eq!(busy([1, 0, 0, -49_000, 0, 0]), None);
        assert_eq!(busy([100, 0, 0, 1 << 32, 0, 0]), None);
        assert_eq!(busy([0; 6]), None);
    }

    #[test]
    fn a_steal_counter_that_falls_or_jumps_costs_only_itself() {
        let expected = Shares {
            busy: 0.25,
            steal: None,
        };
        for steal in [-1, -49_000, 1 << 40] {
            let after = times([25, 0, 0, 75, 0, steal]);
            assert_eq!(
                shares_between(&times([0; 6]), &after, 100.0),
                Some(expected)
            );
        }

        let mut unreadable = times([25, 0, 0, 75, 0, 0]);
        unreadable.steal = None;
        assert_eq!(
            shares_between(&times([0; 6]), &unreadable, 100.0),
            Some(expected)
        );
    }
}
