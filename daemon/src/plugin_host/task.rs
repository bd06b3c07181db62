//! Keeps one check or probe running at its pace, never twice at once, and holds what it last said.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::model::UnavailableCode;
use rollcall_support::text::printable;
use tokio::sync::Notify;

use super::child::{Failure, Leash, Runner};
use super::run::run;
use super::values::Values;
use crate::config::plugin::{Kind, Plugin};
use rollcall_support::lock;

/// After its deadline, how long a run has to report that itself. It cannot if its program lies on a dead mount.
const GRACE: Duration = Duration::from_secs(1);
/// A GPU's figures may be this much older than their pace explains.
const GPU_SLACK: Duration = Duration::from_secs(3);
/// How old they may be for a client that asks at its own pace, and how long a failure to get them stands.
const GPU_PATIENCE: Duration = Duration::from_secs(130);

pub(crate) struct Task(Arc<Mutex<Progress>>);

struct Progress {
    plugin: Arc<Plugin>,
    /// It lasts until the child is gone, which may be long after its outcome.
    run: Option<(Instant, Arc<Leash>)>,
    last: Option<Outcome>,
    due: Instant,
    failures: u32,
    /// The UUIDs of every GPU that it has ever reported.
    known_gpus: Vec<String>,
    changes: u64,
}

struct Outcome {
    at: Instant,
    took: Duration,
    result: Result<Arc<Values>, Failure>,
}

/// What a task has to say now.
pub(crate) struct Report {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) result: Result<Arc<Values>, Failure>,
    pub(crate) age: Option<Duration>,
    /// Whether the values are too old to say what is free.
    pub(crate) is_stale: bool,
    /// It differs whenever `result` may.
    pub(crate) version: u64,
}

impl Report {
    pub(crate) fn is_pending(&self) -> bool {
        self.is_stale
            || self
                .result
                .as_ref()
                .is_err_and(|failure| failure.code == UnavailableCode::Pending)
    }
}

/// Starts sooner than `every`, since most failures pass, and doubles.
pub(crate) fn retry_delay(every: Duration, failures: u32) -> Duration {
    let longest = every.max((every * 60).min(Duration::from_secs(300)));
    (every.min(Duration::from_secs(5)) * (1 << (failures.clamp(1, 20) - 1)))
        .min(longest)
        .mul_f64(1.0 + fastrand::f64() / 10.0)
}

impl Task {
    pub(crate) fn new(plugin: Arc<Plugin>) -> Self {
        let progress = Progress {
            plugin,
            run: None,
            last: None,
            due: Instant::now(),
            failures: 0,
            known_gpus: Vec::new(),
            changes: 0,
        };
        Self(Arc::new(Mutex::new(progress)))
    }

    pub(crate) fn plugin(&self) -> Arc<Plugin> {
        Arc::clone(&lock(&self.0).plugin)
    }

    /// Takes a new definition. It starts once the old one's child is gone.
    pub(crate) fn redefine(&self, plugin: &Arc<Plugin>) {
        let mut progress = lock(&self.0);
        if progress.plugin != *plugin {
            progress.run.iter().for_each(|(_, leash)| leash.cut());
            (
                progress.plugin,
                progress.last,
                progress.due,
                progress.failures,
            ) = (Arc::clone(plugin), None, Instant::now(), 0);
        }
    }

    /// Starts a run if one is due. If not, and none is going, says when one will be.
    pub(crate) fn start_if_due(&self, now: Instant, finished: &Arc<Notify>) -> Option<Instant> {
        let mut progress = lock(&self.0);
        if progress.run.is_some() || now < progress.due {
            return progress.run.is_none().then_some(progress.due);
        }
        let (shared, plugin, finished) = (
            Arc::clone(&self.0),
            Arc::clone(&progress.plugin),
            Arc::clone(finished),
        );
        let leash = Arc::new(Leash::default());
        progress.run = Some((now, Arc::clone(&leash)));
        let thread = crate::helper_threads::spawn(
            "plugin",
            Box::new(move || {
                let mut runner = Runner::new(Arc::clone(&leash));
                let result = run(&plugin, &mut runner, &mut |_| Ok(()));
                if let mut progress = lock(&shared)
                    && !leash.is_cut()
                {
                    progress.record(now, result);
                }
                finished.notify_waiters();
                drop(runner);
                lock(&shared).run = None;
                finished.notify_waiters();
            }),
        );
        let cause = thread.err()?;
        progress.run = None;
        progress.record(
            now,
            Err(Failure::new(format!(
                "the daemon could not start a thread: {cause}"
            ))),
        );
        Some(progress.due)
    }

    /// `is_periodic` is for a client that will ask again anyway, and would rather have old figures than none.
    pub(crate) fn report(&self, now: Instant, is_periodic: bool) -> Report {
        let progress = lock(&self.0);
        let plugin = Arc::clone(&progress.plugin);
        let is_gpu = matches!(plugin.kind, Kind::Gpu(_));
        let overdue = progress
            .run
            .as_ref()
            .map(|(since, _)| *since)
            .filter(|since| now - *since > plugin.timeout + GRACE);
        let last = progress.last.as_ref().filter(|last| match &last.result {
            _ if overdue.is_some_and(|since| last.at < since) => false,
            Ok(_) => is_gpu || now - last.at <= plugin.lifetime(),
            Err(_) => {
                !is_gpu
                    || overdue.is_some()
                    || now - last.at <= GPU_PATIENCE + (progress.due - last.at)
            }
        });
        let is_stale = last.is_some_and(|last| {
            let allowed = if is_periodic {
                GPU_PATIENCE
            } else {
                plugin.every.max(last.took) + last.took + GPU_SLACK
            };
            is_gpu && last.result.is_ok() && now - last.at > allowed
        });
        let pending = || Failure {
            code: UnavailableCode::Pending,
            reason: "it has not answered yet".into(),
        };
        let (result, state) = match last {
            Some(last) => (last.result.clone(), 0),
            None if overdue.is_some() => (Err(Failure::timeout(plugin.timeout)), 1),
            None => (Err(pending()), 2),
        };
        Report {
            plugin,
            result,
            age: last.map(|last| now - last.at),
            is_stale,
            version: 3 * progress.changes + state,
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        lock(&self.0).run.iter().for_each(|(_, leash)| leash.cut());
    }
}

fn trouble(result: Result<&Values, &Failure>) -> Option<String> {
    result.map_or_else(
        |failure| Some(failure.reason.clone()),
        |values| values.complaint.clone(),
    )
}

impl Progress {
    fn record(&mut self, started: Instant, mut result: Result<Values, Failure>) {
        let (at, every) = (Instant::now(), self.plugin.every);
        if let (Kind::Gpu(_), Ok(values)) = (self.plugin.kind, &mut result) {
            self.note_lost_gpus(values);
        }
        let (old, new) = (
            self.last
                .as_ref()
                .and_then(|last| trouble(last.result.as_deref())),
            trouble(result.as_ref()),
        );
        match (old, new) {
            (None, Some(new)) => {
                tracing::warn!("the plug-in {}: {}", self.plugin.name, printable(&new))
            }
            (Some(_), None) => tracing::info!("the plug-in {} works again", self.plugin.name),
            _ => {}
        }
        self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        self.due = match self.plugin.kind {
            _ if result.is_err() => at + retry_delay(every, self.failures),
            // A slow tool gets as long a rest as it took.
            Kind::Gpu(_) => at + every.max(at - started),
            _ => at + every,
        };
        self.last = Some(Outcome {
            at,
            took: at - started,
            result: result.map(Arc::new),
        });
        self.changes += 1;
    }

    fn note_lost_gpus(&mut self, values: &mut Values) {
        let found: Vec<String> = values
            .gpus
            .iter()
            .filter_map(|(gpu, _)| gpu.uuid.clone())
            .collect();
        self.known_gpus.retain(|uuid| !found.contains(uuid));
        self.known_gpus.truncate(16);
        if !self.known_gpus.is_empty() {
            values.complain(format!(
                "lost since the daemon started: {}",
                self.known_gpus.join(", ")
            ));
        }
        self.known_gpus.extend(found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::plugin::Vendor;

    fn answered(kind: Kind) -> Task {
        let task = Task::new(Arc::new(Plugin::new("x", kind, vec!["true".into()])));
        lock(&task.0).record(Instant::now(), Ok(Values::default()));
        task
    }

    fn after(seconds: u64) -> Instant {
        Instant::now() + Duration::from_secs(seconds)
    }

    #[test]
    fn values_expire() {
        let probe = answered(Kind::Probe);
        assert!(
            probe.report(after(70), false).result.is_ok()
                && probe.report(after(131), false).is_pending()
        );
    }

    #[test]
    fn old_figures_of_a_gpu_go_only_to_a_client_that_keeps_asking() {
        let gpus = answered(Kind::Gpu(Vendor::Nvidia));
        let stale = [(60, false), (60, true), (600, true)]
            .map(|(age, is_periodic)| gpus.report(after(age), is_periodic).is_stale);
        assert_eq!(stale, [true, false, true]);
    }

    #[test]
    fn a_run_that_cannot_even_report_its_timeout_has_one_and_is_not_started_again() {
        let probe = answered(Kind::Probe);
        lock(&probe.0).run = Some((after(60), Arc::default()));
        assert_eq!(
            probe.report(after(72), false).result.unwrap_err().code,
            UnavailableCode::Timeout
        );
        assert_eq!(probe.start_if_due(after(9999), &Arc::default()), None);
        assert!(lock(&probe.0).run.as_ref().unwrap().0 < after(61));
    }

    #[test]
    fn retries_back_off_to_a_limit() {
        let seconds = [1, 2, 3, 99]
            .map(|failures| retry_delay(Duration::from_secs(60), failures).as_secs_f64());
        assert!(
            seconds
                .into_iter()
                .zip([5.0, 10.0, 20.0, 300.0])
                .all(|(delay, least)| (least..=least * 1.1).contains(&delay))
        );
    }
}
