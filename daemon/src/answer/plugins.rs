//! What plug-ins add to the three answers.

use rollcall_schemas::model::{
    Availability, Capability, Check, CheckState, Status, Unavailable, UnavailableCode,
};

use crate::config::plugin::Kind;
use crate::plugin_host::{Report, gpu};

fn age_s(report: &Report) -> Option<f64> {
    report.age.map(|age| age.as_secs() as f64)
}

/// Why it gave no values, or not all.
fn gap(report: &Report) -> Option<Unavailable> {
    let (code, reason) = match &report.result {
        Ok(values) => (UnavailableCode::Failed, values.complaint.as_ref()?),
        Err(failure) => (failure.code, &failure.reason),
    };
    Some(match report.plugin.kind {
        Kind::Gpu(_) => Unavailable::new(
            gpu::SOURCE,
            code,
            format!("{}: {reason}", report.plugin.name),
        ),
        _ => Unavailable::new(&report.plugin.name, code, reason),
    })
}

pub(crate) fn add_checks(status: &mut Status, reports: &[Report]) {
    for report in reports
        .iter()
        .filter(|report| report.plugin.kind == Kind::Check)
    {
        let verdict = report
            .result
            .as_ref()
            .ok()
            .and_then(|values| values.verdict.clone());
        let (state, reason) = match (
            verdict.unwrap_or((CheckState::Unknown, None)),
            gap(report).and_then(|gap| gap.reason),
        ) {
            ((CheckState::Ok, _), Some(trouble)) => (CheckState::Warning, Some(trouble)),
            ((state, said), trouble) => (state, said.or(trouble)),
        };
        let name = Some(report.plugin.name.clone());
        status.checks.push(Check::with(|check| {
            (check.name, check.state, check.reason, check.age_s) =
                (name, Some(state), reason, age_s(report))
        }));
        status
            .unavailable
            .extend(gap(report).filter(|_| report.is_pending()));
    }
}

/// A label of the config, or of an earlier probe, is not replaced.
pub(crate) fn add_facts(capability: &mut Capability, reports: &[Report]) {
    for report in reports
        .iter()
        .filter(|report| report.plugin.kind != Kind::Check)
    {
        capability.unavailable.extend(gap(report));
        let Ok(values) = &report.result else { continue };
        capability
            .gpus
            .extend(values.gpus.iter().map(|(gpu, _)| gpu.clone()));
        for mut label in values.labels.iter().cloned() {
            label.age_s = age_s(report);
            if capability
                .labels
                .iter()
                .all(|known| known.name != label.name)
            {
                capability.labels.push(label);
            }
        }
    }
}

pub(crate) fn add_readings(availability: &mut Availability, reports: &[Report]) {
    for report in reports {
        if report.is_stale {
            let reason = format!("{}: it is being asked again", report.plugin.name);
            availability.unavailable.push(Unavailable::new(
                gpu::SOURCE,
                UnavailableCode::Pending,
                reason,
            ));
            continue;
        }
        availability.unavailable.extend(
            matches!(report.plugin.kind, Kind::Gpu(_))
                .then(|| gap(report))
                .flatten(),
        );
        let Ok(values) = &report.result else { continue };
        for (_, mut gpu) in values.gpus.iter().cloned() {
            gpu.age_ms = report.age.map(|age| age.as_millis() as u64);
            availability.gpus.push(gpu);
        }
        for mut reading in values.readings.iter().cloned() {
            reading.age_s = age_s(report);
            availability.readings.push(reading);
        }
    }
}
