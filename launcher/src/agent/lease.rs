//! How long ranks may run, and claims be held, without word from their caller. It does no I/O, and
//! is told the time.
//!
//! The lease runs from when a beat was sent, not from when its echo came. So an echo that a
//! partition has held up cannot keep ranks alive past the moment at which the caller takes them for
//! gone.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Running,
    /// The ranks are stopped, and so is the caller, which cannot answer.
    Suspended,
    /// The order to resume came at this moment. It may have been on its way for long, so the ranks
    /// stay stopped until a new beat is echoed.
    Resuming(Duration),
}

#[derive(Debug)]
pub(super) struct Lease {
    from: Duration,
    length: Duration,
    state: State,
}

impl Lease {
    pub(super) fn new(now: Duration, length: Duration) -> Self {
        Self {
            from: now,
            length,
            state: State::Running,
        }
    }

    pub(super) fn end(&self) -> Duration {
        self.from + self.length
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.state == State::Suspended
    }

    pub(super) fn is_over(&self, now: Duration) -> bool {
        match self.state {
            State::Running => now >= self.end(),
            State::Suspended => false,
            State::Resuming(since) => now >= since + self.length,
        }
    }

    /// Takes the echo of the beat that was sent at `beat`. Returns whether suspended ranks may go on.
    pub(super) fn on_echo(&mut self, beat: Duration) -> bool {
        self.from = self.from.max(beat);
        let confirms = matches!(self.state, State::Resuming(since) if beat >= since);
        if confirms {
            self.state = State::Running;
        }
        confirms
    }

    pub(super) fn suspend(&mut self) {
        self.state = State::Suspended;
    }

    /// Takes the order to resume. Returns whether the lease was suspended.
    pub(super) fn resume(&mut self, now: Duration) -> bool {
        let was_suspended = self.is_suspended();
        if was_suspended {
            self.state = State::Resuming(now);
        }
        was_suspended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_late_echo_extends_the_lease_only_from_its_beat() {
        let mut lease = Lease::new(at(0), at(60));
        lease.on_echo(at(5));
        assert_eq!([64, 65].map(|now| lease.is_over(at(now))), [false, true]);
    }

    #[test]
    fn a_suspended_job_waits_for_ever_and_goes_on_only_after_a_fresh_echo() {
        let mut lease = Lease::new(at(0), at(60));
        lease.suspend();
        assert!(!lease.is_over(at(9000)) && lease.resume(at(9000)));
        assert!(!lease.on_echo(at(1)) && !lease.is_running() && lease.is_over(at(9060)));
        assert!(lease.on_echo(at(9000)) && lease.is_running() && !lease.is_over(at(9059)));
    }
}
