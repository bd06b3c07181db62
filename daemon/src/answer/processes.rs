//! The `pids` section, which is put together from several sources.

use std::time::Instant;

use rollcall_schemas::model::{Pids, Process, Unavailable, UnavailableCode};

use super::query::ProcessFilter;
use super::rounding::rounded;
use crate::sample::NodeState;

/// The kernel cuts a process's name to this length.
const MAX_NAME_BYTES: usize = 15;

pub(super) fn pids(node: &NodeState, filter: &ProcessFilter, now: Instant) -> Pids {
    let readings = &node.readings;
    let listing = match readings.pids.value() {
        Ok(listing) => listing,
        Err(gap) => return gap.into(),
    };
    let mut pids = Pids::default();
    pids.age_ms = readings.pids.age_ms(now);
    pids.window_ms = listing.window_ms;

    let gaps = &mut pids.unavailable;
    let is_restricted = readings.hidepid.optional(gaps) == Some(&true);
    let uptime_s = readings
        .uptime
        .optional(gaps)
        .and_then(|uptime| uptime.up_s);
    let commands = if node.settings.command_lines {
        readings.commands.required(gaps)
    } else {
        None
    };

    gaps.extend(readings.pids.overdue());
    if commands.is_some() {
        gaps.extend(readings.commands.overdue());
    }
    if is_restricted {
        let reason = "the list is restricted: /proc is mounted with hidepid";
        gaps.push(Unavailable::new("pids", UnavailableCode::Withheld, reason));
        pids.restricted = Some(true);
    }
    if listing.lacks_names {
        let reason = "users' names are being looked up";
        gaps.push(Unavailable::new("names", UnavailableCode::Pending, reason));
    }

    for (process, life) in &listing.processes {
        if !has_listed_user(process, &filter.users) || !has_listed_name(process, &filter.tasks) {
            continue;
        }
        let mut process = process.clone();
        if let Some(uptime_s) = uptime_s
            && let Some(life) = life
        {
            let run_s = (uptime_s - life.start_s).max(0.0);
            process.run_s = Some(run_s as u64);
            // Without an earlier listing to compare with, the share is that of its whole life.
            if listing.window_ms.is_none() && run_s > 0.0 {
                process.cpu = Some(rounded(life.cpu_s / run_s));
            }
        }
        if let Some(commands) = commands
            && let Some(pid) = process.pid
        {
            process.command = commands.get(&pid).cloned();
        }
        pids.processes.push(process);
    }
    pids
}

/// Whether `users`, which holds names or ids, is empty or lists the process's user.
fn has_listed_user(process: &Process, users: &[String]) -> bool {
    if users.is_empty() {
        return true;
    }
    users.iter().any(|user| {
        let is_name = process.user.as_ref() == Some(user);
        is_name || process.uid.is_some_and(|uid| user.parse() == Ok(uid))
    })
}

/// Whether `names` is empty or lists the process's name, which the kernel may have cut short.
fn has_listed_name(process: &Process, names: &[String]) -> bool {
    if names.is_empty() {
        return true;
    }
    let name = process.name.as_deref().unwrap_or_default();
    let may_be_cut = name.len() == MAX_NAME_BYTES;
    names
        .iter()
        .any(|listed| listed == name || (may_be_cut && listed.starts_with(name)))
}
