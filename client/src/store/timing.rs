//! How long a caller waits for a store, and how soon it tries again.

use std::time::Duration;

use rollcall_support::Backoff;

/// Longer than the wait for the lock, so that only a mount that hangs meets it.
pub(super) const PATIENCE: Duration = Duration::from_secs(45);
pub(super) const READ_PATIENCE: Duration = Duration::from_secs(5);

/// The pause between tries while others are changing the store. It is an eighth of the time waited
/// so far, or else a crowd's tries would take the processor from whoever has the turn.
pub(super) const CONTENTION: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(500))
        .growth(1.125)
        .jitter(0.5, 1.5);

#[cfg(test)]
mod tests {
    use super::*;

    fn tries_within(time: Duration) -> u32 {
        let mut waited = Duration::ZERO;
        let mut tries = 0;
        while waited < time {
            waited += CONTENTION.delay_after(waited);
            tries += 1;
        }
        tries
    }

    #[test]
    fn a_long_wait_takes_few_tries_and_a_short_one_ends_soon() {
        fastrand::seed(1);
        assert!(tries_within(Duration::from_secs(30)) < 120);
        assert!(tries_within(Duration::from_millis(20)) >= 5);
    }
}
