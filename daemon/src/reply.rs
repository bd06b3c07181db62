//! Puts the latest readings into a document.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rollcall_schemas::Section;
use rollcall_schemas::model::{
    Document, Identity, Proc, Status, System, Time, Unavailable, UnavailableCode,
};
use rollcall_support::text::printable;

use crate::answers;
use crate::sampler::{Query, State};

fn system(document: &mut Document) -> &mut System {
    document.system.get_or_insert_default()
}

fn proc(document: &mut Document) -> &mut Proc {
    document.proc.get_or_insert_default()
}

pub(crate) fn compose(state: &mut State, query: &Query) -> Document {
    let now = Instant::now();
    let mut document = Document::default();
    let reports = state.plugins.reports(now, query.is_periodic);
    for section in query.sections.iter() {
        let (readings, document) = (&state.readings, &mut document);
        if query.withheld.contains(section) {
            withhold(document, section, state.settings.withhold.contains(section));
            continue;
        }
        match section {
            Section::Identity => system(document).identity = Some(identity(state, query)),
            Section::Time => system(document).time = Some(time()),
            Section::Cpuinfo => {
                let cpuinfo = proc(document).cpuinfo.insert(readings.cpuinfo.section());
                Arc::make_mut(cpuinfo).age_ms = readings.cpuinfo.age_ms(now);
            }
            Section::Loadavg => proc(document).loadavg = Some(readings.loadavg.section()),
            Section::Meminfo => proc(document).meminfo = Some(readings.meminfo.section()),
            Section::Net => proc(document).net = Some(readings.net.section()),
            Section::Stat => proc(document).stat = Some(readings.stat.section()),
            Section::Uptime => proc(document).uptime = Some(readings.uptime.section()),
            Section::Version => {
                let proc = proc(document);
                proc.version = readings.version.or_note(&mut proc.unavailable).cloned();
            }
            Section::Diskstats => proc(document).diskstats = Some(readings.diskstats.section()),
            Section::Pressure => proc(document).pressure = Some(readings.pressure.section()),
            Section::Vmstat => proc(document).vmstat = Some(readings.vmstat.section()),
            Section::Mounts => {
                let mut mounts = readings
                    .mounts
                    .value()
                    .map_or_else(Into::into, |storage| storage.mounts.clone());
                mounts.age_ms = readings.mounts.age_ms(now);
                proc(document).mounts = Some(Arc::new(mounts));
            }
            Section::Users => system(document).users = Some(readings.users.section()),
            Section::Pids => {
                let pids =
                    answers::pids(readings, state.settings.command_lines, &query.filter, now);
                proc(document).pids = Some(Arc::new(pids));
            }
            Section::Status => {
                let revision = state
                    .capability
                    .update(
                        readings,
                        &state.settings,
                        (&reports, &state.plugins.benchmarks),
                        false,
                    )
                    .1;
                let status = answers::status(readings, &state.settings, &reports, revision, now);
                log_readiness(&status, &mut state.was_closed);
                document.status = Some(Arc::new(status));
            }
            Section::Capability => {
                let plugins = (&reports[..], &*state.plugins.benchmarks);
                document.capability = Some(Arc::clone(
                    state
                        .capability
                        .update(readings, &state.settings, plugins, true)
                        .0,
                ));
            }
            Section::Availability => {
                let mut availability = answers::availability(readings, state.benchmark, now);
                answers::plugins::add_readings(&mut availability, &reports);
                availability.unavailable.extend(
                    state
                        .settings
                        .gpus
                        .then(|| readings.gpu_tools.value().err())
                        .flatten(),
                );
                document.availability = Some(Arc::new(availability));
            }
            _ => {}
        }
    }
    document
}

#[cold]
fn withhold(document: &mut Document, section: Section, is_from_all: bool) {
    fn put<T: From<Unavailable>>(place: &mut Option<Arc<T>>, gap: Unavailable) {
        *place = Some(Arc::new(gap.into()));
    }
    let reason = match is_from_all {
        true => "`withhold` in the daemon's config names it",
        false => {
            "it is withheld from other machines, unless `open` in the daemon's config names it"
        }
    };
    let gap = Unavailable::new(section.name(), UnavailableCode::Withheld, reason);
    match section {
        Section::Identity => system(document).identity = Some(gap.into()),
        Section::Time => system(document).time = Some(gap.into()),
        Section::Users => put(&mut system(document).users, gap),
        Section::Cpuinfo => put(&mut proc(document).cpuinfo, gap),
        Section::Loadavg => put(&mut proc(document).loadavg, gap),
        Section::Meminfo => put(&mut proc(document).meminfo, gap),
        Section::Net => put(&mut proc(document).net, gap),
        Section::Stat => put(&mut proc(document).stat, gap),
        Section::Uptime => put(&mut proc(document).uptime, gap),
        Section::Diskstats => put(&mut proc(document).diskstats, gap),
        Section::Pressure => put(&mut proc(document).pressure, gap),
        Section::Vmstat => put(&mut proc(document).vmstat, gap),
        Section::Mounts => put(&mut proc(document).mounts, gap),
        Section::Pids => put(&mut proc(document).pids, gap),
        Section::Status => put(&mut document.status, gap),
        Section::Capability => put(&mut document.capability, gap),
        Section::Availability => put(&mut document.availability, gap),
        // `version` is bare text.
        _ => proc(document).unavailable.push(gap),
    }
}

fn log_readiness(status: &Status, was_closed: &mut bool) {
    let obstacle = status.obstacle();
    // A check may word the same failure anew each time.
    if obstacle.is_some() != *was_closed
        && status
            .unavailable
            .iter()
            .all(|gap| gap.code != Some(UnavailableCode::Pending))
    {
        match &obstacle {
            Some(reason) => tracing::warn!("the node takes no jobs: {}", printable(reason)),
            None => tracing::info!("the node is ready again"),
        }
        *was_closed = obstacle.is_some();
    }
}

fn identity(state: &State, query: &Query) -> Identity {
    Identity::with(|identity| {
        let readings = &state.readings;
        identity.hostname = match &state.settings.name {
            Some(name) => Some(name.clone()),
            None => readings
                .hostname
                .or_note(&mut identity.unavailable)
                .cloned(),
        };
        let first_address = || readings.address.value().ok().and_then(|address| **address);
        let address = query
            .reached_at
            .filter(|address| !address.is_loopback())
            .or_else(first_address);
        identity.hostip = address
            .or(query.reached_at)
            .map(|address| address.to_string());
    })
}

fn time() -> Time {
    let now = SystemTime::now();
    Time::with(|time| {
        time.unix_ms = now
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()
            .map(|since| since.as_millis() as u64);
        time.utc = time
            .unix_ms
            .map(|_| humantime::format_rfc3339_millis(now).to_string());
    })
}
