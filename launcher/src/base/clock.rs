//! The clock of leases and stops. A moment is the time since this machine booted.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// A tick that is this late shows that the process has not been running.
const ABSENCE: Duration = Duration::from_secs(2);

/// The time since this machine booted. Unlike `Instant`, it counts on while the machine sleeps, as
/// the other machines' clocks do.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from)
}

/// Waits until `moment`, or for ever if there is none.
pub(crate) async fn until(moment: Option<Duration>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment.saturating_sub(uptime())).await,
        None => std::future::pending().await,
    }
}

/// Paces a check for timeouts, and notices when this process was stopped or its machine slept.
#[derive(Debug)]
pub(crate) struct Ticker {
    period: Duration,
    ticked_at: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tick {
    OnTime,
    /// This process has not listened for a while, so a node's silence is not the node's fault.
    AfterAbsence,
}

impl Ticker {
    pub(crate) fn new(period: Duration) -> Self {
        Self {
            period,
            ticked_at: uptime(),
        }
    }

    /// It is safe to cancel this and call it again.
    pub(crate) async fn tick(&mut self) -> Tick {
        until(Some(self.ticked_at + self.period)).await;
        let previous = std::mem::replace(&mut self.ticked_at, uptime());
        if self.ticked_at - previous > ABSENCE {
            Tick::AfterAbsence
        } else {
            Tick::OnTime
        }
    }
}
