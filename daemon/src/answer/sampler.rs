//! Answers a query: refreshes the readings that it needs, and composes a document from them.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Capability, Document};
use rollcall_schemas::{Section, Sections};
use rollcall_support::lock;
use tokio::time::{sleep, timeout};

use super::claims::claims_digest;
use super::composer::Composer;
use super::query::Query;
use crate::config::Settings;
use crate::plugin_host::activity::Activity;
use crate::plugin_host::baseline::Baseline;
use crate::plugin_host::history::History;
use crate::plugin_host::{Host, Report};
use crate::read::max_age;
use crate::read::recorder::Recorder;
use crate::sample::{AnySlot, Demand, HUNG_AFTER, Refresher};

/// How long a caller that wants everything waits for slow reads. It is long enough for a read that
/// hangs to be called hung. Without a limit, one slow read after another could go on for ever.
const SLOW_READS_TIMEOUT: Duration = HUNG_AFTER.saturating_add(Duration::from_secs(2));

/// Reads the node on demand. Callers who ask within 100 ms of each other share one sample, but
/// for the claims, which are read afresh. While nobody asks, the sampler does nothing.
pub struct Sampler {
    refresher: Refresher,
    composer: Mutex<Composer>,
}

impl Sampler {
    /// A sampler that has read nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self::recorded_by(settings, None)
    }

    /// Returns these sections as they are now.
    ///
    /// This takes under a second whatever the sources do, and about 200 ms if `availability` has
    /// no recent sample to compare with. It starts the checks and probes that are due. The
    /// document says `pending` for those that have not answered, and for reads that are slow.
    pub async fn sample(&self, sections: Sections) -> Document {
        let query = Query {
            sections,
            withheld: self.settings().withhold,
            ..Query::default()
        };
        self.answer(&query).await
    }

    /// As [`Sampler::sample`], but waits up to `patience` for checks and probes, and for GPUs if
    /// `with_gpus` is set. For slow reads it waits 12 s at most.
    pub async fn sample_in_full(
        &self,
        sections: Sections,
        with_gpus: bool,
        patience: Duration,
    ) -> Document {
        let start = Instant::now();
        let plugins_changed = Arc::clone(&self.refresher.state().plugins.changed);
        loop {
            let changed = pin!(plugins_changed.notified());
            let is_last_try = start.elapsed() >= SLOW_READS_TIMEOUT && !self.has_pending_plugin();
            let document = self.sample(sections).await;
            if is_last_try || !document.is_pending(with_gpus) || start.elapsed() >= patience {
                return document;
            }

            // A plug-in that answers wakes this loop, but a slow read has to be asked for again.
            let time_left = patience.saturating_sub(start.elapsed());
            let _ = timeout(time_left.min(max_age::SECOND), changed).await;
        }
    }

    fn has_pending_plugin(&self) -> bool {
        let state = self.refresher.state();
        let reports = state.plugins.reports(Instant::now(), false);
        reports.iter().any(Report::is_pending)
    }
}

// What the server and the capture use.
impl Sampler {
    /// A sampler that copies all that it reads to `recorder`.
    pub(crate) fn recorded_by(settings: Settings, recorder: Option<Arc<Recorder>>) -> Self {
        Self {
            refresher: Refresher::new(settings, recorder),
            composer: Mutex::new(Composer::new()),
        }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.refresher.state().settings)
    }

    /// Takes new settings for the same root.
    pub(crate) fn reload(&self, settings: Settings) {
        self.refresher.state().reload(settings);
    }

    pub(crate) async fn answer(&self, query: &Query) -> Document {
        self.prepare(query).await;
        self.compose(query)
    }

    /// Brings the readings that `query` needs up to date.
    pub(crate) async fn prepare(&self, query: &Query) {
        let demand = Demand {
            sections: query.sections.without(query.withheld),
            is_periodic: query.is_periodic,
            starts_plugins: !query.is_own,
        };
        self.refresher.refresh(demand).await;
    }

    /// The reply to a query that has just been prepared.
    pub(crate) fn compose(&self, query: &Query) -> Document {
        let state = self.refresher.state();
        lock(&self.composer).compose(&state, query)
    }

    /// A number that changes whenever a claim comes, starts or goes.
    pub(crate) fn claims_digest(&self) -> u64 {
        claims_digest(&self.refresher.state().readings)
    }

    /// Samples for the daemon's own use, which withholds nothing and starts no plug-in.
    pub(crate) async fn own_sample(&self, sections: Sections) -> Document {
        let query = Query {
            sections,
            is_own: true,
            ..Query::default()
        };
        self.answer(&query).await
    }

    /// Runs the checks and probes at their own pace, whether or not anyone asks.
    pub(crate) async fn run_plugins(&self) -> Infallible {
        self.refresher.run_plugins().await
    }

    /// Kills the plug-ins that are running.
    pub(crate) fn stop_plugins(&self) {
        self.refresher.state().plugins = Host::default();
    }
}

// What the benchmarks use.
impl Sampler {
    /// The node's capability. This waits for slow reads, since the results of benchmarks are stored
    /// by the hardware that they were measured on.
    pub(crate) async fn own_capability(&self) -> Arc<Capability> {
        let start = Instant::now();
        loop {
            let document = self.own_sample(Section::Capability.into()).await;
            let has_late_read = self.refresher.state().has_late_read();
            if !has_late_read || start.elapsed() >= SLOW_READS_TIMEOUT {
                return document.capability.unwrap_or_default();
            }
            sleep(max_age::SAMPLE).await;
        }
    }

    /// Where benchmarks tell the answers what they are doing.
    pub(crate) fn benchmarks(&self) -> Arc<Activity> {
        Arc::clone(&self.refresher.state().plugins.benchmarks)
    }

    /// The stored results of benchmarks, as they were last read.
    pub(crate) fn histories(&self) -> Vec<Arc<History>> {
        match self.refresher.state().readings.stored.value() {
            Ok(stored) => stored.histories.clone(),
            Err(_) => Vec::new(),
        }
    }

    /// The hardware on record in this user's own directory, as it was last read.
    pub(crate) fn own_baseline(&self) -> Option<Baseline> {
        let state = self.refresher.state();
        state
            .readings
            .stored
            .value()
            .ok()?
            .baselines
            .first()?
            .clone()
    }

    /// Makes the next request read the stored results again.
    pub(crate) fn reread_histories(&self) {
        self.refresher.state().readings.stored.expire();
    }
}
