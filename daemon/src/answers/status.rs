//! Whether the node will let a user start a process.

use std::time::{Duration, Instant};

use rollcall_schemas::model::{Check, CheckState, Drain, Status};

use crate::plugins::Report;
use crate::settings::Settings;
use crate::slot::AnySlot;
use crate::sources::Readings;

pub(crate) fn status(
    readings: &Readings,
    settings: &Settings,
    reports: &[Report],
    revision: u64,
    now: Instant,
) -> Status {
    Status::with(|status| {
        status.schema = Some(Status::SCHEMA);
        status.revision = Some(revision);
        status.admit = settings.admit.clone();
        status.checks.extend(
            settings
                .console_idle
                .map(|needed| console(readings, needed, now)),
        );
        if settings.console_idle.is_some() && readings.users.is_late() {
            status.unavailable.extend(readings.users.value().err());
        }
        super::plugins::add_checks(status, reports);
        // A node that may be drained, for all we know, is not ready.
        let drain = readings.drain.or_note(&mut status.unavailable);
        status.ready = Some(drain == Some(&None) && !status.checks.iter().any(Check::blocks));
        status.drain = drain
            .cloned()
            .flatten()
            .map(|reason| Drain::with(|drain| drain.reason = Some(reason)));
        status.boot_id = readings.boot_id.or_note(&mut status.unavailable).cloned();
    })
}

/// The rule for desktops. Its reason names nobody, since `status` is not withheld.
fn console(readings: &Readings, needed: Duration, now: Instant) -> Check {
    let (state, reason) = match readings.users.value() {
        Err(gap) => (CheckState::Unknown, gap.reason),
        Ok(users)
            if users.at_console == Some(false)
                || users.console_idle_s >= Some(needed.as_secs()) =>
        {
            (CheckState::Ok, None)
        }
        Ok(_) => (CheckState::Failed, Some("someone is at the console".into())),
    };
    let age_s = readings.users.age_ms(now).map(|ms| (ms / 1000) as f64);
    Check::with(|check| {
        (check.name, check.state, check.reason, check.age_s) =
            (Some("console".into()), Some(state), reason, age_s)
    })
}
