//! Brings the sources that a request needs up to date, within a deadline.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Capability, Document};
use rollcall_schemas::{Section, Sections};
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until, timeout_at};

use crate::answers::CapabilityCache;
use crate::capture::Recorder;
use crate::helpers::Errand;
use crate::plugins::benchmark::history::History;
use crate::plugins::benchmark::{Activity, Running};
use crate::plugins::{Host, Report, gpu};
use crate::reply;
use crate::settings::Settings;
use crate::slot::{AnySlot, HUNG_AFTER, LONGEST_WINDOW};
use crate::sources::{Ask, Readings, SECOND, SHARED};

const REPLY_DEADLINE: Duration = Duration::from_millis(950);
/// Long enough for a read that hangs to be called so. One slow read after another could go on for ever.
const PATIENCE_FOR_READS: Duration = HUNG_AFTER.saturating_add(Duration::from_secs(2));
/// Whoever asks once wants to know about now. A longer window would still show a job that has just ended, and
/// hide one that has just begun.
const LONGEST_WINDOW_FOR_ONE_OFF: Duration = Duration::from_millis(1500);

/// Reads the node on demand. Callers who ask within 100 ms of each other share one sample, and while nobody
/// asks, it does nothing.
pub struct Sampler {
    state: Mutex<State>,
    read_finished: Arc<Notify>,
    recorder: Option<Arc<Recorder>>,
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) readings: Readings,
    pub(crate) capability: CapabilityCache,
    pub(crate) plugins: Host,
    /// The benchmark that was running when the counters were last brought up to date.
    pub(crate) benchmark: Option<Running>,
    benchmark_changes: u64,
    /// Whether the log last said that the node takes no jobs.
    pub(crate) was_closed: bool,
}

/// One request, with what depends on who makes it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Query {
    pub(crate) sections: Sections,
    /// Those of them that this client may not have.
    pub(crate) withheld: Sections,
    pub(crate) filter: Arc<Filter>,
    /// Whether the client watches, so that the time since its last sample is the window that it wants.
    pub(crate) is_periodic: bool,
    /// Whether the daemon asks for itself, which starts no plug-in.
    pub(crate) is_own: bool,
    /// The node's address that the client connected to.
    pub(crate) reached_at: Option<IpAddr>,
}

/// The users and the process names to keep in `pids`. An empty list keeps all.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Filter {
    pub(crate) users: Vec<String>,
    pub(crate) tasks: Vec<String>,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut plugins = Host::default();
        plugins.configure(&settings);
        Self {
            plugins,
            benchmark: None,
            benchmark_changes: 0,
            settings: Arc::new(settings),
            readings: Readings::default(),
            capability: CapabilityCache::new(),
            was_closed: false,
        }
    }

    fn start_plugins(&mut self, sections: Sections) {
        let now = Instant::now();
        if sections.intersects(Sections::ANSWERS) {
            self.plugins.start_due(now);
        }
        if self.settings.gpus
            && sections.intersects(gpu::SECTIONS)
            && let Ok(tools) = self.readings.gpu_tools.value()
        {
            self.plugins.refresh_gpus(tools, now);
        }
    }

    /// A window that reaches back into a benchmark would show its load.
    fn follow_benchmark(&mut self) {
        let activity = rollcall_support::lock(&self.plugins.benchmarks.state);
        self.benchmark = activity.running;
        if std::mem::replace(&mut self.benchmark_changes, activity.changes) != activity.changes
            && activity.running.is_none()
        {
            self.readings.stat.start_afresh();
            self.readings.cgroup.start_afresh();
            self.readings.meminfo.expire();
        }
    }
}

impl Sampler {
    /// A sampler that has read nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self::recorded_by(settings, None)
    }

    pub(crate) fn recorded_by(settings: Settings, recorder: Option<Arc<Recorder>>) -> Self {
        Self {
            state: Mutex::new(State::new(settings)),
            read_finished: Arc::default(),
            recorder,
        }
    }

    /// Takes new settings for the same root. Counters keep their history.
    pub(crate) fn reload(&self, settings: Settings) {
        let mut state = self.lock();
        state.plugins.configure(&settings);
        state.settings = Arc::new(settings);
        state.readings.each(&mut |slot| slot.expire());
    }

    /// These sections as they are now. It takes under a second whatever the sources do, and about 200 ms if
    /// `availability` has no recent sample to compare with. It starts the checks and probes that are due, and says
    /// `pending` for those that have not answered, and for reads that are slow.
    pub async fn sample(&self, sections: Sections) -> Document {
        self.answer(&Query {
            sections,
            withheld: self.settings().withhold,
            ..Query::default()
        })
        .await
    }

    /// As [`Sampler::sample`], but it waits up to `patience` for checks and probes, and for GPUs if `with_gpus`.
    /// For slow reads it waits 12 s at most.
    pub async fn sample_in_full(
        &self,
        sections: Sections,
        with_gpus: bool,
        patience: Duration,
    ) -> Document {
        let (start, changed) = (Instant::now(), Arc::clone(&self.lock().plugins.changed));
        loop {
            let notified = pin!(changed.notified());
            let is_last = start.elapsed() >= PATIENCE_FOR_READS && !self.awaits_plugins();
            let document = self.sample(sections).await;
            if is_last || !document.is_pending(with_gpus) || start.elapsed() >= patience {
                return document;
            }
            let _ = tokio::time::timeout(
                patience.saturating_sub(start.elapsed()).min(SECOND),
                notified,
            )
            .await;
        }
    }

    fn awaits_plugins(&self) -> bool {
        self.lock()
            .plugins
            .reports(Instant::now(), false)
            .iter()
            .any(Report::is_pending)
    }

    /// It waits for slow reads, since results are stored by the hardware that they were measured on.
    pub(crate) async fn own_capability(&self) -> Arc<Capability> {
        let start = Instant::now();
        loop {
            let (document, mut is_late) =
                (self.own_sample(Section::Capability.into()).await, false);
            self.lock()
                .readings
                .each(&mut |slot| is_late |= slot.is_late());
            if !is_late || start.elapsed() >= PATIENCE_FOR_READS {
                return document.capability.unwrap_or_default();
            }
            sleep(SHARED).await;
        }
    }

    pub(crate) async fn own_sample(&self, sections: Sections) -> Document {
        self.answer(&Query {
            sections,
            is_own: true,
            ..Query::default()
        })
        .await
    }

    /// Runs the checks and probes at their pace, whether or not anyone asks.
    pub(crate) async fn keep_plugins(&self) -> Infallible {
        let changed = Arc::clone(&self.lock().plugins.changed);
        loop {
            let notified = pin!(changed.notified());
            let next = self.lock().plugins.start_due(Instant::now());
            match next {
                Some(due) => _ = timeout_at(due.into(), notified).await,
                None => notified.await,
            }
        }
    }

    /// Kills the children.
    pub(crate) fn stop_plugins(&self) {
        self.lock().plugins = Host::default();
    }

    pub(crate) fn benchmarks(&self) -> Arc<Activity> {
        Arc::clone(&self.lock().plugins.benchmarks)
    }

    pub(crate) fn histories(&self) -> Vec<History> {
        self.lock()
            .readings
            .stored
            .value()
            .map(|stored| stored.histories.clone())
            .unwrap_or_default()
    }

    pub(crate) fn reread_histories(&self) {
        self.lock().readings.stored.expire();
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.lock().settings)
    }

    pub(crate) async fn answer(&self, query: &Query) -> Document {
        self.prepare(query).await;
        self.compose(query)
    }

    /// The reply to a query that has just been prepared.
    pub(crate) fn compose(&self, query: &Query) -> Document {
        reply::compose(&mut self.lock(), query)
    }

    pub(crate) async fn prepare(&self, query: &Query) {
        let deadline = Instant::now() + REPLY_DEADLINE;
        let sections = query.sections.without(query.withheld);
        let may_swap = self.lock().readings.may_swap();
        let ask = Ask {
            sections,
            settings: self.settings(),
            recorder: self.recorder.clone(),
            may_swap,
        };
        self.refresh(&ask, deadline).await;
        if !query.is_own {
            self.lock().start_plugins(sections);
        }
        if ask.sections.intersects(Sections::ANSWERS) && self.expire_after_hotplug() {
            self.refresh(&ask, deadline).await;
        }
        // Processes have a window of their own, and are costly to read again.
        let ask = Ask {
            sections: sections.without(Section::Pids.into()),
            ..ask
        };
        while let Some(due) = self
            .window_due(query)
            .filter(|due| *due < deadline && Instant::now() < deadline)
        {
            sleep_until(due.into()).await;
            self.refresh(&ask, deadline).await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        rollcall_support::lock(&self.state)
    }

    async fn refresh(&self, ask: &Ask, deadline: Instant) {
        let now = Instant::now();
        self.lock().follow_benchmark();
        let (mut is_any_out, mut errand) = (false, Errand::new(&self.read_finished));
        self.lock()
            .readings
            .each(&mut |slot| is_any_out |= slot.start(ask, now, &mut errand));
        if !is_any_out {
            return;
        }
        errand.start();
        loop {
            // Made before looking, so that a read that ends in between is not missed.
            let finished = pin!(self.read_finished.notified());
            let (later, mut wait) = (Instant::now(), None);
            self.lock()
                .readings
                .each(&mut |slot| wait = wait.max(slot.settle(ask, later)));
            let Some(mut until) = wait.filter(|_| later < deadline) else {
                return;
            };
            if later < now + Errand::PATIENCE {
                until = now + Errand::PATIENCE;
            } else {
                errand.disperse();
            }
            let _ = timeout_at(until.min(deadline).into(), finished).await;
        }
    }

    /// The topology is costly to read, so it is read again only when the set of CPUs has changed.
    fn expire_after_hotplug(&self) -> bool {
        let readings = &mut self.lock().readings;
        let changed = match (readings.online.value(), readings.topology.value()) {
            (Ok(online), Ok(topology)) => !online.is_empty() && **online != topology.online,
            _ => false,
        };
        if changed {
            readings.topology.expire();
            readings.cpuinfo.expire();
            readings.cgroup.expire();
        }
        changed
    }

    fn window_due(&self, query: &Query) -> Option<Instant> {
        let mut due = None;
        if query
            .sections
            .without(query.withheld)
            .contains(Section::Availability)
        {
            let longest = if query.is_periodic {
                LONGEST_WINDOW
            } else {
                LONGEST_WINDOW_FOR_ONE_OFF
            };
            self.lock()
                .readings
                .each(&mut |slot| due = due.max(slot.window_due(longest)));
        }
        due
    }
}
