//! Puts the latest readings into a document, section by section.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rollcall_schemas::Section;
use rollcall_schemas::model::{
    Document, Identity, Mounts, Proc, Status, System, Time, Unavailable, UnavailableCode,
};
use rollcall_support::text::printable;

use super::availability::availability;
use super::plugins::add_time_pending;
use super::processes::pids;
use super::query::Query;
use super::revision::CapabilityCache;
use super::status::status;
use crate::config::Settings;
use crate::sample::{NodeState, Readings};

/// Makes documents, and holds what must last from one document to the next.
pub(crate) struct Composer {
    capability: CapabilityCache,
    /// Whether the log last said that the node takes no jobs.
    logged_as_closed: bool,
}

impl Composer {
    pub(crate) fn new() -> Self {
        Self {
            capability: CapabilityCache::new(),
            logged_as_closed: false,
        }
    }

    pub(crate) fn compose(&mut self, node: &NodeState, query: &Query) -> Document {
        let now = Instant::now();
        let reports = node.plugins.reports(now, query.is_periodic);

        let mut document = Document::default();
        for section in query.sections.iter() {
            if query.withheld.contains(section) {
                withhold(&mut document, section, &node.settings);
                continue;
            }
            match section {
                Section::Status => {
                    let revision = self.capability.revision(node, &reports);
                    let status = status(node, &reports, revision, now);
                    self.log_readiness(&status);
                    document.status = Some(Arc::new(status));
                }
                Section::Capability => {
                    document.capability = Some(self.capability.current(node, &reports));
                }
                Section::Availability => {
                    let availability = availability(node, &reports, query, now);
                    document.availability = Some(Arc::new(availability));
                }
                _ => add_raw_section(&mut document, section, node, query, now),
            }
        }
        add_time_pending(&mut document, &reports);
        document
    }

    /// Logs when the node closes or opens. A new reason alone is not logged, since a check may
    /// word the same failure anew each time.
    fn log_readiness(&mut self, status: &Status) {
        let obstacle = status.obstacle();
        let is_closed = obstacle.is_some();
        let mut gaps = status.unavailable.iter();
        let is_pending = gaps.any(|gap| gap.code == Some(UnavailableCode::Pending));
        if is_closed == self.logged_as_closed || is_pending {
            return;
        }

        match obstacle {
            Some(reason) => tracing::warn!("the node takes no jobs: {}", printable(&reason)),
            None => tracing::info!("the node is ready again"),
        }
        self.logged_as_closed = is_closed;
    }
}

/// Adds one of the sections under `<system>` and `<proc>`, which show the sources as they are.
fn add_raw_section(
    document: &mut Document,
    section: Section,
    node: &NodeState,
    query: &Query,
    now: Instant,
) {
    let readings = &node.readings;
    match section {
        Section::Identity => system(document).identity = Some(identity(node, query)),
        Section::Time => system(document).time = Some(time()),
        Section::Users => system(document).users = Some(readings.users.section()),
        Section::Cpuinfo => {
            let mut cpuinfo = readings.cpuinfo.section();
            Arc::make_mut(&mut cpuinfo).age_ms = readings.cpuinfo.age_ms(now);
            proc(document).cpuinfo = Some(cpuinfo);
        }
        Section::Loadavg => proc(document).loadavg = Some(readings.loadavg.section()),
        Section::Meminfo => proc(document).meminfo = Some(readings.meminfo.section()),
        Section::Net => proc(document).net = Some(readings.net.section()),
        Section::Stat => proc(document).stat = Some(readings.stat.section()),
        Section::Uptime => proc(document).uptime = Some(readings.uptime.section()),
        Section::Version => {
            let proc = proc(document);
            proc.version = readings.version.required(&mut proc.unavailable).cloned();
        }
        Section::Diskstats => proc(document).diskstats = Some(readings.diskstats.section()),
        Section::Pressure => proc(document).pressure = Some(readings.pressure.section()),
        Section::Vmstat => proc(document).vmstat = Some(readings.vmstat.section()),
        Section::Mounts => proc(document).mounts = Some(Arc::new(mounts(readings, now))),
        Section::Pids => proc(document).pids = Some(Arc::new(pids(node, &query.filter, now))),
        _ => {}
    }
}

/// Adds a section that holds nothing but the reason why this client may not have it.
#[cold]
fn withhold(document: &mut Document, section: Section, settings: &Settings) {
    fn holding<T: From<Unavailable>>(gap: Unavailable) -> Option<Arc<T>> {
        Some(Arc::new(gap.into()))
    }

    let reason = if settings.withhold.contains(section) {
        "`withhold` in the daemon's config names it"
    } else {
        "it is withheld from other machines, unless `open` in the daemon's config names it"
    };
    let gap = Unavailable::new(section.name(), UnavailableCode::Withheld, reason);
    match section {
        Section::Identity => system(document).identity = Some(gap.into()),
        Section::Time => system(document).time = Some(gap.into()),
        Section::Users => system(document).users = holding(gap),
        Section::Cpuinfo => proc(document).cpuinfo = holding(gap),
        Section::Loadavg => proc(document).loadavg = holding(gap),
        Section::Meminfo => proc(document).meminfo = holding(gap),
        Section::Net => proc(document).net = holding(gap),
        Section::Stat => proc(document).stat = holding(gap),
        Section::Uptime => proc(document).uptime = holding(gap),
        Section::Diskstats => proc(document).diskstats = holding(gap),
        Section::Pressure => proc(document).pressure = holding(gap),
        Section::Vmstat => proc(document).vmstat = holding(gap),
        Section::Mounts => proc(document).mounts = holding(gap),
        Section::Pids => proc(document).pids = holding(gap),
        Section::Status => document.status = holding(gap),
        Section::Capability => document.capability = holding(gap),
        Section::Availability => document.availability = holding(gap),
        // `version` is bare text, so its gap goes into `<proc>` itself.
        _ => proc(document).unavailable.push(gap),
    }
}

/// The document's `<system>`, which is added when its first section is.
fn system(document: &mut Document) -> &mut System {
    document.system.get_or_insert_default()
}

/// The document's `<proc>`, which is added when its first section is.
fn proc(document: &mut Document) -> &mut Proc {
    document.proc.get_or_insert_default()
}

fn identity(node: &NodeState, query: &Query) -> Identity {
    let mut identity = Identity::default();
    let hostname = match &node.settings.name {
        Some(name) => Some(name),
        None => node.readings.hostname.required(&mut identity.unavailable),
    };
    identity.hostname = hostname.cloned();

    // The address at which the client reached the node is known to work. Loopback is of no use to
    // other machines, though, so it is the last resort.
    if query.reached_at.is_none_or(|address| address.is_loopback())
        && let Ok(addresses) = node.readings.address.value()
        && let Some(best) = addresses.first()
    {
        identity.hostip = best.ip.clone();
    } else {
        identity.hostip = query.reached_at.map(|address| address.to_string());
    }
    identity
}

fn time() -> Time {
    let now = SystemTime::now();
    let mut time = Time::default();
    if let Ok(since_epoch) = now.duration_since(SystemTime::UNIX_EPOCH) {
        time.unix_ms = Some(since_epoch.as_millis() as u64);
        time.utc = Some(humantime::format_rfc3339_millis(now).to_string());
    }
    time
}

fn mounts(readings: &Readings, now: Instant) -> Mounts {
    let mut mounts = match readings.mounts.value() {
        Ok(storage) => storage.mounts.clone(),
        Err(gap) => gap.into(),
    };
    mounts.age_ms = readings.mounts.age_ms(now);
    mounts
}
