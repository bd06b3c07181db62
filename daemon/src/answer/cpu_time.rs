//! How busy a CPU was between two readings of /proc/stat.

use rollcall_schemas::model::{CpuTimes, Stat};

use crate::sample::Window;

/// Shares of one CPU's time, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Shares {
    /// All but idle and iowait.
    pub(super) busy: f64,
    pub(super) steal: f64,
}

impl std::ops::Add for Shares {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            busy: self.busy + other.busy,
            steal: self.steal + other.steal,
        }
    }
}

/// `None` if the counters do not tell: the CPU is new, they stood still, or they restarted or jumped.
pub(super) fn shares(window: &Window<'_, Stat>, cpu: u32) -> Option<Shares> {
    let row = |stat: &'_ Stat| {
        stat.cpus
            .binary_search_by_key(&Some(cpu), |times| times.id)
            .ok()
    };
    let (before, after) = (
        &window.before.cpus[row(window.before)?],
        &window.after.cpus[row(window.after)?],
    );
    between(
        before,
        after,
        window.length.as_secs_f64() * window.after.ticks_per_s? as f64,
    )
}

fn between(before: &CpuTimes, after: &CpuTimes, elapsed_ticks: f64) -> Option<Shares> {
    let change = |field: fn(&CpuTimes) -> Option<u64>| {
        Some((field(after)? as i64 - field(before)? as i64) as f64)
    };
    // Older kernels lack the later columns. One that was there a moment ago has jumped to nonsense.
    let optional = |field: fn(&CpuTimes) -> Option<u64>| {
        change(field).or(field(before).or(field(after)).is_none().then_some(0.0))
    };
    let steal = optional(|t| t.steal)?;
    let busy = [
        change(|t| t.user)?,
        change(|t| t.nice)?,
        change(|t| t.system)?,
        optional(|t| t.irq)?,
        optional(|t| t.softirq)?,
        steal,
    ];
    // Time moves between these two after the fact, so either may fall a little.
    let idle = [change(|t| t.idle)?, optional(|t| t.iowait)?];
    let slack = 2.0 * elapsed_ticks + 100.0;
    if busy.iter().any(|ticks| *ticks < 0.0)
        || idle.iter().any(|ticks| *ticks < -slack)
        || steal > slack
    {
        return None;
    }
    let busy: f64 = busy.iter().sum();
    let total = busy + idle.iter().map(|ticks| ticks.max(0.0)).sum::<f64>();
    // The kernel books the time of a CPU without a tick in arrears, so only a gross excess is a jump.
    (total > 0.0 && total < 100.0 * slack).then(|| Shares {
        busy: busy / total,
        steal: steal / total,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The busy share over a second, for these changes of user, nice, system, idle, iowait and steal.
    fn busy(changes: [i64; 6]) -> Option<f64> {
        let times = |ticks: [i64; 6]| {
            CpuTimes::with(|t| {
                [t.user, t.nice, t.system, t.idle, t.iowait, t.steal] =
                    ticks.map(|n| Some((50_000 + n) as u64));
            })
        };
        between(&times([0; 6]), &times(changes), 100.0).map(|shares| shares.busy)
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
        assert_eq!(busy([0, 0, 0, 100, 0, 1 << 40]), None);
        assert_eq!(busy([100, 0, 0, 1 << 32, 0, 0]), None);
        assert_eq!(busy([0; 6]), None);
    }
}
