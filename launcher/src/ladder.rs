//! The signals by which ranks are stopped, and when each is due. It does no I/O, and is told the time.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::signals::Signal;

/// The time to end for ranks that have had their grace after the checkpoint signal.
const LAST_CALL: Duration = Duration::from_secs(2);

/// The time since this machine booted. It counts on while the machine sleeps, as the other machines' clocks do.
pub(crate) fn uptime() -> Duration {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME)
        .map(Duration::from)
        .unwrap_or_default()
}

/// Waits for ever if there is no `moment`.
pub(crate) async fn until(moment: Option<Duration>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment.saturating_sub(uptime())).await,
        None => std::future::pending().await,
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StopPlan {
    pub(crate) checkpoint: Option<Signal>,
    pub(crate) grace: Duration,
}

impl StopPlan {
    /// From the first signal to the kill.
    pub(crate) fn length(&self) -> Duration {
        self.grace
            + self
                .checkpoint
                .map_or(Duration::ZERO, |_| self.grace.min(LAST_CALL))
    }

    /// For a launcher whose ranks have had their turn.
    pub(crate) fn brief(&self) -> Self {
        Self {
            checkpoint: None,
            grace: self.grace.min(LAST_CALL),
        }
    }

    pub(crate) fn ladder(&self, signal: Signal, start: Duration) -> Ladder {
        let polite = match self.checkpoint {
            Some(checkpoint) if checkpoint != signal => {
                vec![(start, checkpoint), (start + self.grace, signal)]
            }
            _ => vec![(start, signal)],
        };
        Ladder(
            polite
                .into_iter()
                .chain([(start + self.length(), Signal::KILL)])
                .collect(),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Ladder(VecDeque<(Duration, Signal)>);

impl Ladder {
    /// `None` once the kill has been given out.
    pub(crate) fn next_at(&self) -> Option<Duration> {
        self.0.front().map(|(at, _)| *at)
    }

    /// Steps whose time has passed are skipped, since another attempt may be running by now.
    pub(crate) fn due(&mut self, now: Duration) -> Option<Signal> {
        let count = self.0.iter().take_while(|(at, _)| *at <= now).count();
        self.0.drain(..count).next_back().map(|(_, signal)| signal)
    }

    /// Makes the next step due now.
    pub(crate) fn hurry(&mut self, now: Duration) {
        let saved = self.next_at().unwrap_or_default().saturating_sub(now);
        self.0.iter_mut().for_each(|(at, _)| *at -= saved);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: StopPlan = StopPlan {
        checkpoint: Some(Signal::USR1),
        grace: Duration::from_secs(10),
    };

    fn steps<const N: usize>(ladder: &mut Ladder, seconds: [u64; N]) -> [Option<Signal>; N] {
        seconds.map(|seconds| ladder.due(Duration::from_secs(seconds)))
    }

    #[test]
    fn the_checkpoint_signal_and_the_grace_come_before_the_end() {
        let expected = [
            Some(Signal::USR1),
            None,
            Some(Signal::INT),
            None,
            Some(Signal::KILL),
            None,
        ];
        assert_eq!(
            steps(
                &mut PLAN.ladder(Signal::INT, Duration::ZERO),
                [0, 9, 10, 11, 12, 13]
            ),
            expected
        );
    }

    #[test]
    fn a_stop_that_is_overdue_gives_no_chance_to_write() {
        assert_eq!(
            steps(&mut PLAN.ladder(Signal::TERM, Duration::ZERO), [12]),
            [Some(Signal::KILL)]
        );
    }

    #[test]
    fn hurrying_skips_one_wait() {
        let mut ladder = PLAN.ladder(Signal::INT, Duration::ZERO);
        ladder.due(Duration::ZERO);
        ladder.hurry(Duration::from_secs(1));
        assert_eq!(
            steps(&mut ladder, [1, 2, 3]),
            [Some(Signal::INT), None, Some(Signal::KILL)]
        );
    }
}
