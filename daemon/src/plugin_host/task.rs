//! Runs one check, probe or GPU tool at its pace, never twice at once, and keeps what it last said.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::model::UnavailableCode;
use rollcall_support::helper_threads;
use rollcall_support::text::printable;
use rollcall_support::{Backoff, lock};
use tokio::sync::Notify;

use super::child::{Canceller, Runner, let_run};
use super::error::PluginError;
use super::gpu::Prober;
use super::run::run;
use super::values::Values;
use crate::config::plugin::{Kind, Plugin};

/// How long after its deadline a run may take to report its own timeout. It never does so if its
/// program lies on a mount that hangs.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);
/// A GPU's figures may be this much older than the pace of its tool explains.
const GPU_SLACK: Duration = Duration::from_secs(3);
/// How old a GPU's figures may be for a client that asks periodically, and how long a failure to
/// get them stands.
const GPU_MAX_AGE: Duration = Duration::from_secs(130);
/// A GPU tool that takes this much longer than twice its last time is taken to hang.
const GPU_HANG_SLACK: Duration = Duration::from_secs(5);
/// How many GPUs that have gone a task remembers.
const MAX_LOST_GPUS: usize = 16;

/// One plug-in and its runs. Dropping it kills the child that is running.
pub(super) struct Task(Arc<Mutex<TaskState>>);

/// A task shares this with the thread of its current run.
struct TaskState {
    plugin: Arc<Plugin>,
    /// A run lasts until its child is gone, which may be long after its outcome is known.
    current: Option<CurrentRun>,
    last: Option<RunOutcome>,
    due: Instant,
    failures_in_a_row: u32,
    /// The UUIDs of the GPUs that the plug-in has ever reported.
    known_gpus: Vec<String>,
    /// What a GPU tool said in its last run that did not time out, if that succeeded.
    last_answer: Option<Arc<Values>>,
    /// For a GPU tool, what lasts from one run to the next. The current run has it, if there is one.
    prober: Option<Prober>,
    outcomes_recorded: u64,
}

struct CurrentRun {
    started: Instant,
    canceller: Arc<Canceller>,
}

struct RunOutcome {
    /// The task's plug-in, or its fallback.
    plugin: Arc<Plugin>,
    ended: Instant,
    took: Duration,
    result: Result<Arc<Values>, PluginError>,
}

/// What a task has to say at one moment.
pub(crate) struct Report {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) result: Result<Arc<Values>, PluginError>,
    /// The time since the run that gave `result`, if one did.
    pub(crate) age: Option<Duration>,
    /// When that run began.
    pub(crate) started: Option<Instant>,
    /// For how long the current run has been under way. It is zero between runs.
    pub(crate) running_for: Duration,
    /// Whether the values of a GPU tool are too old to say what is free.
    pub(crate) is_stale: bool,
    /// What a GPU tool that has timed out said before. That still tells which cards there are.
    pub(crate) answer_before_timeout: Option<Arc<Values>>,
    /// A number that changes whenever `result` may have changed.
    pub(crate) version: u64,
}

impl Report {
    /// Whether a better answer is on its way.
    pub(crate) fn is_pending(&self) -> bool {
        self.is_stale || matches!(self.result, Err(PluginError::Pending))
    }

    /// Whether the result is from a run that began after `moment`, or is a failure that no run is
    /// about to replace.
    pub(crate) fn is_final_since(&self, moment: Instant) -> bool {
        let may_end_soon = !self.running_for.is_zero() && self.running_for < self.plugin.timeout;
        let has_failed = self.result.is_err() && !self.is_pending() && !may_end_soon;
        has_failed || self.started.is_some_and(|started| started >= moment)
    }

    /// Why the plug-in gave no values, or not all.
    pub(crate) fn trouble(&self) -> Option<&PluginError> {
        trouble_in(&self.result)
    }
}

fn trouble_in(result: &Result<Arc<Values>, PluginError>) -> Option<&PluginError> {
    match result {
        Ok(values) => values.complaint.as_ref(),
        Err(error) => Some(error),
    }
}

/// The pause after `failures` failures in a row of a plug-in that usually runs `every` so often.
///
/// The first pause is 5 s at most, since most failures pass. It doubles up to 60 intervals or five
/// minutes, whichever is less, but always reaches the interval itself.
pub(crate) fn retry_delay(every: Duration, failures: u32) -> Duration {
    let first = every.min(Duration::from_secs(5));
    let longest = (every * 60).min(Duration::from_secs(300)).max(every);
    let backoff = Backoff::new(first, longest).jitter(1.0, 1.1);
    backoff.delay(failures.saturating_sub(1))
}

impl Task {
    /// A task that is due at once. `root` is the directory that holds `proc` and `sys`.
    pub(super) fn new(plugin: Arc<Plugin>, root: &Path) -> Self {
        Self(Arc::new(Mutex::new(TaskState {
            prober: plugin.kind.gpu_reader().map(|_| Prober::new(root)),
            plugin,
            current: None,
            last: None,
            due: Instant::now(),
            failures_in_a_row: 0,
            known_gpus: Vec::new(),
            last_answer: None,
            outcomes_recorded: 0,
        })))
    }

    pub(super) fn is_for(&self, plugin_name: &str) -> bool {
        lock(&self.0).plugin.name == plugin_name
    }

    /// Takes a new definition of the plug-in. If it differs, it runs as soon as the child of the
    /// old one is gone.
    pub(super) fn redefine(&self, plugin: &Arc<Plugin>) {
        let mut state = lock(&self.0);
        if state.plugin == *plugin {
            return;
        }
        state.cancel_current_run();
        state.plugin = Arc::clone(plugin);
        state.last = None;
        state.due = Instant::now();
        state.failures_in_a_row = 0;
    }

    /// When the next run is due. That is not known while one is under way.
    pub(super) fn next_start(&self) -> Option<Instant> {
        let state = lock(&self.0);
        state.current.is_none().then_some(state.due)
    }

    /// Starts a run, if one is due and none is under way. `changed` is notified when the run has an
    /// outcome, and again when its child is gone.
    pub(super) fn start_if_due(&self, now: Instant, changed: &Arc<Notify>) {
        let mut state = lock(&self.0);
        if state.current.is_some() || now < state.due {
            return;
        }

        let canceller = Arc::new(Canceller::default());
        let worker = Worker {
            state: Arc::clone(&self.0),
            plugin: Arc::clone(&state.plugin),
            started: now,
            canceller: Arc::clone(&canceller),
            changed: Arc::clone(changed),
        };
        // The worker cannot finish before `current` is set, since that takes the lock held here.
        match helper_threads::spawn("plugin", Box::new(move || worker.run())) {
            Ok(()) => {
                state.current = Some(CurrentRun {
                    started: now,
                    canceller,
                });
            }
            Err(cause) => {
                let plugin = Arc::clone(&state.plugin);
                state.record(plugin, now, Err(PluginError::NoThread(Arc::new(cause))));
            }
        }
    }

    /// `is_periodic` is for a client that will ask again anyway, and would rather have old figures
    /// than none.
    pub(super) fn report(&self, now: Instant, is_periodic: bool) -> Report {
        let state = lock(&self.0);
        let mut report = Report {
            plugin: Arc::clone(&state.plugin),
            result: Err(PluginError::Pending),
            age: None,
            started: None,
            running_for: Duration::ZERO,
            is_stale: false,
            answer_before_timeout: None,
            // Until the next outcome there are three possible results, each with its own version.
            version: 3 * state.outcomes_recorded,
        };
        if let Some(run) = &state.current {
            report.running_for = now - run.started;
        }
        if let Some(last) = &state.last {
            report.plugin = Arc::clone(&last.plugin);
        }
        if let Some(last) = state.valid_outcome(now) {
            report.started = Some(last.ended - last.took);
            report.result = last.result.clone();
            report.age = Some(now - last.ended);
            report.is_stale = state.is_stale(last, now, is_periodic);
        } else if state.overdue_run(now).is_some() {
            report.result = Err(PluginError::Timeout(state.plugin.timeout));
            report.version += 1;
        } else {
            report.version += 2;
        }
        if report.result.is_err() {
            report.answer_before_timeout.clone_from(&state.last_answer);
        }
        report
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        lock(&self.0).cancel_current_run();
    }
}

/// The thread of one run.
struct Worker {
    state: Arc<Mutex<TaskState>>,
    plugin: Arc<Plugin>,
    started: Instant,
    canceller: Arc<Canceller>,
    changed: Arc<Notify>,
}

impl Worker {
    fn run(self) {
        let mut runner = Runner::new(Arc::clone(&self.canceller));
        let mut prober = lock(&self.state).prober.take();
        let mut plugin = self.plugin;
        let result = match &mut prober {
            Some(prober) => {
                let probe = prober.probe(&plugin, &mut runner);
                plugin = probe.plugin;
                probe.result
            }
            None => run(&plugin, &mut runner, &mut let_run),
        };

        let mut state = lock(&self.state);
        state.prober = prober;
        if !self.canceller.is_cancelled() {
            state.record(plugin, self.started, result);
        }
        drop(state);
        self.changed.notify_waiters();

        // This waits until the child is gone. Only then may the next run start.
        drop(runner);
        lock(&self.state).current = None;
        self.changed.notify_waiters();
    }
}

impl TaskState {
    fn is_gpu_tool(&self) -> bool {
        matches!(self.plugin.kind, Kind::Gpu(_))
    }

    fn cancel_current_run(&self) {
        if let Some(current) = &self.current {
            current.canceller.cancel();
        }
    }

    /// The current run, if it should have ended by now.
    fn overdue_run(&self, now: Instant) -> Option<&CurrentRun> {
        let current = self.current.as_ref()?;
        (now - current.started > self.plugin.timeout + TIMEOUT_GRACE).then_some(current)
    }

    /// The last outcome, unless it has expired.
    fn valid_outcome(&self, now: Instant) -> Option<&RunOutcome> {
        let last = self.last.as_ref()?;
        let overdue = self.overdue_run(now);
        if overdue.is_some_and(|run| last.ended < run.started) {
            return None;
        }

        let age = now - last.ended;
        let is_valid = if self.is_gpu_tool() {
            // A GPU tool runs only on request, so its outcome may be very old. Old values still
            // say which cards there are, but an old failure deserves another try.
            let retry_pause = self.due - last.ended;
            last.result.is_ok() || overdue.is_some() || age <= retry_pause + GPU_MAX_AGE
        } else {
            last.result.is_err() || age <= self.plugin.lifetime()
        };
        is_valid.then_some(last)
    }

    fn is_stale(&self, last: &RunOutcome, now: Instant, is_periodic: bool) -> bool {
        if !self.is_gpu_tool() || last.result.is_err() {
            return false;
        }
        let max_age = if is_periodic {
            GPU_MAX_AGE
        } else {
            self.pause_after_success(last.took) + last.took + GPU_SLACK
        };
        let hangs = self.current.as_ref().is_some_and(|run| {
            run.started >= last.ended && now - run.started > 2 * last.took + GPU_HANG_SLACK
        });
        hangs || now - last.ended > max_age
    }

    fn pause_after_success(&self, took: Duration) -> Duration {
        if self.is_gpu_tool() {
            // A slow tool rests for as long as it ran.
            self.plugin.every.max(took)
        } else {
            self.plugin.every
        }
    }

    /// Keeps the outcome of the run of `plugin` that began at `started`, and plans the next run.
    fn record(
        &mut self,
        plugin: Arc<Plugin>,
        started: Instant,
        mut result: Result<Values, PluginError>,
    ) {
        let ended = Instant::now();
        let took = ended - started;
        if self.is_gpu_tool()
            && let Ok(values) = &mut result
        {
            self.note_lost_gpus(values);
        }
        let result = result.map(Arc::new);
        match &result {
            Ok(values) if self.is_gpu_tool() => self.last_answer = Some(Arc::clone(values)),
            Err(error) if error.code() == UnavailableCode::Timeout => {}
            _ => self.last_answer = None,
        }
        self.log_change(&plugin.name, trouble_in(&result));

        if result.is_ok() {
            self.failures_in_a_row = 0;
            self.due = ended + self.pause_after_success(took);
        } else {
            self.failures_in_a_row += 1;
            self.due = ended + retry_delay(self.plugin.every, self.failures_in_a_row);
        }
        self.last = Some(RunOutcome {
            plugin,
            ended,
            took,
            result,
        });
        self.outcomes_recorded += 1;
    }

    /// Logs when trouble begins and when it ends, and not at each run in between.
    fn log_change(&self, name: &str, trouble: Option<&PluginError>) {
        let earlier_trouble = self.last.as_ref().and_then(|last| trouble_in(&last.result));
        match (earlier_trouble, trouble) {
            (None, Some(error)) => {
                tracing::warn!("the plug-in {name}: {}", printable(&error.to_string()));
            }
            (Some(_), None) => tracing::info!("the plug-in {name} works again"),
            _ => {}
        }
    }

    /// A card that leaves the bus may just vanish from the tool's output, so its absence is made a
    /// complaint.
    fn note_lost_gpus(&mut self, values: &mut Values) {
        let present: Vec<String> = values
            .gpus
            .iter()
            .filter_map(|gpu| gpu.capability.uuid.clone())
            .collect();
        let mut lost = std::mem::take(&mut self.known_gpus);
        lost.retain(|uuid| !present.contains(uuid));
        lost.truncate(MAX_LOST_GPUS);

        if !lost.is_empty() {
            let uuids = lost.clone();
            values.complain(PluginError::GpusLost { uuids });
        }
        self.known_gpus = [lost, present].concat();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::plugin::GpuReader;

    /// A task that has just had a successful run.
    fn answered(kind: Kind) -> Task {
        let plugin = Arc::new(Plugin::new("x", kind, vec!["true".into()]));
        let task = Task::new(Arc::clone(&plugin), Path::new("/"));
        lock(&task.0).record(plugin, Instant::now(), Ok(Values::default()));
        task
    }

    fn in_seconds(seconds: u64) -> Instant {
        Instant::now() + Duration::from_secs(seconds)
    }

    #[test]
    fn values_expire() {
        let probe = answered(Kind::Probe);
        assert!(probe.report(in_seconds(70), false).result.is_ok());
        assert!(probe.report(in_seconds(131), false).is_pending());
    }

    #[test]
    fn old_figures_of_a_gpu_go_only_to_a_client_that_keeps_asking() {
        let tool = answered(Kind::Gpu(GpuReader::Nvml));
        assert!(tool.report(in_seconds(60), false).is_stale);
        assert!(!tool.report(in_seconds(60), true).is_stale);
        assert!(tool.report(in_seconds(600), true).is_stale);
    }

    #[test]
    fn a_gpu_tool_that_hangs_vouches_for_no_figure_and_keeps_its_cards() {
        let tool = answered(Kind::Gpu(GpuReader::Nvml));
        let plugin = Arc::clone(&lock(&tool.0).plugin);
        lock(&tool.0).current = Some(CurrentRun {
            started: in_seconds(2),
            canceller: Arc::default(),
        });
        assert!(!tool.report(in_seconds(4), true).is_stale);
        assert!(tool.report(in_seconds(20), true).is_stale);

        let fail_with = |error| {
            lock(&tool.0).record(Arc::clone(&plugin), Instant::now(), Err(error));
            tool.report(Instant::now(), true).answer_before_timeout
        };
        assert!(fail_with(PluginError::Timeout(plugin.timeout)).is_some());
        assert!(fail_with(PluginError::Stopped).is_none());
    }

    #[test]
    fn a_run_that_cannot_even_report_its_timeout_has_one_and_is_not_started_again() {
        let probe = answered(Kind::Probe);
        let started = in_seconds(60);
        lock(&probe.0).current = Some(CurrentRun {
            started,
            canceller: Arc::default(),
        });
        let error = probe.report(in_seconds(72), false).result.unwrap_err();
        assert_eq!(error.code(), UnavailableCode::Timeout);

        probe.start_if_due(in_seconds(9999), &Arc::default());
        assert_eq!(probe.next_start(), None);
        assert_eq!(lock(&probe.0).current.as_ref().unwrap().started, started);
    }

    #[test]
    fn retries_back_off_to_a_limit() {
        for (failures, least_s) in [(1, 5.0), (2, 10.0), (3, 20.0), (99, 300.0)] {
            let delay_s = retry_delay(Duration::from_secs(60), failures).as_secs_f64();
            assert!((least_s..=least_s * 1.1).contains(&delay_s), "{failures}");
        }
    }
}
