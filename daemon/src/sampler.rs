//! Brings the sources that a request needs up to date, within a deadline.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rollcall_schemas::model::Document;
use rollcall_schemas::{Section, Sections};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout_at};

use crate::answers::CapabilityCache;
use crate::capture::Recorder;
use crate::reply;
use crate::settings::Settings;
use crate::slot::{AnySlot, LONGEST_WINDOW};
use crate::sources::{Ask, Readings};

const REPLY_DEADLINE: Duration = Duration::from_millis(950);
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
    /// Why the node was not ready, when that was last logged.
    pub(crate) logged: Option<String>,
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
        Self {
            settings: Arc::new(settings),
            readings: Readings::default(),
            capability: CapabilityCache::new(),
            logged: None,
        }
    }
}

impl Sampler {
    /// A sampler that has read nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self::recorded_by(settings, None)
    }

    pub(crate) fn recorded_by(settings: Settings, recorder: Option<Arc<Recorder>>) -> Self {
        Self { state: Mutex::new(State::new(settings)), read_finished: Arc::default(), recorder }
    }

    /// Takes new settings for the same root. Counters keep their history.
    pub(crate) fn reload(&self, settings: Settings) {
        let mut state = self.lock();
        state.settings = Arc::new(settings);
        state.readings.each(|slot| slot.expire());
    }

    /// These sections as they are now. It takes under a second whatever the sources do, and about 200 ms if
    /// `availability` has no recent sample to compare with.
    pub async fn sample(&self, sections: Sections) -> Document {
        self.answer(&Query { sections, ..Query::default() }).await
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
        let ask = Ask { sections, settings: self.settings(), recorder: self.recorder.clone() };
        self.refresh(&ask, deadline).await;
        if ask.sections.intersects(Sections::ANSWERS) && self.expire_after_hotplug() {
            self.refresh(&ask, deadline).await;
        }
        // Processes have a window of their own, and are costly to read again.
        let ask = Ask { sections: sections.without(Section::Pids.into()), ..ask };
        while let Some(due) =
            self.window_due(query).filter(|due| *due < deadline && Instant::now() < deadline)
        {
            sleep_until(due.into()).await;
            self.refresh(&ask, deadline).await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn refresh(&self, ask: &Ask, deadline: Instant) {
        let now = Instant::now();
        self.lock().readings.each(|slot| slot.start(ask, now, &self.read_finished));
        loop {
            // Made before looking, so that a read that ends in between is not missed.
            let finished = pin!(self.read_finished.notified());
            let (now, mut wait) = (Instant::now(), None);
            self.lock().readings.each(|slot| wait = wait.max(slot.settle(ask, now)));
            match wait {
                Some(until) if now < deadline => _ = timeout_at(until.min(deadline).into(), finished).await,
                _ => return,
            }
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
        if query.sections.contains(Section::Availability) {
            let longest = if query.is_periodic { LONGEST_WINDOW } else { LONGEST_WINDOW_FOR_ONE_OFF };
            self.lock().readings.each(|slot| due = due.max(slot.window_due(longest)));
        }
        due
    }
}
