//! Wakes a watching client's connection when its next document is due.
//!
//! A tokio timer that is a second away wakes the process twice, the first time only to move the
//! timer to a finer wheel. A timerfd wakes it once.

use std::io::{self, ErrorKind};
use std::time::Instant;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each timerfd takes a descriptor. With more watchers than this, another wake-up hardly matters.
static TIMERFD_PERMITS: Semaphore = Semaphore::const_new(8);

/// A timer that uses a timerfd if it can get one, and otherwise tokio's timer.
#[derive(Default)]
pub(super) struct Alarm {
    timerfd: Option<Timerfd>,
}

struct Timerfd {
    /// Tokio waits for the descriptor as if it were a pipe, which needs no unsafe code.
    descriptor: Receiver,
    _permit: SemaphorePermit<'static>,
}

impl Alarm {
    /// Waits until `due`. The wait may be cancelled.
    pub(super) async fn sleep_until(&mut self, due: Instant) {
        if self.timerfd.is_none() {
            self.timerfd = Timerfd::try_new();
        }
        if let Some(timerfd) = &self.timerfd
            && timerfd.sleep_until(due).await.is_ok()
        {
            return;
        }
        tokio::time::sleep_until(due.into()).await;
    }
}

impl Timerfd {
    fn try_new() -> Option<Self> {
        let permit = TIMERFD_PERMITS.try_acquire().ok()?;
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let descriptor = timerfd_create(TimerfdClockId::Monotonic, flags).ok()?;
        Some(Self {
            descriptor: Receiver::from_owned_fd_unchecked(descriptor).ok()?,
            _permit: permit,
        })
    }

    async fn sleep_until(&self, due: Instant) -> io::Result<()> {
        // The timer may have expired for a wait that was cancelled, so the clock has the last word.
        loop {
            let time_left = due.saturating_duration_since(Instant::now());
            if time_left.is_zero() {
                return Ok(());
            }
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: time_left.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&self.descriptor, TimerfdTimerFlags::empty(), &once)?;
            self.descriptor.readable().await?;
            self.clear_readiness();
        }
    }

    /// Makes tokio forget that the descriptor was readable. It need not be read, since setting the
    /// timer again makes it unreadable.
    fn clear_readiness(&self) {
        let would_block = || io::Result::<()>::Err(ErrorKind::WouldBlock.into());
        let _ = self.descriptor.try_io(would_block);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn in_ms(count: u64) -> Instant {
        Instant::now() + Duration::from_millis(count)
    }

    #[tokio::test]
    async fn no_alarm_rings_early_after_a_cancelled_wait_with_a_timerfd_or_without() {
        let mut alarms: Vec<Alarm> = (0..12).map(|_| Alarm::default()).collect();
        for alarm in &mut alarms {
            let _ = tokio::time::timeout(Duration::ZERO, alarm.sleep_until(in_ms(3))).await;
            tokio::time::sleep_until(in_ms(5).into()).await;

            let due = in_ms(10);
            alarm.sleep_until(due).await;
            assert!(Instant::now() >= due);
        }
        assert!(alarms[0].timerfd.is_some());
        assert!(alarms[11].timerfd.is_none());
    }
}
