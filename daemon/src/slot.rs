//! Runs one source and keeps what it last gave.
//!
//! A read that may block goes to a helper thread, and the source goes with it. So a source that hangs holds
//! one thread, and cannot be started a second time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::Sections;
use rollcall_schemas::model::{Unavailable, UnavailableCode};
use rollcall_support::text::printable;

use crate::files::{Files, ReadError};
use crate::helpers::Errand;
use crate::sources::{Ask, SECOND, SHARED, Source};

pub(crate) const SHORTEST_WINDOW: Duration = Duration::from_millis(200);
/// Counters move in ticks of 10 ms, so a window of about a second is used when there is a choice.
const PREFERRED_WINDOW: Duration = Duration::from_millis(1100);
pub(crate) const LONGEST_WINDOW: Duration = Duration::from_secs(5);
/// For this long a read that decides placement is `pending`, so that clients ask again. On an overloaded node, one
/// that does not hang can wait seconds for a processor.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(10);

/// A source with all that it needs to read.
struct Job<S: Source> {
    source: S,
    files: Files,
    /// The value to overwrite: an old one, for the sake of its allocations.
    spare: Option<Arc<S::Value>>,
}

struct Reading<V> {
    at: Instant,
    value: Result<Arc<V>, ReadError>,
}

/// Where a helper leaves what it has finished.
type Back<S> = Arc<Mutex<Option<(Box<Job<S>>, Reading<<S as Source>::Value>)>>>;

enum Worker<S: Source> {
    Unused,
    Idle(Box<Job<S>>),
    Away {
        since: Instant,
        back: Back<S>,
        delay: Delay,
    },
}

/// How long a read has been out.
#[derive(Clone, Copy, PartialEq)]
enum Delay {
    Usual,
    /// Replies no longer wait for it, but clients do.
    Late,
    Hung,
}

pub(crate) struct Slot<S: Source> {
    worker: Worker<S>,
    latest: Option<Reading<S::Value>>,
    expired: bool,
    /// Whether the latest value came too late for the reply that it was read for.
    was_late: bool,
    /// Earlier values of a counter, oldest first and at least the shortest window apart.
    history: VecDeque<(Instant, Arc<S::Value>)>,
    version: u64,
    /// The trouble that was last logged, so that it is not logged again.
    logged: Option<String>,
}

/// Two values of a counter, and the time between them.
pub(crate) struct Window<'a, V> {
    pub(crate) before: &'a V,
    pub(crate) after: &'a V,
    pub(crate) length: Duration,
}

/// What the sampler does with every slot alike.
pub(crate) trait AnySlot {
    /// Reads the source, or adds that to `errand`, if `ask` needs a fresher value. Says whether a read is out.
    fn start(&mut self, ask: &Ask, now: Instant, errand: &mut Errand) -> bool;
    /// Takes in a finished read. If one that `ask` needs is still out, says how long to wait for it.
    fn settle(&mut self, ask: &Ask, now: Instant) -> Option<Instant>;
    /// Whether replies say `pending` for a read that is out.
    fn is_late(&self) -> bool;
    /// Makes the next request read again, from the start.
    fn expire(&mut self);
    /// If the source has rates and works, but has no window of up to `longest`, when a read will give one.
    fn window_due(&self, longest: Duration) -> Option<Instant>;
    /// Reads on this thread, as if at `at`.
    #[cfg(any(test, fuzzing))]
    fn read_now(&mut self, ask: &Ask, at: Instant);
}

impl<S: Source> Job<S> {
    fn run(&mut self, ask: &Ask, may_block: bool) -> Reading<S::Value> {
        self.files.begin(may_block);
        let mut value = self
            .spare
            .take()
            .filter(|spare| Arc::strong_count(spare) == 1)
            .unwrap_or_default();
        let outcome = self
            .source
            .read(&mut self.files, ask, Arc::make_mut(&mut value));
        let outcome = self
            .files
            .end()
            .inspect_err(|_| self.source.forget())
            .and(outcome);
        Reading {
            at: Instant::now(),
            value: outcome.map(|()| value),
        }
    }
}

impl<S: Source> Default for Slot<S> {
    fn default() -> Self {
        Self {
            worker: Worker::Unused,
            latest: None,
            expired: false,
            was_late: false,
            history: VecDeque::new(),
            version: 0,
            logged: None,
        }
    }
}

impl<S: Source> AnySlot for Slot<S> {
    fn start(&mut self, ask: &Ask, now: Instant, errand: &mut Errand) -> bool {
        if self.is_away() {
            self.settle(ask, now);
        }
        if !self.is_away() && self.is_due(ask, now) {
            self.read(ask, now, errand);
        }
        self.is_away()
    }

    fn settle(&mut self, ask: &Ask, now: Instant) -> Option<Instant> {
        let Worker::Away { since, back, delay } = &mut self.worker else {
            return None;
        };
        let (deadline, has_ended) = (*since + S::PATIENCE, Arc::strong_count(back) == 1);
        let finished = rollcall_support::lock(back).take();
        match finished {
            Some((job, reading)) => {
                self.was_late = reading.at >= deadline;
                self.worker = Worker::Idle(job);
                self.record(reading);
            }
            None if has_ended => {
                self.worker = Worker::Unused;
                self.record(Reading {
                    at: now,
                    value: Err(ReadError::Lost),
                });
            }
            None if now < deadline => return Self::max_age(ask).and(Some(deadline)),
            None => {
                let may_come = S::DECIDES_PLACEMENT && now < *since + HUNG_AFTER;
                let new = if may_come { Delay::Late } else { Delay::Hung };
                self.version += u64::from(std::mem::replace(delay, new) != new);
                self.log_change();
            }
        }
        None
    }

    fn is_late(&self) -> bool {
        self.delay() == Delay::Late
    }

    fn expire(&mut self) {
        self.expired = true;
    }

    fn window_due(&self, longest: Duration) -> Option<Instant> {
        S::HAS_RATES.then_some(())?;
        let has_window = self.window().is_some_and(|window| window.length <= longest);
        let latest = self
            .latest
            .as_ref()
            .filter(|_| !has_window && self.has_value())?
            .at;
        let oldest = self
            .history
            .iter()
            .map(|(at, _)| *at)
            .find(|at| latest - *at <= longest)
            .unwrap_or(latest);
        Some((oldest + SHORTEST_WINDOW).max(latest + self.kept_for()))
    }

    #[cfg(any(test, fuzzing))]
    fn read_now(&mut self, ask: &Ask, at: Instant) {
        if Self::max_age(ask).is_some() {
            let mut job = self.take_job(ask);
            let value = job.run(ask, true).value;
            self.worker = Worker::Idle(job);
            self.record(Reading { at, value });
        }
    }
}

/// Apart from any source, so that there is one copy of it.
#[cold]
fn log_trouble(name: &str, trouble: Option<&str>) {
    match trouble {
        Some(reason) => tracing::warn!("{name} is unavailable: {}", printable(reason)),
        None => tracing::info!("{name} is available again"),
    }
}

impl<S: Source> Slot<S> {
    fn is_away(&self) -> bool {
        matches!(self.worker, Worker::Away { .. })
    }

    fn delay(&self) -> Delay {
        if let Worker::Away { delay, .. } = self.worker {
            delay
        } else {
            Delay::Usual
        }
    }

    fn read(&mut self, ask: &Ask, now: Instant, errand: &mut Errand) {
        self.was_late = false;
        let mut job = self.take_job(ask);
        if job.source.only_rereads(ask) && job.files.cannot_block() {
            let reading = job.run(ask, false);
            if !matches!(reading.value, Err(ReadError::WouldBlock)) {
                self.worker = Worker::Idle(job);
                return self.record(reading);
            }
        }
        let (back, ask) = (Back::<S>::default(), ask.clone());
        let own = Arc::clone(&back);
        let work = move || {
            let reading = job.run(&ask, true);
            if !job.source.only_rereads(&ask) {
                job.files.shrink();
            }
            *rollcall_support::lock(&own) = Some((job, reading));
        };
        errand.add(S::NAME, Box::new(work));
        self.worker = Worker::Away {
            since: now,
            back,
            delay: Delay::Usual,
        };
    }

    fn take_job(&mut self, ask: &Ask) -> Box<Job<S>> {
        let expired = std::mem::take(&mut self.expired);
        match std::mem::replace(&mut self.worker, Worker::Unused) {
            Worker::Idle(mut job) => {
                if expired {
                    job.source.forget();
                    job.files.forget();
                }
                job
            }
            _ => {
                let files = Files::new(&ask.settings.root).recorded_by(ask.recorder.clone());
                Box::new(Job {
                    source: S::default(),
                    files,
                    spare: None,
                })
            }
        }
    }

    fn max_age(ask: &Ask) -> Option<Duration> {
        let needs = S::NEEDED_BY
            .iter()
            .filter(|(users, _)| ask.sections.intersects(Sections::of(users)));
        needs
            .map(|(_, max_age)| *max_age)
            .chain(S::also_needed(ask))
            .min()
    }

    /// Whoever asks again must find a late value, or a source that is always slow would never give one.
    fn kept_for(&self) -> Duration {
        if self.was_late { SECOND } else { SHARED }
    }

    fn is_due(&self, ask: &Ask, now: Instant) -> bool {
        Self::max_age(ask).is_some_and(|max_age| match &self.latest {
            _ if self.expired => true,
            Some(Reading { at, .. }) if now - *at < self.kept_for() => false,
            // A failure may have been ours, such as a lack of descriptors, so it is not kept for long.
            Some(Reading {
                at,
                value: Err(error),
            }) if !error.is_absent() => now - *at >= max_age.min(SECOND),
            Some(Reading { at, .. }) => now - *at >= max_age,
            None => true,
        })
    }

    fn log_change(&mut self) {
        let trouble = if self.has_value() {
            None
        } else {
            self.value().err().and_then(|gap| gap.reason)
        };
        if trouble != self.logged {
            log_trouble(S::NAME, trouble.as_deref());
            self.logged = trouble;
        }
    }

    fn is_overdue(&self) -> bool {
        let may_stand_in = || {
            self.latest
                .as_ref()
                .is_some_and(|reading| reading.at.elapsed() < S::STALE_LIMIT)
        };
        self.delay() != Delay::Usual && !may_stand_in()
    }

    fn has_value(&self) -> bool {
        self.latest
            .as_ref()
            .is_some_and(|reading| reading.value.is_ok())
            && !self.is_overdue()
    }

    fn record(&mut self, reading: Reading<S::Value>) {
        self.version += 1;
        let now = reading.at;
        let mut retired = None;
        if let Some(Reading { at, value: Ok(old) }) = self.latest.replace(reading) {
            if S::HAS_RATES
                && self
                    .history
                    .back()
                    .is_none_or(|(last, _)| at - *last >= SHORTEST_WINDOW)
            {
                self.history.push_back((at, old));
            } else {
                retired = Some(old);
            }
        }
        while let Some(age) = self.history.front().map(|(at, _)| now - *at) {
            let next_will_do = self
                .history
                .get(1)
                .is_some_and(|(at, _)| now - *at >= SHORTEST_WINDOW);
            if age
                <= if next_will_do {
                    PREFERRED_WINDOW
                } else {
                    LONGEST_WINDOW
                }
            {
                break;
            }
            retired = self.history.pop_front().map(|(_, old)| old);
        }
        if let Worker::Idle(job) = &mut self.worker
            && job.files.cannot_block()
        {
            job.spare = retired;
        }
        self.log_change();
    }

    /// Drops what was read so far, so that no rate is taken from it.
    pub(crate) fn start_afresh(&mut self) {
        (self.latest, self.history) = Default::default();
    }

    /// The latest value, or why there is none.
    pub(crate) fn value(&self) -> Result<&Arc<S::Value>, Unavailable> {
        let gap = |code, reason: &str| Err(Unavailable::new(S::NAME, code, reason));
        let code = if self.delay() == Delay::Hung {
            UnavailableCode::Timeout
        } else {
            UnavailableCode::Pending
        };
        match &self.latest {
            _ if self.is_overdue() => gap(code, "the read has not returned"),
            None => gap(UnavailableCode::Pending, "it is being read"),
            Some(reading) => reading.value.as_ref().map_err(|error| error.gap(S::NAME)),
        }
    }

    /// The gap to report while an old value stands in for a read that has not returned.
    pub(crate) fn overdue(&self) -> Option<Unavailable> {
        let gap = || {
            Unavailable::new(
                S::NAME,
                UnavailableCode::Timeout,
                "a newer read has not returned",
            )
        };
        (self.delay() != Delay::Usual).then(gap)
    }

    /// As [`Slot::or_note`], for what a machine need not have: its absence is no gap.
    pub(crate) fn optional(&self, gaps: &mut Vec<Unavailable>) -> Option<&S::Value> {
        let is_absent =
            matches!(&self.latest, Some(Reading { value: Err(error), .. }) if error.is_absent());
        if is_absent && !self.is_overdue() {
            None
        } else {
            self.or_note(gaps)
        }
    }

    /// The latest value. If there is none, the reason is added to `gaps`.
    pub(crate) fn or_note(&self, gaps: &mut Vec<Unavailable>) -> Option<&S::Value> {
        self.value()
            .map(|value| &**value)
            .map_err(|gap| gaps.push(gap))
            .ok()
    }

    /// The latest value as a section, which says so if the read failed.
    pub(crate) fn section(&self) -> Arc<S::Value>
    where
        S::Value: From<Unavailable>,
    {
        self.value()
            .map_or_else(|gap| Arc::new(gap.into()), Arc::clone)
    }

    /// How old the latest value is, in milliseconds.
    pub(crate) fn age_ms(&self, now: Instant) -> Option<u64> {
        self.value()
            .ok()
            .and(self.latest.as_ref())
            .map(|reading| (now - reading.at).as_millis() as u64)
    }

    /// A number that grows whenever [`Slot::value`] may have changed.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The latest value beside an earlier one, if there is one of a fitting age.
    pub(crate) fn window(&self) -> Option<Window<'_, S::Value>> {
        let (after, (then, before)) = (self.value().ok()?, self.history.front()?);
        let length = self.latest.as_ref()?.at - *then;
        (length >= SHORTEST_WINDOW).then_some(Window {
            before,
            after,
            length,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;
    use crate::sources::stat;

    /// The window in milliseconds after each read, for reads at these times.
    fn windows(times_ms: &[u64]) -> Vec<Option<u128>> {
        let (start, mut slot) = (Instant::now(), Slot::<stat::Reader>::default());
        let read = |ms: &u64| {
            slot.record(Reading {
                at: start + Duration::from_millis(*ms),
                value: Ok(Arc::default()),
            });
            slot.window().map(|window| window.length.as_millis())
        };
        times_ms.iter().map(read).collect()
    }

    #[test]
    fn a_window_is_between_a_fifth_of_a_second_and_five() {
        assert_eq!(windows(&[0, 100, 200]), [None, None, Some(200)]);
        assert_eq!(
            windows(&[0, 1000, 2000, 6000, 11_001]),
            [None, Some(1000), Some(1000), Some(4000), None]
        );
    }

    #[test]
    fn a_window_that_is_too_long_for_the_request_asks_for_another_read() {
        let (start, mut slot) = (Instant::now(), Slot::<stat::Reader>::default());
        let at = |ms| start + Duration::from_millis(ms);
        let mut due_after_read = |ms| {
            slot.record(Reading {
                at: at(ms),
                value: Ok(Arc::default()),
            });
            (
                slot.window_due(Duration::from_millis(1500)),
                slot.window_due(LONGEST_WINDOW),
            )
        };
        assert_eq!(due_after_read(0), (Some(at(200)), Some(at(200))));
        assert_eq!(due_after_read(4000), (Some(at(4200)), None));
        assert_eq!(due_after_read(4200), (None, None));
    }

    #[test]
    fn a_late_value_is_kept_for_whoever_asks_again() {
        let (start, settings) = (Instant::now(), Arc::new(Tree::new(&[]).settings()));
        let ask = Ask {
            sections: Sections::ALL,
            settings,
            recorder: None,
            may_swap: false,
        };
        let at = |ms| start + Duration::from_millis(ms);
        let kept_ms = |took_ms| {
            let mut slot = Slot::<stat::Reader>::default();
            let finished = (
                slot.take_job(&ask),
                Reading {
                    at: at(took_ms),
                    value: Ok(Arc::default()),
                },
            );
            let back = Arc::new(Mutex::new(Some(finished)));
            slot.worker = Worker::Away {
                since: start,
                back,
                delay: Delay::Usual,
            };
            slot.settle(&ask, at(took_ms));
            assert!(
                slot.is_due(&ask, slot.window_due(LONGEST_WINDOW).unwrap()),
                "the sampler would spin"
            );
            (0..)
                .find(|ms| slot.is_due(&ask, at(took_ms + ms)))
                .unwrap()
        };
        assert_eq!([5, 3000].map(kept_ms), [100, 1000]);
    }

    #[test]
    fn frequent_reads_still_measure_over_about_a_second() {
        let times: Vec<u64> = (0..100).map(|step| step * 100).collect();
        assert!(
            windows(&times)[10..]
                .iter()
                .all(|window| (Some(900)..=Some(1100)).contains(window))
        );
    }
}
