//! Runs one benchmark while watching the node's other work, and stores its results. The daemon's
//! schedule and a user's request both go through here.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_plugins::benchmark::gpu::EXIT_UNREACHABLE;
use rollcall_schemas::model::{Benchmark, Capability, Unavailable, UnavailableCode};
use rollcall_support::helper_threads;
use rustix::process::Pid;
use tokio::sync::oneshot;

use super::cards::{Card, CardTaken, CardWatch};
use super::jobs::{ClaimsUnknown, JobWatch};
use super::load::{LoadMeter, LoadUnknown};
use super::workload::Workload;
use crate::config::Settings;
use crate::plugin_host::activity::{Activity, Running};
use crate::plugin_host::child::{Runner, TICK};
use crate::plugin_host::error::PluginError;
use crate::plugin_host::history::{Entry, Soundness};
use crate::plugin_host::run::run;
use crate::plugin_host::store::{HistoryError, Store};

/// How long a node must be idle before a benchmark that yields starts.
const IDLE_BEFORE_START: Duration = Duration::from_secs(1);
/// More other work than this, in CPUs, spoils a benchmark's results.
const DISTURBING_CPUS: f64 = 0.2;
/// More other work than this, in CPUs, is taken for a job, which a benchmark yields to.
const JOB_CPUS: f64 = 0.35;
/// A node's background noise grows with its size, so both limits rise by a CPU for so many cores.
const CORES_PER_CPU_OF_NOISE: f64 = 400.0;

/// A benchmark that has run to its end.
pub(super) struct Measurement {
    pub(super) results: Vec<Benchmark>,
    /// Why there may be fewer results than there should be.
    pub(super) complaint: Option<PluginError>,
    /// The CPUs' worth of other work beside it, if that was enough to spoil the results.
    pub(super) disturbing_cpus: Option<f64>,
}

/// Why there is no [`Measurement`].
#[derive(Debug)]
pub(super) enum NotMeasured {
    /// The benchmark yielded to other work.
    Busy {
        other_cpus: f64,
    },
    /// The benchmark yielded to a job's claim.
    Claimed,
    /// A GPU's benchmark left its card alone.
    CardTaken(CardTaken),
    /// OpenCL does not reach a GPU. This holds the words that say what is missing.
    Unreachable(String),
    Failed(MeasureError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MeasureError {
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    LoadUnknown(#[from] LoadUnknown),
    #[error(transparent)]
    ClaimsUnknown(#[from] ClaimsUnknown),
    #[error("no thread could be started")]
    NoThread,
}

impl<E: Into<MeasureError>> From<E> for NotMeasured {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl MeasureError {
    /// The error as a reply gives it. A benchmark's code is always `failed`, even after a timeout.
    pub(super) fn to_gap(&self, benchmark: &str) -> Unavailable {
        let mut gap = Unavailable::new(benchmark, UnavailableCode::Failed, self.to_string());
        if let Self::Plugin(error) = self {
            gap.fault = error.fault();
        }
        gap
    }
}

/// A benchmark under way.
pub(super) struct Started {
    outcome: oneshot::Receiver<Result<Measurement, NotMeasured>>,
    /// Nothing is sent on this. It closes when the child is gone.
    child_alive: oneshot::Receiver<()>,
}

impl Started {
    /// Waits for the outcome. Call it only once.
    pub(super) async fn outcome(&mut self) -> Result<Measurement, NotMeasured> {
        match (&mut self.outcome).await {
            Ok(outcome) => outcome,
            Err(_) => Err(MeasureError::NoThread.into()),
        }
    }

    /// Waits until the child is gone, which may be long after the outcome, or never.
    pub(super) async fn child_gone(self) {
        let _ = self.child_alive.await;
    }
}

#[derive(Clone)]
pub(super) struct Executor {
    pub(super) settings: Arc<Settings>,
    pub(super) capability: Arc<Capability>,
    pub(super) activity: Arc<Activity>,
    pub(super) cards: Arc<CardWatch>,
    /// Whether a benchmark starts only on an idle node, runs at the lowest priority, and stops
    /// when work arrives. That of a GPU always gives way to work on its own card.
    pub(super) yields: bool,
}

impl Executor {
    /// Starts a benchmark on a thread of its own.
    pub(super) fn start(&self, workload: Workload) -> Started {
        let (outcome_sender, outcome) = oneshot::channel();
        let (alive_sender, child_alive) = oneshot::channel();
        let executor = self.clone();
        let canceller = self.activity.canceller();
        let work = move || {
            let mut runner = Runner::new(canceller);
            let _ = outcome_sender.send(executor.measure(&workload, &mut runner));
            executor.activity.set_running(None);
            drop(runner);
            drop(alive_sender);
        };
        // Without a thread the senders are dropped, which `Started::outcome` reports.
        let _ = helper_threads::spawn("benchmark", Box::new(work));
        Started {
            outcome,
            child_alive,
        }
    }

    fn measure(
        &self,
        workload: &Workload,
        runner: &mut Runner,
    ) -> Result<Measurement, NotMeasured> {
        let card = workload.card.as_ref();
        let mut jobs = JobWatch::new(&self.settings.root);
        if self.yields {
            self.require_idle_node(&mut jobs)?;
        }
        if let Some(card) = card {
            require_unclaimed_card(card, &mut jobs)?;
            self.cards
                .require_idle(card)
                .map_err(NotMeasured::CardTaken)?;
            // The driver may have taken seconds to answer.
            require_unclaimed_card(card, &mut jobs)?;
        }
        runner.lowest_priority = self.yields;
        if let Some(cores) = self.capability.usable_cores() {
            let variable = ("ROLLCALL_USABLE_CORES", cores.to_string());
            runner.environment.push(variable);
        }

        let mut watch = LoadWatch {
            executor: self,
            card,
            meter: LoadMeter::new(&self.settings.root),
            jobs,
            next_sample: Instant::now(),
            stopped_for: None,
        };
        self.activity.set_running(Some(Running::default()));
        let result = run(&workload.plugin, runner, &mut |pid| watch.on_tick(pid));
        if let Some(reason) = watch.stopped_for {
            return Err(reason);
        }
        let values = match result {
            Err(PluginError::Exited(exit))
                if card.is_some() && exit.code == i32::from(EXIT_UNREACHABLE) =>
            {
                return Err(NotMeasured::Unreachable(exit.message));
            }
            other => other?,
        };
        if let Some(card) = card {
            self.cards
                .require_no_newcomer(card)
                .map_err(NotMeasured::CardTaken)?;
        }

        // A card times its work by its own clock, so work on the CPUs does not spoil its figures.
        let other_cpus = watch.meter.overall_other_cpus();
        let is_disturbed = card.is_none() && other_cpus > DISTURBING_CPUS + self.noise_cpus();
        Ok(Measurement {
            results: values.benchmarks,
            complaint: values.complaint,
            disturbing_cpus: is_disturbed.then_some(other_cpus),
        })
    }

    fn require_idle_node(&self, jobs: &mut JobWatch) -> Result<(), NotMeasured> {
        let mut meter = LoadMeter::new(&self.settings.root);
        meter.require_counters()?;
        meter.sample()?;
        std::thread::sleep(IDLE_BEFORE_START);
        let other_cpus = meter.sample()?;
        if other_cpus > DISTURBING_CPUS + self.noise_cpus() {
            return Err(NotMeasured::Busy { other_cpus });
        }
        require_no_claim(jobs)
    }

    fn noise_cpus(&self) -> f64 {
        let cores = self.capability.usable_cores().unwrap_or(1);
        f64::from(cores) / CORES_PER_CPU_OF_NOISE
    }

    /// A run of `workload` as the history takes it. `trouble` is what went wrong in that run.
    pub(super) fn entry(
        &self,
        workload: &Workload,
        results: &[Benchmark],
        trouble: Option<&PluginError>,
    ) -> Entry {
        let soundness = match trouble {
            None => Soundness::Sound,
            Some(error) if error.is_wrong_result() => Soundness::WrongResult(error.to_string()),
            Some(_) => Soundness::Unknown,
        };
        Entry {
            subject: workload.subject(&self.capability),
            plugin: workload.stored_name().into(),
            lifetime: workload.plugin.lifetime(),
            results: results.to_vec(),
            soundness,
        }
    }

    /// Adds a run to this host's history, and returns the history's file.
    pub(super) async fn store(&self, entry: Entry) -> Result<PathBuf, HistoryError> {
        Store::add_run(Arc::clone(&self.settings), entry).await
    }
}

fn require_no_claim(jobs: &mut JobWatch) -> Result<(), NotMeasured> {
    if jobs.is_node_claimed()? {
        return Err(NotMeasured::Claimed);
    }
    Ok(())
}

fn require_unclaimed_card(card: &Card, jobs: &mut JobWatch) -> Result<(), NotMeasured> {
    if jobs.is_gpu_claimed(card.uuid())? {
        return Err(NotMeasured::CardTaken(CardTaken::Claimed));
    }
    Ok(())
}

/// Follows the node's load and claims while a benchmark runs.
struct LoadWatch<'a> {
    executor: &'a Executor,
    card: Option<&'a Card>,
    meter: LoadMeter,
    jobs: JobWatch,
    next_sample: Instant,
    /// Why the watch has stopped the benchmark, if it has.
    stopped_for: Option<NotMeasured>,
}

impl LoadWatch<'_> {
    fn on_tick(&mut self, benchmark: Pid) -> ControlFlow<()> {
        match self.sample_if_due(benchmark) {
            Ok(()) => ControlFlow::Continue(()),
            Err(reason) => {
                self.stopped_for = Some(reason);
                ControlFlow::Break(())
            }
        }
    }

    fn sample_if_due(&mut self, benchmark: Pid) -> Result<(), NotMeasured> {
        let executor = self.executor;
        let now = Instant::now();
        if now < self.next_sample {
            return Ok(());
        }
        // A benchmark that yields must notice a job at once, so it samples at every tick. Any
        // other samples rarely, since the samples disturb it too.
        let is_alert = executor.yields || self.card.is_some();
        let pause = if is_alert { TICK / 2 } else { TICK * 8 };
        self.next_sample = now + pause;

        if let Some(card) = self.card {
            require_unclaimed_card(card, &mut self.jobs)?;
            let cards = &executor.cards;
            cards
                .require_only(card, benchmark)
                .map_err(NotMeasured::CardTaken)?;
        }
        self.meter.exclude(benchmark);
        let other_cpus = self.meter.sample()?;
        executor.activity.set_running(Some(Running {
            others_cpus: other_cpus,
            own_bytes: self.meter.benchmark_bytes(),
        }));
        if !executor.yields {
            return Ok(());
        }
        if other_cpus > JOB_CPUS + executor.noise_cpus() {
            return Err(NotMeasured::Busy { other_cpus });
        }
        require_no_claim(&mut self.jobs)
    }
}
