//! Runs one source and keeps its latest reading.
//!
//! A read that may block goes to a helper thread, and the source moves there with it. So a source
//! that hangs holds one thread, and cannot be started a second time.

use std::mem;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::Sections;
use rollcall_schemas::model::{Unavailable, UnavailableCode};
use rollcall_support::lock;
use rollcall_support::text::printable;

use super::read_batch::ReadBatch;
use super::window::{Baselines, Window};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{ReadRequest, SHORTEST_WINDOW, Source};

/// For this long a read that decides placement is `pending`, so that clients ask again. On an
/// overloaded node, even a read that does not hang can wait seconds for a processor.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(10);

/// A source, with all that it needs in order to read.
struct ReadJob<S: Source> {
    source: S,
    files: Files,
    /// An old value that the next read overwrites, so that its allocations are used again.
    spare_value: Option<Arc<S::Value>>,
}

/// What one read gave, and when it ended.
struct Reading<V> {
    at: Instant,
    value: Result<Arc<V>, ReadError>,
}

/// What a helper thread hands back.
struct FinishedRead<S: Source> {
    job: Box<ReadJob<S>>,
    reading: Reading<S::Value>,
}

enum JobState<S: Source> {
    /// The source has not been used yet, or was lost with its thread.
    Absent,
    Idle(Box<ReadJob<S>>),
    /// A helper thread has the job.
    InFlight {
        since: Instant,
        result: Arc<Mutex<Option<FinishedRead<S>>>>,
        delay: Delay,
    },
}

/// How long a read has been in flight.
#[derive(Clone, Copy, PartialEq)]
enum Delay {
    /// Replies wait for the read.
    OnTime,
    /// Replies say `pending`, so that clients ask again.
    Late,
    /// Replies say `timeout`.
    Hung,
}

/// One source, its latest reading, and the earlier values that its rates need.
pub(crate) struct Slot<S: Source> {
    job: JobState<S>,
    latest: Option<Reading<S::Value>>,
    /// Whether the next request must read again, however young the latest reading is.
    is_expired: bool,
    /// Whether the latest reading came too late for the reply that it was for.
    was_late: bool,
    baselines: Baselines<S::Value>,
    version: u64,
    /// The reason for having no value that was last logged, so that it is not logged again.
    logged_reason: Option<String>,
}

/// What can be done with a slot without knowing its source.
pub(crate) trait AnySlot {
    /// Reads the source, or adds the read to `batch`, if `request` needs a fresher value. Returns
    /// whether a read is in flight.
    fn start_if_due(&mut self, request: &ReadRequest, now: Instant, batch: &mut ReadBatch) -> bool;

    /// Takes in a read that has finished. If one that `request` needs is still in flight, returns
    /// until when to wait for it.
    fn collect(&mut self, request: &ReadRequest, now: Instant) -> Option<Instant>;

    /// Whether replies say `pending` for a read that is in flight.
    fn is_late(&self) -> bool;

    /// Makes the next request read again, and find out afresh where to read.
    fn expire(&mut self);

    /// When another read would give a window of at most `longest`. `None` if the source has such
    /// a window already, has no rates, or fails.
    fn window_due(&self, longest: Duration) -> Option<Instant>;

    /// Reads on this thread, and pretends that the time is `at`.
    #[cfg(any(test, fuzzing))]
    fn read_now(&mut self, request: &ReadRequest, at: Instant);
}

impl<S: Source> Default for Slot<S> {
    fn default() -> Self {
        Self {
            job: JobState::Absent,
            latest: None,
            is_expired: false,
            was_late: false,
            baselines: Baselines::default(),
            version: 0,
            logged_reason: None,
        }
    }
}

impl<S: Source> ReadJob<S> {
    fn new(request: &ReadRequest) -> Self {
        Self {
            source: S::default(),
            files: Files::new(&request.settings.root).recorded_by(request.recorder.clone()),
            spare_value: None,
        }
    }

    fn run(&mut self, request: &ReadRequest, may_block: bool) -> Reading<S::Value> {
        // A spare value that a reply still holds would have to be copied first.
        let mut value = match self.spare_value.take() {
            Some(spare) if Arc::strong_count(&spare) == 1 => spare,
            _ => Arc::default(),
        };

        let files = &mut self.files;
        files.begin(may_block);
        let mut outcome = self.source.read(files, request, Arc::make_mut(&mut value));
        if let Err(error) = files.end() {
            // Files that could not be opened may have misled the source about where to read.
            self.source.forget();
            outcome = Err(error);
        }

        Reading {
            at: Instant::now(),
            value: outcome.map(|()| value),
        }
    }
}

impl<S: Source> AnySlot for Slot<S> {
    fn start_if_due(&mut self, request: &ReadRequest, now: Instant, batch: &mut ReadBatch) -> bool {
        if self.is_in_flight() {
            self.collect(request, now);
        }
        if !self.is_in_flight() && self.is_due(request, now) {
            self.start_read(request, now, batch);
        }
        self.is_in_flight()
    }

    fn collect(&mut self, request: &ReadRequest, now: Instant) -> Option<Instant> {
        let JobState::InFlight {
            since,
            result,
            delay,
        } = &mut self.job
        else {
            return None;
        };
        let deadline = *since + S::PATIENCE;

        // The order matters: a thread that ends between these two lines has left its result.
        let thread_has_ended = Arc::strong_count(result) == 1;
        let finished = lock(result).take();

        if let Some(FinishedRead { job, reading }) = finished {
            self.was_late = reading.at >= deadline;
            self.job = JobState::Idle(job);
            self.record(reading);
        } else if thread_has_ended {
            self.job = JobState::Absent;
            self.record(Reading {
                at: now,
                value: Err(ReadError::Lost),
            });
        } else if now < deadline {
            let is_needed = Self::max_age(request).is_some();
            return is_needed.then_some(deadline);
        } else {
            let new_delay = if S::DECIDES_PLACEMENT && now < *since + HUNG_AFTER {
                Delay::Late
            } else {
                Delay::Hung
            };
            if *delay != new_delay {
                *delay = new_delay;
                self.version += 1;
            }
            self.log_change();
        }
        None
    }

    fn is_late(&self) -> bool {
        self.delay() == Delay::Late
    }

    fn expire(&mut self) {
        self.is_expired = true;
    }

    fn window_due(&self, longest: Duration) -> Option<Instant> {
        if !S::HAS_RATES || !self.has_value() {
            return None;
        }
        if self.window().is_some_and(|window| window.length <= longest) {
            return None;
        }

        let latest = self.latest.as_ref()?.at;
        let start = self.baselines.earliest_start(latest, longest);
        let window_is_long_enough = start.unwrap_or(latest) + SHORTEST_WINDOW;
        let read_is_allowed = latest + self.min_age();
        Some(window_is_long_enough.max(read_is_allowed))
    }

    #[cfg(any(test, fuzzing))]
    fn read_now(&mut self, request: &ReadRequest, at: Instant) {
        if Self::max_age(request).is_some() {
            let mut job = self.take_job(request);
            let value = job.run(request, true).value;
            self.job = JobState::Idle(job);
            self.record(Reading { at, value });
        }
    }
}

// Reading.
impl<S: Source> Slot<S> {
    /// How old a value may be for `request`, or `None` if it does not need this source.
    fn max_age(request: &ReadRequest) -> Option<Duration> {
        S::NEEDED_BY
            .iter()
            .filter(|(sections, _)| request.sections.intersects(Sections::of(sections)))
            .map(|(_, max_age)| *max_age)
            .chain(S::also_needed(request))
            .min()
    }

    /// How long the latest reading is kept in any case. A late one is kept until its client has
    /// asked again, or a source that is always slow would never deliver.
    fn min_age(&self) -> Duration {
        if self.was_late {
            max_age::SECOND
        } else {
            S::MIN_AGE
        }
    }

    fn is_due(&self, request: &ReadRequest, now: Instant) -> bool {
        let Some(mut allowed_age) = Self::max_age(request) else {
            return false;
        };
        let Some(latest) = &self.latest else {
            return true;
        };
        // A failure may be the daemon's own, such as a lack of descriptors, so it is not kept long.
        if latest.value.as_ref().is_err_and(|error| !error.is_absent()) {
            allowed_age = allowed_age.min(max_age::SECOND);
        }
        self.is_expired || now - latest.at >= allowed_age.max(self.min_age())
    }

    /// Reads on this thread if that cannot block, and otherwise adds the read to `batch`.
    fn start_read(&mut self, request: &ReadRequest, now: Instant, batch: &mut ReadBatch) {
        self.was_late = false;
        let mut job = self.take_job(request);

        if job.source.only_rereads(request) && job.files.cannot_block() {
            let reading = job.run(request, false);
            if !matches!(reading.value, Err(ReadError::WouldBlock)) {
                self.job = JobState::Idle(job);
                self.record(reading);
                return;
            }
        }

        let result = Arc::new(Mutex::new(None));
        self.job = JobState::InFlight {
            since: now,
            result: Arc::clone(&result),
            delay: Delay::OnTime,
        };
        let request = request.clone();
        let read = move || {
            let reading = job.run(&request, true);
            if !job.source.only_rereads(&request) {
                job.files.shrink();
            }
            *lock(&result) = Some(FinishedRead { job, reading });
        };
        batch.add(S::NAME, Box::new(read));
    }

    fn take_job(&mut self, request: &ReadRequest) -> Box<ReadJob<S>> {
        let is_expired = mem::take(&mut self.is_expired);
        let JobState::Idle(mut job) = mem::replace(&mut self.job, JobState::Absent) else {
            return Box::new(ReadJob::new(request));
        };
        if is_expired {
            job.source.forget();
            job.files.forget();
        }
        job
    }

    /// Makes `reading` the latest. The one before becomes a baseline, or the next read's spare.
    fn record(&mut self, reading: Reading<S::Value>) {
        self.version += 1;
        let now = reading.at;

        let mut retired = None;
        if let Some(previous) = self.latest.replace(reading)
            && let Ok(value) = previous.value
        {
            if S::HAS_RATES && self.baselines.has_room_at(previous.at) {
                self.baselines.push(previous.at, value);
            } else {
                retired = Some(value);
            }
        }
        while let Some(outdated) = self.baselines.pop_outdated(now) {
            retired = Some(outdated);
        }

        // A spare is worth its memory only for a source that is read at every sample.
        if let JobState::Idle(job) = &mut self.job
            && job.files.cannot_block()
        {
            job.spare_value = retired;
        }
        self.log_change();
    }

    /// Drops all that was read so far, so that no rate is taken from it.
    pub(super) fn clear(&mut self) {
        self.latest = None;
        self.baselines = Baselines::default();
    }

    fn log_change(&mut self) {
        let reason = if self.has_value() {
            None
        } else {
            self.value().err().and_then(|gap| gap.reason)
        };
        if reason != self.logged_reason {
            log_availability(S::NAME, reason.as_deref());
            self.logged_reason = reason;
        }
    }

    fn is_in_flight(&self) -> bool {
        matches!(self.job, JobState::InFlight { .. })
    }

    fn delay(&self) -> Delay {
        match self.job {
            JobState::InFlight { delay, .. } => delay,
            _ => Delay::OnTime,
        }
    }

    /// Whether a read is delayed, and the latest value is too old to stand in for it.
    fn is_stalled(&self) -> bool {
        if self.delay() == Delay::OnTime {
            return false;
        }
        let latest = self.latest.as_ref();
        latest.is_none_or(|reading| reading.at.elapsed() >= S::STALE_LIMIT)
    }

    /// Whether [`Slot::value`] has one. This does not allocate the reason if it has none.
    pub(crate) fn has_value(&self) -> bool {
        matches!(self.latest, Some(Reading { value: Ok(_), .. })) && !self.is_stalled()
    }
}

/// This is not generic, so that the program has one copy of it and not one for each source.
#[cold]
fn log_availability(source: &str, reason: Option<&str>) {
    match reason {
        Some(reason) => tracing::warn!("{source} is unavailable: {}", printable(reason)),
        None => tracing::info!("{source} is available again"),
    }
}

// What the answers take from a slot. A gap is an `<unavailable>` element: the reason for a missing
// value.
impl<S: Source> Slot<S> {
    /// The latest value, or why there is none.
    pub(crate) fn value(&self) -> Result<&Arc<S::Value>, Unavailable> {
        if self.is_stalled() {
            let code = match self.delay() {
                Delay::Hung => UnavailableCode::Timeout,
                _ => UnavailableCode::Pending,
            };
            return Err(Unavailable::new(S::NAME, code, "the read has not returned"));
        }
        let Some(reading) = &self.latest else {
            let code = UnavailableCode::Pending;
            return Err(Unavailable::new(S::NAME, code, "it is being read"));
        };
        reading.value.as_ref().map_err(|error| error.gap(S::NAME))
    }

    /// The latest value. If there is none, the reason is added to `gaps`.
    pub(crate) fn required(&self, gaps: &mut Vec<Unavailable>) -> Option<&S::Value> {
        match self.value() {
            Ok(value) => Some(value),
            Err(gap) => {
                gaps.push(gap);
                None
            }
        }
    }

    /// As [`Slot::required`], for files that a machine need not have: their absence is no gap.
    pub(crate) fn optional(&self, gaps: &mut Vec<Unavailable>) -> Option<&S::Value> {
        if let Some(latest) = &self.latest
            && latest.value.as_ref().is_err_and(ReadError::is_absent)
            && !self.is_stalled()
        {
            return None;
        }
        self.required(gaps)
    }

    /// The latest value as a section of a document. If there is none, the section holds the reason.
    pub(crate) fn section(&self) -> Arc<S::Value>
    where
        S::Value: From<Unavailable>,
    {
        match self.value() {
            Ok(value) => Arc::clone(value),
            Err(gap) => Arc::new(gap.into()),
        }
    }

    /// Why the latest read failed, if it did.
    pub(crate) fn error(&self) -> Option<&ReadError> {
        self.latest.as_ref()?.value.as_ref().err()
    }

    /// The gap to report while an old value stands in for a read that has not returned.
    pub(crate) fn overdue(&self) -> Option<Unavailable> {
        if self.delay() == Delay::OnTime {
            return None;
        }
        let reason = "a newer read has not returned";
        Some(Unavailable::new(S::NAME, UnavailableCode::Timeout, reason))
    }

    /// How old the latest value is, if there is one.
    pub(crate) fn age_ms(&self, now: Instant) -> Option<u64> {
        let age = now - self.latest.as_ref()?.at;
        self.has_value().then_some(age.as_millis() as u64)
    }

    /// A number that grows whenever [`Slot::value`] may have changed.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The latest value beside an earlier one, if there is one of a fitting age.
    pub(crate) fn window(&self) -> Option<Window<'_, S::Value>> {
        let after = self.value().ok()?;
        self.baselines.window_to(after, self.latest.as_ref()?.at)
    }
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Stat;

    use super::*;
    use crate::fixture::Tree;
    use crate::read::sources::stat;
    use crate::sample::window::LONGEST_WINDOW;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn reading(at: Instant) -> Reading<Stat> {
        Reading {
            at,
            value: Ok(Arc::default()),
        }
    }

    /// The length of the window after each read, for reads at these times.
    fn windows_ms(times_ms: &[u64]) -> Vec<Option<u128>> {
        let start = Instant::now();
        let mut slot = Slot::<stat::Reader>::default();
        let mut windows = Vec::new();
        for time_ms in times_ms {
            slot.record(reading(start + ms(*time_ms)));
            windows.push(slot.window().map(|window| window.length.as_millis()));
        }
        windows
    }

    /// For how long the value of a read that took `took` is not read again.
    fn kept_ms(took: Duration) -> u64 {
        let request = ReadRequest {
            sections: Sections::ALL,
            settings: Arc::new(Tree::new(&[]).settings()),
            recorder: None,
            may_swap: false,
        };
        let start = Instant::now();
        let end = start + took;

        let mut slot = Slot::<stat::Reader>::default();
        let finished = FinishedRead {
            job: slot.take_job(&request),
            reading: reading(end),
        };
        slot.job = JobState::InFlight {
            since: start,
            result: Arc::new(Mutex::new(Some(finished))),
            delay: Delay::OnTime,
        };
        slot.collect(&request, end);

        let window_due = slot.window_due(LONGEST_WINDOW).unwrap();
        assert!(slot.is_due(&request, window_due), "the sampler would spin");
        (0..)
            .find(|age_ms| slot.is_due(&request, end + ms(*age_ms)))
            .unwrap()
    }

    #[test]
    fn a_window_is_between_a_fifth_of_a_second_and_five() {
        assert_eq!(windows_ms(&[0, 100, 200]), [None, None, Some(200)]);
        assert_eq!(
            windows_ms(&[0, 1000, 2000, 6000, 11_001]),
            [None, Some(1000), Some(1000), Some(4000), None]
        );
    }

    #[test]
    fn a_window_that_is_too_long_for_the_request_asks_for_another_read() {
        let start = Instant::now();
        let mut slot = Slot::<stat::Reader>::default();

        slot.record(reading(start));
        assert_eq!(slot.window_due(ms(1500)), Some(start + ms(200)));
        assert_eq!(slot.window_due(LONGEST_WINDOW), Some(start + ms(200)));

        slot.record(reading(start + ms(4000)));
        assert_eq!(slot.window_due(ms(1500)), Some(start + ms(4200)));
        assert_eq!(slot.window_due(LONGEST_WINDOW), None);

        slot.record(reading(start + ms(4200)));
        assert_eq!(slot.window_due(ms(1500)), None);
        assert_eq!(slot.window_due(LONGEST_WINDOW), None);
    }

    #[test]
    fn a_late_value_is_kept_for_whoever_asks_again() {
        assert_eq!(kept_ms(ms(5)), 100);
        assert_eq!(kept_ms(ms(3000)), 1000);
    }

    #[test]
    fn frequent_reads_still_measure_over_about_a_second() {
        let times_ms: Vec<u64> = (0..100).map(|step| step * 100).collect();
        for window_ms in &windows_ms(&times_ms)[10..] {
            assert!(matches!(window_ms, Some(900..=1100)), "{window_ms:?}");
        }
    }
}
