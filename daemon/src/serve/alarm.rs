//! Wakes a watcher when its next document is due.
//!
//! A tokio timer that is a second away wakes the process twice, the first time only to move it to a finer wheel. A timer
//! of the kernel's wakes it once.

use std::io;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each takes a descriptor. With more watchers than these, a wake-up more is nothing.
static TIMERS: Semaphore = Semaphore::const_new(8);

/// The timer is waited for as a pipe is, which needs no unsafe code.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Receiver, SemaphorePermit<'static>)>);

impl Alarm {
    pub(crate) async fn ring_at(&mut self, due: Instant) {
        if self.ring_in_kernel(due).await.is_err() {
            tokio::time::sleep_until(due.into()).await;
        }
    }

    async fn ring_in_kernel(&mut self, due: Instant) -> io::Result<()> {
        let (timer, _) = match &mut self.0 {
            Some(timer) => timer,
            none => {
                let permit = TIMERS
                    .try_acquire()
                    .map_err(|_| io::ErrorKind::WouldBlock)?;
                let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
                let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
                none.insert((Receiver::from_owned_fd_unchecked(timer)?, permit))
            }
        };
        // It may have rung for a wait that was given up. To set it again also makes it unreadable.
        while let Some(left) = due
            .checked_duration_since(Instant::now())
            .filter(|left| *left > Duration::ZERO)
        {
            let it_value = left.try_into().map_err(io::Error::other)?;
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value,
            };
            timerfd_settime(&*timer, TimerfdTimerFlags::empty(), &once)?;
            timer.readable().await?;
            let _cleared = timer.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn none_rings_early_however_many_there_are_and_whatever_they_rang_for_before() {
        let soon = |ms| Instant::now() + Duration::from_millis(ms);
        let mut alarms: Vec<Alarm> = (0..12).map(|_| Alarm::default()).collect();
        for alarm in &mut alarms {
            let _given_up = tokio::time::timeout(Duration::ZERO, alarm.ring_at(soon(3))).await;
            tokio::time::sleep_until(soon(5).into()).await;
            let due = soon(10);
            alarm.ring_at(due).await;
            assert!(Instant::now() >= due);
        }
        assert!(alarms[0].0.is_some() && alarms[11].0.is_none());
    }
}
