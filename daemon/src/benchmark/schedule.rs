//! Decides when a daemon runs its benchmarks: at its first start, after the hardware has changed,
//! and then on a long interval.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::Section;
use rollcall_schemas::model::{Capability, Unavailable, UnavailableCode};
use rollcall_support::lock;
use rollcall_support::text::printable;
use tokio::time::{Instant, timeout};

use super::cards::{Card, CardWatch};
use super::executor::{Executor, Measurement, NotMeasured};
use super::workload::{Workload, built_in_plugin, configured_plugins};
use crate::answer::Sampler;
use crate::config::Settings;
use crate::config::plugin::{BUILT_IN_BENCHMARK, Plugin};
use crate::plugin_host::activity::Activity;
use crate::plugin_host::history::{History, Runs, Subject, unix_s};
use crate::plugin_host::task::retry_delay;

/// The doctor judges a node by this many runs, so they follow each other sooner.
const FIRST_RUNS: u32 = 3;
const FIRST_RUNS_INTERVAL: Duration = Duration::from_secs(600);
/// The longest pause between two looks at a busy node.
const MAX_BUSY_PAUSE: Duration = Duration::from_secs(600);
/// How long the list of GPUs serves. Asking for it wakes the cards.
const CARDS_MAX_AGE: Duration = Duration::from_secs(500);
/// A batch system would start a job on a node that it takes for idle. It has a hook for work such
/// as benchmarks, so beside one of these daemons they are off by default.
const BATCH_DAEMONS: [&str; 2] = ["slurmd", "pbs_mom"];
/// Where those daemons are installed, below the root.
const BATCH_DAEMON_PATHS: [&str; 3] = [
    "usr/sbin/slurmd",
    "opt/pbs/sbin/pbs_mom",
    "usr/sbin/pbs_mom",
];

/// Runs each benchmark when it is due, one at a time.
pub(crate) async fn keep(sampler: &Sampler) -> Infallible {
    let mut schedule = Schedule {
        sampler,
        activity: sampler.benchmarks(),
        jitter: fastrand::f64(),
        holds: HashMap::new(),
        card_watch: Arc::new(CardWatch::new(&sampler.settings())),
        known_cards: None,
        has_logged_batch_system: false,
    };
    loop {
        schedule.run_or_wait().await;
    }
}

struct Schedule<'a> {
    sampler: &'a Sampler,
    activity: Arc<Activity>,
    /// A number from 0 to 1 that keeps the nodes of a cluster from measuring in step.
    jitter: f64,
    /// By the plug-in's name.
    holds: HashMap<String, Hold>,
    card_watch: Arc<CardWatch>,
    known_cards: Option<KnownCards>,
    has_logged_batch_system: bool,
}

struct KnownCards {
    cards: Vec<Card>,
    listed_at: Instant,
}

/// Keeps a benchmark from being tried again too soon, whatever the history says.
struct Hold {
    /// How many attempts in a row gave nothing.
    failures: u32,
    until: Instant,
}

/// How an attempt to run a benchmark ended.
enum Attempt {
    Measured,
    /// The settings or the hardware changed meanwhile.
    Cancelled,
    NodeBusy,
    Failed,
}

impl Schedule<'_> {
    /// Runs a benchmark that is due, or else waits until one is due or the plan has to change.
    async fn run_or_wait(&mut self) {
        let settings = self.sampler.settings();
        let workloads = self.workloads(&settings).await;
        lock(&self.activity.state)
            .troubles
            .retain(|name, _| workloads.iter().any(|workload| workload.name() == name));
        if workloads.is_empty() {
            self.activity.replan.notified().await;
            return;
        }

        let capability = self.sampler.own_capability().await;
        let Some((workload, pause)) = self.soonest(workloads, &capability) else {
            return;
        };
        if !pause.is_zero() {
            let has_changed = timeout(pause, self.activity.replan.notified())
                .await
                .is_ok();
            if has_changed {
                self.holds.clear();
                self.known_cards = None;
            }
            return;
        }
        if is_left_to_batch_system(self.sampler, &settings).await {
            self.log_batch_system_once();
            let _ = timeout(settings.benchmark_every, self.activity.replan.notified()).await;
            return;
        }

        let executor = Executor {
            settings,
            capability,
            activity: Arc::clone(&self.activity),
            cards: Arc::clone(&self.card_watch),
            yields: true,
        };
        let attempt = attempt(&executor, &workload).await;
        self.sampler.reread_histories();
        self.hold(&workload.plugin, attempt);
    }

    /// All that the daemon measures by itself.
    async fn workloads(&mut self, settings: &Settings) -> Vec<Workload> {
        if settings.benchmarks == Some(false) {
            return Vec::new();
        }
        let configured = configured_plugins(settings).into_iter();
        let mut workloads: Vec<_> = configured.map(Workload::on_machine).collect();

        let mut plugins = settings.plugins.iter();
        let is_replaced = plugins.any(|plugin| plugin.name == BUILT_IN_BENCHMARK);
        // Under another root, the built-in benchmarks would measure the wrong machine.
        if is_replaced || settings.root != Path::new("/") {
            return workloads;
        }
        let built_in = Arc::new(built_in_plugin(settings));
        workloads.push(Workload::on_machine(Arc::clone(&built_in)));
        if settings.gpus {
            let cards = self.cards().await.iter();
            workloads.extend(cards.map(|card| Workload::on_card(card, &built_in)));
        }
        workloads
    }

    async fn cards(&mut self) -> &[Card] {
        let known = match self.known_cards.take() {
            Some(known) if known.listed_at.elapsed() < CARDS_MAX_AGE => known,
            _ => KnownCards {
                cards: self.card_watch.list().await.cards,
                listed_at: Instant::now(),
            },
        };
        &self.known_cards.insert(known).cards
    }

    /// The benchmark that is due first, and the time until then.
    fn soonest(
        &self,
        workloads: Vec<Workload>,
        capability: &Capability,
    ) -> Option<(Workload, Duration)> {
        let mut histories = self.sampler.histories();
        histories.push(Arc::new(lock(&self.activity.state).unsaved.clone()));

        let mut pauses = Vec::new();
        for workload in workloads {
            let subject = workload.subject(capability);
            let runs = latest_runs(&histories, &subject, workload.stored_name());
            let mut pause = time_until_due(&workload.plugin, runs, unix_s(), self.jitter);
            if let Some(hold) = self.holds.get(workload.name()) {
                pause = pause.max(hold.until - Instant::now());
            }
            pauses.push((workload, pause));
        }
        pauses.into_iter().min_by_key(|(_, pause)| *pause)
    }

    fn hold(&mut self, plugin: &Plugin, attempt: Attempt) {
        let earlier_failures = self.holds.get(&plugin.name).map_or(0, |hold| hold.failures);
        let failures = match attempt {
            Attempt::Measured => 0,
            _ => earlier_failures + 1,
        };
        let pause = match attempt {
            // The history sets the next run. This only matters if it cannot be read back.
            Attempt::Measured => plugin.every.min(FIRST_RUNS_INTERVAL) / 2,
            Attempt::Cancelled => Duration::ZERO,
            Attempt::NodeBusy => retry_delay(plugin.every, failures).min(MAX_BUSY_PAUSE),
            Attempt::Failed => retry_delay(plugin.every, failures),
        };
        let until = Instant::now() + pause;
        self.holds
            .insert(plugin.name.clone(), Hold { failures, until });
    }

    fn log_batch_system_once(&mut self) {
        if !self.has_logged_batch_system {
            self.has_logged_batch_system = true;
            tracing::info!(
                "a batch system runs here, so benchmarks are off; \
                 `rollcall bench` in its health check takes their place"
            );
        }
    }
}

/// The plug-in's runs, from the history that has its latest run.
fn latest_runs(histories: &[Arc<History>], subject: &Subject, plugin: &str) -> Option<Runs> {
    histories
        .iter()
        .filter_map(|history| history.runs(subject, plugin))
        .max_by(|a, b| a.last_unix_s.total_cmp(&b.last_unix_s))
}

/// `jitter`, from 0 to 1, moves the interval from 10% shorter to 10% longer.
fn time_until_due(plugin: &Plugin, runs: Option<Runs>, now_s: f64, jitter: f64) -> Duration {
    let Some(runs) = runs else {
        return Duration::ZERO;
    };
    let interval = if runs.count < FIRST_RUNS {
        plugin.every.min(FIRST_RUNS_INTERVAL)
    } else {
        plugin.every
    };
    // A run that lies in the future was dated by a wrong clock, and must not put off the next one.
    let age_s = (now_s - runs.last_unix_s).abs();
    let age = Duration::try_from_secs_f64(age_s).unwrap_or(Duration::MAX);
    interval.mul_f64(0.9 + jitter / 5.0).saturating_sub(age)
}

async fn is_left_to_batch_system(sampler: &Sampler, settings: &Settings) -> bool {
    if settings.benchmarks.is_some() {
        return false;
    }
    let document = sampler.own_sample(Section::Pids.into()).await;
    let pids = document.proc.and_then(|proc| proc.pids).unwrap_or_default();
    let is_running = pids
        .processes
        .iter()
        .filter_map(|process| process.name.as_deref())
        .any(|name| BATCH_DAEMONS.contains(&name));
    if is_running {
        return true;
    }

    // Where other users' processes are hidden, it is enough that the program is installed.
    let are_hidden = pids.restricted == Some(true) || pids.processes.is_empty();
    let is_installed = |path: &&str| settings.root.join(path).exists();
    are_hidden && BATCH_DAEMON_PATHS.iter().any(is_installed)
}

/// Runs a benchmark and stores its results. It returns only when the child is gone, so that no two
/// benchmarks ever run at once.
async fn attempt(executor: &Executor, workload: &Workload) -> Attempt {
    let plugin = &workload.plugin;
    let canceller = executor.activity.canceller();
    let mut started = executor.start(workload.clone());
    let attempt = match started.outcome().await {
        _ if canceller.is_cancelled() => Attempt::Cancelled,
        Ok(measurement) if measurement.disturbing_cpus.is_none() => {
            keep_results(executor, workload, measurement).await;
            Attempt::Measured
        }
        Ok(_)
        | Err(NotMeasured::Busy { .. } | NotMeasured::Claimed | NotMeasured::CardTaken(_)) => {
            tracing::debug!("the benchmark {} waits for an idle node", plugin.name);
            Attempt::NodeBusy
        }
        Err(NotMeasured::Unreachable(reason)) => {
            let trouble = Unavailable::new(&plugin.name, UnavailableCode::Failed, reason);
            set_trouble(&executor.activity, plugin, Some(trouble));
            Attempt::Failed
        }
        Err(NotMeasured::Failed(error)) => {
            set_trouble(&executor.activity, plugin, Some(error.to_gap(&plugin.name)));
            Attempt::Failed
        }
    };
    started.child_gone().await;
    attempt
}

/// Stores the results, or else keeps them in memory.
async fn keep_results(executor: &Executor, workload: &Workload, measurement: Measurement) {
    let plugin = &workload.plugin;
    let complaint = measurement.complaint.as_ref();
    let entry = executor.entry(workload, &measurement.results, complaint);
    let mut trouble = complaint.map(|complaint| complaint.to_gap(&plugin.name));

    if let Err(error) = executor.store(entry.clone()).await {
        lock(&executor.activity.state).unsaved.add(&entry, unix_s());
        let reason = format!("its results are not stored: {error}");
        let code = UnavailableCode::Failed;
        trouble = Some(Unavailable::new(&plugin.name, code, reason));
    }
    tracing::info!("the benchmark {} has run", plugin.name);
    set_trouble(&executor.activity, plugin, trouble);
}

/// Sets or clears what replies say is wrong with a benchmark. Trouble is logged when it begins, and
/// not at each further attempt.
fn set_trouble(activity: &Activity, plugin: &Plugin, trouble: Option<Unavailable>) {
    let mut state = lock(&activity.state);
    state.changes += 1;
    let earlier = state.troubles.remove(&plugin.name);
    if let Some(trouble) = trouble {
        if earlier.is_none() {
            tracing::warn!("the benchmark {}", printable(&trouble.to_string()));
        }
        state.troubles.insert(plugin.name.clone(), trouble);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::plugin::Kind;

    /// The minutes until a daily benchmark is due, at the time 0.
    fn minutes_until_due(runs: Option<Runs>, jitter: f64) -> f64 {
        let plugin = Plugin::new("x", Kind::Benchmark, Vec::new());
        time_until_due(&plugin, runs, 0.0, jitter).as_secs_f64() / 60.0
    }

    fn runs(count: u32, last_unix_s: f64) -> Option<Runs> {
        Some(Runs { count, last_unix_s })
    }

    #[test]
    fn the_first_runs_come_soon_and_later_ones_daily_with_jitter() {
        assert_eq!(minutes_until_due(None, 0.5), 0.0);
        assert_eq!(minutes_until_due(runs(2, 0.0), 0.5).round(), 10.0);
        assert_eq!(minutes_until_due(runs(3, 0.0), 0.0).round(), 1296.0);
        assert_eq!(minutes_until_due(runs(3, 0.0), 1.0).round(), 1584.0);
    }

    #[test]
    fn a_run_dated_far_in_the_future_does_not_put_off_the_next() {
        assert_eq!(minutes_until_due(runs(9, 1e9), 0.5), 0.0);
    }
}
