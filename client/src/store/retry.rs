//! How soon a caller tries again when others are changing the store.

use std::time::Duration;

/// It grows with the wait, or a crowd's tries would take the processor from whoever has the turn.
pub(super) fn pause(waited: Duration) -> Duration {
    (waited / 8)
        .clamp(Duration::from_millis(2), Duration::from_millis(500))
        .mul_f64(0.5 + fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_takes_few_tries_and_a_short_one_ends_soon() {
        fastrand::seed(1);
        let tries = std::iter::successors(Some(Duration::ZERO), |waited| {
            Some(*waited + pause(*waited))
        });
        let tries_within = |time| tries.clone().take_while(|waited| *waited < time).count();
        assert!(tries_within(Duration::from_secs(30)) < 120);
        assert!(tries_within(Duration::from_millis(20)) >= 5);
    }
}
