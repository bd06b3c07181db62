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
use crate::reply;
use crate::settings::Settings;
use crate::slot::AnySlot;
use crate::sources::{Ask, Readings};

const REPLY_DEADLINE: Duration = Duration::from_millis(950);

/// Reads the node on demand. Callers who ask within 100 ms of each other share one sample, and while nobody
/// asks, it does nothing.
pub struct Sampler {
    state: Mutex<State>,
    read_finished: Arc<Notify>,
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) readings: Readings,
    pub(crate) capability: CapabilityCache,
}

/// One request, with what depends on who makes it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Query {
    pub(crate) sections: Sections,
    /// The node's address that the client connected to.
    pub(crate) reached_at: Option<IpAddr>,
}

impl Sampler {
    /// A sampler that has read nothing yet.
    pub fn new(settings: Settings) -> Self {
        let state = State {
            settings: Arc::new(settings),
            readings: Readings::default(),
            capability: CapabilityCache::new(),
        };
        Self { state: Mutex::new(state), read_finished: Arc::default() }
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
        let deadline = Instant::now() + REPLY_DEADLINE;
        let ask = Ask { sections: query.sections, settings: self.settings() };
        self.refresh(&ask, deadline).await;
        if ask.sections.intersects(Sections::ANSWERS) && self.expire_after_hotplug() {
            self.refresh(&ask, deadline).await;
        }
        while let Some(due) =
            self.window_due(ask.sections).filter(|due| *due < deadline && Instant::now() < deadline)
        {
            sleep_until(due.into()).await;
            self.refresh(&ask, deadline).await;
        }
        reply::compose(&mut self.lock(), query)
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
            self.lock().readings.each(|slot| wait = wait.max(slot.settle(ask.sections, now)));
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

    fn window_due(&self, sections: Sections) -> Option<Instant> {
        let readings = &self.lock().readings;
        let has_quota = readings.cgroup.value().is_ok_and(|cgroup| !cgroup.quotas.is_empty());
        let due = readings.stat.window_due().max(readings.cgroup.window_due().filter(|_| has_quota));
        due.filter(|_| sections.contains(Section::Availability))
    }
}
