//! The whole capability, and the revision that tells clients when it has changed.

use std::sync::Arc;
use std::time::SystemTime;

use rollcall_schemas::model::{Capability, Unavailable, UnavailableCode};

use super::capability::capability;
use super::plugins::add_facts;
use crate::plugins::Report;
use crate::plugins::benchmark::Activity;
use crate::plugins::benchmark::history::{Hardware, results, unix_s};
use crate::settings::Settings;
use crate::slot::AnySlot;
use crate::sources::Readings;
use crate::sources::cgroup::Limits;
use rollcall_support::lock;

/// The capability, which is worked out again only when something that it comes from has been read again.
pub(crate) struct CapabilityCache {
    capability: Arc<Capability>,
    revision: u64,
    versions: Option<u64>,
    totals: Result<[Option<u64>; 2], Unavailable>,
    limits: Result<Limits, Unavailable>,
}

/// Growing older is no change.
fn ageless(capability: &Capability) -> Capability {
    let mut capability = capability.clone();
    capability
        .labels
        .iter_mut()
        .for_each(|label| label.age_s = None);
    capability
        .benchmarks
        .iter_mut()
        .for_each(|benchmark| benchmark.age_s = None);
    capability
}

fn add_benchmarks(capability: &mut Capability, readings: &Readings, activity: &Activity) {
    let (stored, activity) = (
        readings.stored.or_note(&mut capability.unavailable),
        lock(&activity.state),
    );
    let histories = stored
        .iter()
        .flat_map(|stored| &stored.histories)
        .chain([&activity.unsaved]);
    let hardware = Hardware::of(capability);
    capability.benchmarks = results(histories, &hardware, unix_s());
    let faults = stored
        .iter()
        .flat_map(|stored| &stored.histories)
        .flat_map(|history| history.faults(&hardware));
    let faults = faults.filter(|(name, _)| !activity.troubles.contains_key(*name));
    capability
        .unavailable
        .extend(faults.map(|(name, fault)| Unavailable::new(name, UnavailableCode::Failed, fault)));
    let trouble = stored.and_then(|stored| stored.trouble.as_ref());
    capability.unavailable.extend(
        trouble.map(|reason| Unavailable::new("benchmarks", UnavailableCode::Failed, reason)),
    );
    capability.unavailable.extend(
        activity
            .troubles
            .iter()
            .map(|(name, failure)| failure.gap(name)),
    );
}

impl CapabilityCache {
    pub(crate) fn new() -> Self {
        // Counting on from the clock keeps a restarted daemon from repeating a revision.
        let revision = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |since| since.as_secs());
        Self {
            capability: Arc::default(),
            revision,
            versions: None,
            totals: Ok([None; 2]),
            limits: Ok(Limits::default()),
        }
    }

    /// The capability and its revision. The ages in it are current only `with_ages`.
    pub(crate) fn update(
        &mut self,
        readings: &Readings,
        settings: &Settings,
        (reports, activity): (&[Report], &Activity),
        with_ages: bool,
    ) -> (&Arc<Capability>, u64) {
        // New settings make every source read again, so they need no version of their own.
        let of_sources = [
            readings.topology.version(),
            readings.cpuinfo.version(),
            readings.os.version(),
            readings.links.version(),
            readings.stored.version(),
        ];
        let all = of_sources
            .into_iter()
            .chain([lock(&activity.state).changes])
            .chain(reports.iter().map(|report| report.version));
        let versions = Some(all.fold(0, |digest: u64, version| {
            digest.wrapping_mul(1_000_003).wrapping_add(version)
        }));
        // These two sources are read at every sample, but these parts of them seldom change.
        let totals = readings
            .meminfo
            .value()
            .map(|meminfo| ["MemTotal", "SwapTotal"].map(|name| meminfo.bytes(name)));
        let limits = readings.cgroup.value().map(|cgroup| &cgroup.limits);
        if with_ages
            || (versions, &totals, limits.as_deref())
                != (self.versions, &self.totals, self.limits.as_ref())
        {
            (self.versions, self.totals, self.limits) = (versions, totals, limits.cloned());
            let mut new = capability(readings, settings, &self.capability);
            add_benchmarks(&mut new, readings, activity);
            add_facts(&mut new, reports);
            let is_unsearched = |gap: &Unavailable| {
                gap.code == Some(UnavailableCode::Pending) && !readings.gpu_tools.is_late()
            };
            new.unavailable.extend(
                readings
                    .gpu_tools
                    .value()
                    .err()
                    .filter(|gap| settings.gpus && !is_unsearched(gap)),
            );
            self.revision += u64::from(ageless(&new) != ageless(&self.capability));
            if self.capability.cpu.is_some()
                && !Hardware::of(&new).is_like(&Hardware::of(&self.capability))
            {
                tracing::info!("the node's hardware has changed");
                activity.restart();
            }
            self.capability = Arc::new(new);
        }
        (&self.capability, self.revision)
    }
}
