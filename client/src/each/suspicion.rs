//! Tells a place at which every task fails from tasks that fail at any place. It does no I/O, and is
//! told the time.
//!
//! A failed task is never run elsewhere just to find out, since that would retry it unasked. So the
//! evidence comes from the tasks that follow:
//!
//! 1. A place at which a few tasks in a row fail at once is *suspected*, and gets only trials.
//! 2. A trial is due when a later task of the list has succeeded elsewhere. That task is the
//!    *witness* that the list has not simply come to a stretch of bad values.
//! 3. When witnessed trials keep failing, and chance cannot explain it, the place is at fault.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use rollcall_support::Backoff;

use super::task::{Place, Task};

/// A task that fails within this time has failed at once. Python may take seconds to find that out.
pub(super) const AT_ONCE: Duration = Duration::from_secs(10);
const FAILURES_TO_SUSPECT: u32 = 3;
const WITNESSED_TRIALS: u32 = 2;
/// How unlikely the failures must be by chance, at a place that has never worked and at one that has.
const CHANCE_IF_NEW: f64 = 1e-3;
const CHANCE_IF_PROVEN: f64 = 1e-5;
/// While no witness comes, as when the other tasks take hours, trials are this far apart.
const TRIAL_PAUSES: Backoff =
    Backoff::new(Duration::from_secs(2), Duration::from_secs(60)).jitter(1.0, 1.0);
/// A suspicion that is settled sooner than this is not worth a word.
const TELL_AFTER: Duration = Duration::from_secs(5);
/// So many of a place's failed tasks are kept, to run again if the place is at fault.
const MAX_KEPT_TASKS: usize = 1000;

#[derive(Default)]
pub(super) struct Suspicion {
    records: HashMap<Place, Record>,
    suspects: HashMap<Place, Suspect>,
    /// Whether suspects get all tasks, since there is no other place to compare them with.
    pub(super) is_suspended: bool,
}

#[derive(Default)]
struct Record {
    successes: u64,
    failures: u64,
    /// How many of the last tasks have failed at once.
    streak: u32,
    /// Those of them that do not run again anyway.
    failed_tasks: VecDeque<Task>,
}

struct Suspect {
    /// The highest number of a task that it has failed or is trying.
    latest_task: u64,
    has_witness: bool,
    has_had_witness: bool,
    trial: Option<Trial>,
    witnessed_failures: u32,
    next_trial_at: Instant,
    pauses: Backoff,
    /// When the user is told, unless that has been done.
    tell_at: Option<Instant>,
}

struct Trial {
    started_at: Instant,
    is_witnessed: bool,
}

/// A place that is at fault.
pub(super) struct Conviction {
    pub(super) place: Place,
    pub(super) failure_count: u32,
    /// The tasks that have failed there through no fault of their own.
    pub(super) tasks: VecDeque<Task>,
}

/// What a failure has shown.
pub(super) enum Finding {
    Nothing,
    NewSuspect,
    Convicted(Conviction),
}

impl Suspicion {
    pub(super) fn suspects(&self) -> impl Iterator<Item = &Place> {
        self.suspects.keys()
    }

    /// The places that have been held back for long enough to be worth a word. Each is given once.
    pub(super) fn take_news(&mut self, now: Instant) -> Vec<Place> {
        let mut news = Vec::new();
        for (place, suspect) in &mut self.suspects {
            if !self.is_suspended && suspect.tell_at.take_if(|at| now >= *at).is_some() {
                news.push(place.clone());
            }
        }
        news
    }

    /// Whether a task has succeeded at some place that is not suspected.
    pub(super) fn has_other_place_worked(&self) -> bool {
        let mut records = self.records.iter();
        records.any(|(place, record)| record.successes > 0 && !self.is_suspected(place))
    }

    pub(super) fn is_suspected(&self, place: &Place) -> bool {
        self.suspects.contains_key(place)
    }

    /// Whether `place` may be given a task now.
    pub(super) fn allows(&self, place: &Place, now: Instant) -> bool {
        match self.suspects.get(place) {
            Some(suspect) if !self.is_suspended => {
                suspect.trial.is_none() && (suspect.has_witness || now >= suspect.next_trial_at)
            }
            _ => true,
        }
    }

    pub(super) fn on_start(&mut self, place: &Place, task: u64, now: Instant) {
        if let Some(suspect) = self.suspects.get_mut(place) {
            suspect.latest_task = suspect.latest_task.max(task);
            suspect.trial = Some(Trial {
                started_at: now,
                is_witnessed: std::mem::take(&mut suspect.has_witness),
            });
        }
    }

    /// Is called if a task that was given to `place` has not started, or has no result.
    pub(super) fn on_no_result(&mut self, place: &Place) {
        if let Some(suspect) = self.suspects.get_mut(place) {
            suspect.trial = None;
        }
    }

    /// Clears the suspects whose trial has not failed at once.
    pub(super) fn on_tick(&mut self, now: Instant) {
        let has_lasted = |trial: &Trial| now > trial.started_at + AT_ONCE;
        let cleared = self
            .suspects
            .extract_if(|_, suspect| suspect.trial.as_ref().is_some_and(has_lasted));
        for (place, _) in cleared {
            self.records.entry(place).or_default().end_streak();
        }
    }

    pub(super) fn on_success(&mut self, place: &Place, task: u64) {
        self.is_suspended = false;
        self.suspects.remove(place);
        let record = self.record_of(place);
        record.successes += 1;
        record.end_streak();
        for suspect in self.suspects.values_mut() {
            if task > suspect.latest_task {
                suspect.has_witness = true;
                suspect.has_had_witness = true;
            }
        }
    }

    pub(super) fn on_late_failure(&mut self, place: &Place) {
        self.suspects.remove(place);
        let record = self.record_of(place);
        record.failures += 1;
        record.end_streak();
    }

    /// `is_final` says that the task is not retried.
    pub(super) fn on_failure_at_once(
        &mut self,
        place: &Place,
        task: &Task,
        is_final: bool,
        now: Instant,
    ) -> Finding {
        let record = self.record_of(place);
        record.failures += 1;
        record.streak += 1;
        if is_final {
            record.failed_tasks.push_back(task.clone());
            if record.failed_tasks.len() > MAX_KEPT_TASKS {
                record.failed_tasks.pop_front();
            }
        }
        if record.streak < FAILURES_TO_SUSPECT {
            return Finding::Nothing;
        }

        let is_new = record.streak == FAILURES_TO_SUSPECT;
        let suspect = self
            .suspects
            .entry(place.clone())
            .or_insert_with(|| Suspect::new(now));
        suspect.latest_task = suspect.latest_task.max(task.number);
        let trial = suspect.trial.take();
        if is_new || trial.is_some() {
            suspect.next_trial_at = now + suspect.pauses.next_delay();
        }
        if trial.is_some_and(|trial| trial.is_witnessed) {
            suspect.witnessed_failures += 1;
            if suspect.witnessed_failures >= WITNESSED_TRIALS && self.is_beyond_chance(place) {
                return Finding::Convicted(self.convict(place));
            }
        }
        if is_new {
            Finding::NewSuspect
        } else {
            Finding::Nothing
        }
    }

    /// Judges the suspects for which the list has no more trials. Without those, only a place that
    /// has never worked can be found at fault.
    pub(super) fn on_end_of_list(&mut self) -> Vec<Conviction> {
        let mut guilty = Vec::new();
        for (place, suspect) in &self.suspects {
            let has_never_worked = self.records[place].successes == 0;
            if has_never_worked && suspect.has_had_witness && self.is_beyond_chance(place) {
                guilty.push(place.clone());
            }
        }
        guilty.iter().map(|place| self.convict(place)).collect()
    }

    fn record_of(&mut self, place: &Place) -> &mut Record {
        self.records.entry(place.clone()).or_default()
    }

    /// Whether the streak of `place` is too long for tasks that fail as often as they do at the
    /// places that work.
    fn is_beyond_chance(&self, place: &Place) -> bool {
        // Starting from one of each keeps a few successes from passing for certainty.
        let mut failures = 1;
        let mut results = 2;
        for (other, record) in &self.records {
            if other != place && record.successes > 0 {
                failures += record.failures;
                results += record.failures + record.successes;
            }
        }
        let record = &self.records[place];
        let chance = (failures as f64 / results as f64).powf(record.streak.into());
        chance
            < if record.successes == 0 {
                CHANCE_IF_NEW
            } else {
                CHANCE_IF_PROVEN
            }
    }

    fn convict(&mut self, place: &Place) -> Conviction {
        self.suspects.remove(place);
        let record = self.records.remove(place).unwrap_or_default();
        Conviction {
            place: place.clone(),
            failure_count: record.streak,
            tasks: record.failed_tasks,
        }
    }
}

impl Record {
    fn end_streak(&mut self) {
        self.streak = 0;
        self.failed_tasks.clear();
    }
}

impl Suspect {
    fn new(now: Instant) -> Self {
        Self {
            latest_task: 0,
            has_witness: false,
            has_had_witness: false,
            trial: None,
            witnessed_failures: 0,
            next_trial_at: now,
            pauses: TRIAL_PAUSES,
            tell_at: Some(now + TELL_AFTER),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs tasks 1 to `count` on places that take turns. It gives each conviction's node, and how
    /// many tasks had failed there.
    fn convictions(
        nodes: &[&str],
        count: u64,
        mut fails: impl FnMut(&str, u64) -> bool,
    ) -> Vec<(String, u32)> {
        let places: Vec<_> = nodes.iter().map(|node| Place::whole_node(node)).collect();
        let mut suspicion = Suspicion::default();
        let mut found = Vec::<Conviction>::new();
        let mut now = Instant::now();
        let mut numbers = 1..=count;
        for place in places.iter().cycle() {
            now += Duration::from_millis(100);
            if found.iter().any(|known| known.place == *place) || !suspicion.allows(place, now) {
                continue;
            }
            let Some(number) = numbers.next() else { break };
            suspicion.on_start(place, number, now);
            let task = Task {
                number,
                values: Vec::new(),
                attempts: 1,
            };
            if !fails(&place.node, number) {
                suspicion.on_success(place, number);
            } else if let Finding::Convicted(one) =
                suspicion.on_failure_at_once(place, &task, true, now)
            {
                found.push(one);
            }
        }
        found.extend(suspicion.on_end_of_list());
        found
            .into_iter()
            .map(|one| (one.place.node, one.tasks.len() as u32))
            .collect()
    }

    #[test]
    fn a_broken_node_costs_a_few_tasks_whether_it_was_so_from_the_start_or_not() {
        let nodes = ["n1", "n2", "n3"];
        assert_eq!(
            convictions(&nodes, 200, |node, _| node == "n2"),
            [("n2".into(), 5)]
        );
        assert_eq!(
            convictions(&nodes, 200, |node, task| node == "n2" && task > 50),
            [("n2".into(), 5)]
        );
        assert_eq!(convictions(&nodes, 200, |node, _| node != "n2").len(), 2);
        assert_eq!(
            convictions(&nodes, 11, |node, _| node == "n2"),
            [("n2".into(), 4)]
        );
    }

    #[test]
    fn no_node_is_blamed_for_a_stretch_of_bad_values() {
        for first in 1..40 {
            for length in 1..40 {
                let is_bad = |_: &str, task| (first..first + length).contains(&task);
                assert_eq!(
                    convictions(&["n1", "n2", "n3"], 60, is_bad),
                    [],
                    "{first}+{length}"
                );
            }
        }
    }

    #[test]
    fn a_node_is_hardly_ever_blamed_for_tasks_that_fail_at_random() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut blamed = 0;
        for _ in 0..300 {
            let share = random.f64();
            blamed += convictions(&["n1", "n2", "n3"], 200, |_, _| random.f64() < share).len();
        }
        assert!(blamed <= 3, "{blamed}");
    }
}
