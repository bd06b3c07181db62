//! Whether the node will let a user start a process.

use std::time::{Duration, Instant};

use rollcall_schemas::model::{Check, CheckState, Drain, Status};

use super::plugins::add_checks;
use crate::plugin_host::Report;
use crate::sample::{AnySlot, NodeState, Readings};

pub(super) fn status(node: &NodeState, reports: &[Report], revision: u64, now: Instant) -> Status {
    let readings = &node.readings;
    let mut status = Status::default();
    status.schema = Some(Status::SCHEMA);
    status.revision = Some(revision);
    status.admit = node.settings.admit.clone();

    if let Some(needed_idle) = node.settings.console_idle {
        status
            .checks
            .push(console_check(readings, needed_idle, now));
        if readings.users.is_late()
            && let Err(gap) = readings.users.value()
        {
            status.unavailable.push(gap);
        }
    }
    add_checks(&mut status, reports);

    let is_known_to_be_open = match readings.drain.required(&mut status.unavailable) {
        Some(None) => true,
        Some(Some(reason)) => {
            status.drain = Some(Drain::with(|drain| drain.reason = Some(reason.clone())));
            false
        }
        // The drain file could not be read, so the node may be drained.
        None => false,
    };
    status.ready = Some(is_known_to_be_open && !status.checks.iter().any(Check::blocks));
    status.boot_id = readings.boot_id.required(&mut status.unavailable).cloned();
    status
}

/// The check that keeps jobs off a desktop while someone uses it. Its reason names nobody, since
/// `status` is not withheld from other machines.
fn console_check(readings: &Readings, needed_idle: Duration, now: Instant) -> Check {
    let mut check = Check::default();
    check.name = Some("console".into());
    check.age_s = readings.users.age_ms(now).map(|ms| (ms / 1000) as f64);

    match readings.users.value() {
        Ok(users) => {
            let is_unattended = users.at_console == Some(false);
            let is_idle = users.console_idle_s >= Some(needed_idle.as_secs());
            if is_unattended || is_idle {
                check.state = Some(CheckState::Ok);
            } else {
                check.state = Some(CheckState::Failed);
                check.reason = Some("someone is at the console".into());
            }
        }
        Err(gap) => {
            check.state = Some(CheckState::Unknown);
            check.reason = gap.reason;
        }
    }
    check
}
