//! Puts the latest readings into a document.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rollcall_schemas::Section;
use rollcall_schemas::model::{Document, Identity, Proc, System, Time};

use crate::answers;
use crate::sampler::{Query, State};

pub(crate) fn compose(state: &mut State, query: &Query) -> Document {
    fn system(document: &mut Document) -> &mut System {
        document.system.get_or_insert_default()
    }
    fn proc(document: &mut Document) -> &mut Proc {
        document.proc.get_or_insert_default()
    }
    let now = Instant::now();
    let mut document = Document::default();
    for section in query.sections.iter() {
        let (readings, document) = (&state.readings, &mut document);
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
            Section::Status => {
                let revision = state.capability.update(readings).1;
                document.status = Some(Arc::new(answers::status(readings, revision)));
            }
            Section::Capability => {
                document.capability = Some(Arc::clone(state.capability.update(readings).0))
            }
            Section::Availability => {
                document.availability = Some(Arc::new(answers::availability(readings, now)))
            }
            _ => {}
        }
    }
    document
}

fn identity(state: &State, query: &Query) -> Identity {
    Identity::with(|identity| {
        let readings = &state.readings;
        identity.hostname = match &state.settings.name {
            Some(name) => Some(name.clone()),
            None => readings.hostname.or_note(&mut identity.unavailable).cloned(),
        };
        let first_address = || readings.address.value().ok().and_then(|address| **address);
        let address = query.reached_at.filter(|address| !address.is_loopback()).or_else(first_address);
        identity.hostip = address.or(query.reached_at).map(|address| address.to_string());
    })
}

fn time() -> Time {
    let now = SystemTime::now();
    Time::with(|time| {
        time.unix_ms = now.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_millis() as u64);
        time.utc = time.unix_ms.map(|_| humantime::format_rfc3339_millis(now).to_string());
    })
}
