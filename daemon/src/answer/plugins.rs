//! What checks, probes and GPU tools add to the three answers.

use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{
    Availability, Capability, Check, CheckState, Document, Status, Unavailable, UnavailableCode,
};

use crate::config::plugin::Kind;
use crate::plugin_host::Report;

pub(crate) fn add_checks(status: &mut Status, reports: &[Report]) {
    for report in reports {
        if report.plugin.kind != Kind::Check {
            continue;
        }
        status.checks.push(check(report));
        // This tells the client that asking again will bring a verdict.
        if report.is_pending() {
            status.unavailable.extend(gap(report));
        }
    }
}

/// Adds the GPUs and the labels. A label of the config, or of an earlier probe, is not replaced.
pub(crate) fn add_facts(capability: &mut Capability, reports: &[Report]) {
    for report in reports {
        if report.plugin.kind == Kind::Check {
            continue;
        }
        capability.unavailable.extend(gap(report));
        let values = report.result.as_ref().ok();
        let Some(values) = values.or(report.answer_before_timeout.as_ref()) else {
            continue;
        };

        for gpu in &values.gpus {
            let mut card = gpu.capability.clone();
            if card.unified_memory == Some(true) {
                card.memory_bytes = card.memory_bytes.or(capability.usable_bytes());
            }
            capability.gpus.push(card);
        }
        for label in &values.labels {
            let labels = &mut capability.labels;
            if labels.iter().all(|known| known.name != label.name) {
                let mut label = label.clone();
                label.age_s = age_s(report);
                labels.push(label);
            }
        }
    }
}

/// Adds the probes' readings, and what is free of each GPU.
pub(crate) fn add_readings(availability: &mut Availability, reports: &[Report]) {
    for report in reports {
        if report.is_stale {
            let name = &report.plugin.name;
            let reason = match report.running_for.as_secs() {
                ..5 => format!("{name}: it is being asked again"),
                seconds => format!("{name}: it has not answered for {seconds} s"),
            };
            let gap = Unavailable::new(Unavailable::GPUS, UnavailableCode::Pending, reason);
            availability.unavailable.push(gap);
            continue;
        }
        if matches!(report.plugin.kind, Kind::Gpu(_)) {
            availability.unavailable.extend(gap(report));
        }
        let Ok(values) = &report.result else {
            continue;
        };

        for gpu in &values.gpus {
            let mut state = gpu.availability.clone();
            state.age_ms = report.age.map(|age| age.as_millis() as u64);
            if gpu.capability.unified_memory == Some(true) {
                state.free_bytes = state.free_bytes.or(availability.available_bytes());
            }
            availability.gpus.push(state);
        }
        for reading in &values.readings {
            let mut reading = reading.clone();
            reading.age_s = age_s(report);
            availability.readings.push(reading);
        }
    }
}

/// Says for how long all that is pending in `document` has been so, if all of it is plug-ins. A
/// client can then tell a plug-in that is stuck from one that has only just started.
pub(super) fn add_time_pending(document: &mut Document, reports: &[Report]) {
    let pending = reports.iter().filter(|report| report.is_pending());
    let Some(shortest) = pending.clone().map(|report| report.running_for).min() else {
        return;
    };
    let is_of_plugin = |gap: &Unavailable| {
        let mut sources = pending.clone().map(source);
        sources.any(|source| gap.source.as_deref() == Some(source))
    };
    if shortest >= Duration::from_secs(1)
        && document.is_pending(true)
        && document.pending_gaps().all(is_of_plugin)
        && let Some(status) = &mut document.status
    {
        Arc::make_mut(status).pending_s = Some(shortest.as_secs());
    }
}

/// The `source` of a plug-in's gaps.
fn source(report: &Report) -> &str {
    match report.plugin.kind {
        Kind::Gpu(_) => Unavailable::GPUS,
        _ => &report.plugin.name,
    }
}

fn check(report: &Report) -> Check {
    let mut state = CheckState::Unknown;
    let mut reason = None;
    if let Ok(values) = &report.result
        && let Some(verdict) = &values.verdict
    {
        state = verdict.state;
        reason.clone_from(&verdict.reason);
    }

    if let Some(trouble) = report.trouble() {
        // A check that passes but misbehaves, as by leaving a process behind, deserves a look.
        if state == CheckState::Ok {
            state = CheckState::Warning;
            reason = Some(trouble.to_string());
        } else if reason.is_none() {
            reason = Some(trouble.to_string());
        }
    }

    Check::with(|check| {
        check.name = Some(report.plugin.name.clone());
        check.state = Some(state);
        check.reason = reason;
        check.age_s = age_s(report);
    })
}

/// Why the plug-in gave no values, or not all. All GPU tools share one source, so that a client
/// need not know the vendors.
fn gap(report: &Report) -> Option<Unavailable> {
    let trouble = report.trouble()?;
    let name = &report.plugin.name;
    Some(match report.plugin.kind {
        Kind::Gpu(_) => {
            let mut gap = trouble.to_gap(Unavailable::GPUS);
            gap.reason = Some(format!("{name}: {trouble}"));
            gap
        }
        _ => trouble.to_gap(name),
    })
}

fn age_s(report: &Report) -> Option<f64> {
    report.age.map(|age| age.as_secs() as f64)
}
