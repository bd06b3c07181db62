//! Waits for a condition, so that no test depends on how fast the machine is.

use std::time::{Duration, Instant};

/// How long a test waits for anything. This ends a hang, and says nothing about speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value. `what` names the awaited thing in the message of a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

/// Polls until `probe` gives a value, for at most `patience`.
#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
