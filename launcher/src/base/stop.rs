//! The signals by which ranks are stopped, and when each is due. It does no I/O, and is told the
//! time.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::signals::Signal;

/// The time to end for ranks that have already had their grace after the checkpoint signal.
const LAST_CALL: Duration = Duration::from_secs(2);

/// How a job wants to be stopped.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StopPlan {
    /// The signal that asks the ranks to save their work, before they are told to end.
    pub(crate) checkpoint: Option<Signal>,
    /// How long the ranks have after the first signal.
    pub(crate) grace: Duration,
}

impl StopPlan {
    /// The time from the first signal to the kill.
    pub(crate) fn length(&self) -> Duration {
        match self.checkpoint {
            Some(_) => self.grace + self.grace.min(LAST_CALL),
            None => self.grace,
        }
    }

    /// The plan for a program such as mpirun, whose ranks have had their grace already.
    pub(crate) fn brief(&self) -> Self {
        Self {
            checkpoint: None,
            grace: self.grace.min(LAST_CALL),
        }
    }

    /// The steps of a stop that begins at `start`, and in which `signal` tells the ranks to end.
    pub(crate) fn begin(&self, signal: Signal, start: Duration) -> StopSequence {
        let mut sequence = StopSequence::default();
        match self.checkpoint {
            Some(checkpoint) if checkpoint != signal => {
                sequence.add(start, checkpoint);
                sequence.add(start + self.grace, signal);
            }
            _ => sequence.add(start, signal),
        }
        sequence.add(start + self.length(), Signal::KILL);
        sequence
    }
}

/// The signals that a stop has yet to send.
#[derive(Debug, Default)]
pub(crate) struct StopSequence {
    steps: VecDeque<Step>,
}

#[derive(Debug)]
struct Step {
    due_at: Duration,
    signal: Signal,
}

impl StopSequence {
    fn add(&mut self, due_at: Duration, signal: Signal) {
        self.steps.push_back(Step { due_at, signal });
    }

    /// When the next signal is due. It is `None` once the kill has been taken.
    pub(crate) fn next_at(&self) -> Option<Duration> {
        self.steps.front().map(|step| step.due_at)
    }

    /// The signal to send now. If several are due, only the last is given: another attempt may be
    /// running by now, so these ranks must get no more time to write.
    pub(crate) fn take_due(&mut self, now: Duration) -> Option<Signal> {
        let mut signal = None;
        while let Some(step) = self.steps.pop_front_if(|step| step.due_at <= now) {
            signal = Some(step.signal);
        }
        signal
    }

    /// Gives `send` the signals that are due. A process that is suspended is continued, so that it
    /// can answer. The kill is repeated at each call, for what was forked meanwhile.
    pub(crate) fn signal_if_due(&mut self, now: Duration, mut send: impl FnMut(Signal)) {
        let due = self.take_due(now);
        if self.next_at().is_none() {
            send(Signal::KILL);
        } else if let Some(signal) = due {
            send(signal);
            send(Signal::CONT);
        }
    }

    /// Makes the next step due now, and moves the later ones up by as much.
    pub(crate) fn hurry(&mut self, now: Duration) {
        let saved = self.next_at().unwrap_or_default().saturating_sub(now);
        for step in &mut self.steps {
            step.due_at -= saved;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: StopPlan = StopPlan {
        checkpoint: Some(Signal::USR1),
        grace: Duration::from_secs(10),
    };

    fn steps<const N: usize>(
        sequence: &mut StopSequence,
        seconds: [u64; N],
    ) -> [Option<Signal>; N] {
        seconds.map(|seconds| sequence.take_due(Duration::from_secs(seconds)))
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
                &mut PLAN.begin(Signal::INT, Duration::ZERO),
                [0, 9, 10, 11, 12, 13]
            ),
            expected
        );
    }

    #[test]
    fn a_stop_that_is_overdue_gives_no_chance_to_write() {
        assert_eq!(
            steps(&mut PLAN.begin(Signal::TERM, Duration::ZERO), [12]),
            [Some(Signal::KILL)]
        );
    }

    #[test]
    fn hurrying_skips_one_wait() {
        let mut sequence = PLAN.begin(Signal::INT, Duration::ZERO);
        sequence.take_due(Duration::ZERO);
        sequence.hurry(Duration::from_secs(1));
        assert_eq!(
            steps(&mut sequence, [1, 2, 3]),
            [Some(Signal::INT), None, Some(Signal::KILL)]
        );
    }
}
