//! Decides whether a request that has failed is tried again, and when.

use std::time::{Duration, Instant};

use rollcall_support::Backoff;

use crate::error::Error;
use crate::event::Event;

/// The pause between tries: a twentieth of the time waited so far.
const PAUSES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5))
    .growth(1.05)
    .jitter(0.5, 1.5);
const EAGER_PAUSE: Duration = Duration::from_millis(200);

/// The time for which one request is tried.
pub(crate) struct Waiter {
    start: Instant,
    wait: Duration,
    /// Whether room is being made for the request, and stands idle until the next try.
    pub(crate) is_eager: bool,
}

impl Waiter {
    /// Starts a wait that lasts this long.
    pub(crate) fn new(wait: Duration) -> Self {
        Self {
            start: Instant::now(),
            wait,
            is_eager: false,
        }
    }

    /// Whether another try follows `error`.
    pub(crate) fn will_wait_after(&self, error: &Error) -> bool {
        self.start.elapsed() < self.wait && error.may_pass()
    }

    /// Returns when the next try is due. If the time is up, or `error` cannot pass, it gives that
    /// back as the library's callers are to see it.
    pub(crate) async fn pause_after(
        &mut self,
        error: Error,
        notify: impl Fn(Event<'_>),
    ) -> Result<(), Error> {
        let time_left = self.wait.saturating_sub(self.start.elapsed());
        if !self.will_wait_after(&error) {
            return Err(error.into_public());
        }
        match &error {
            Error::NoFit(no_fit) => notify(Event::Waiting(no_fit, time_left)),
            other => notify(Event::WaitingAfterError(other, time_left)),
        }
        let pause = if self.is_eager {
            EAGER_PAUSE
        } else {
            PAUSES.delay_after(self.start.elapsed())
        };
        tokio::time::sleep(pause.min(time_left)).await;
        Ok(())
    }
}
