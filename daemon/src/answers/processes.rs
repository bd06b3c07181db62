//! The `pids` section, from the sources that it is made of.

use std::time::Instant;

use rollcall_schemas::model::{Pids, Process, Unavailable, UnavailableCode};

use super::rounded;
use crate::sampler::Filter;
use crate::sources::Readings;
use crate::sources::pids::Life;

/// The kernel cuts a process's name to this.
const NAME_BYTES: usize = 15;

pub(crate) fn pids(
    readings: &Readings,
    with_commands: bool,
    filter: &Filter,
    now: Instant,
) -> Pids {
    let listing = match readings.pids.value() {
        Ok(listing) => listing,
        Err(gap) => return gap.into(),
    };
    let mut gaps = Vec::new();
    let restricted = readings
        .hidepid
        .optional(&mut gaps)
        .copied()
        .filter(|is_restricted| *is_restricted);
    let up_s = readings
        .uptime
        .optional(&mut gaps)
        .and_then(|uptime| uptime.up_s);
    let commands = with_commands
        .then(|| readings.commands.or_note(&mut gaps))
        .flatten();
    gaps.extend(
        readings
            .pids
            .overdue()
            .into_iter()
            .chain(commands.and(readings.commands.overdue())),
    );
    let gap = |source, code, reason: &str| Unavailable::new(source, code, reason);
    gaps.extend(restricted.map(|_| {
        gap(
            "pids",
            UnavailableCode::Withheld,
            "the list is restricted: /proc is mounted with hidepid",
        )
    }));
    gaps.extend(listing.lacks_names.then(|| {
        gap(
            "names",
            UnavailableCode::Pending,
            "users' names are being looked up",
        )
    }));
    let complete = |(process, life): &(Process, Option<Life>)| {
        let mut process = process.clone();
        let life_s = up_s
            .zip(*life)
            .map(|(up_s, life)| (up_s - life.start_s).max(0.0));
        process.run_s = life_s.map(|life_s| life_s as u64);
        if listing.window_ms.is_none() {
            process.cpu = life
                .zip(life_s.filter(|life_s| *life_s > 0.0))
                .map(|(life, life_s)| rounded(life.cpu_s / life_s));
        }
        process.command = commands
            .zip(process.pid)
            .and_then(|(commands, pid)| commands.get(&pid).cloned());
        process
    };
    Pids::with(|pids| {
        (pids.age_ms, pids.window_ms, pids.restricted) =
            (readings.pids.age_ms(now), listing.window_ms, restricted);
        pids.processes = listing
            .processes
            .iter()
            .filter(|(process, _)| is_kept(process, filter))
            .map(complete)
            .collect();
        pids.unavailable = gaps;
    })
}

fn is_kept(process: &Process, filter: &Filter) -> bool {
    let is_user = |user: &String| {
        process.user.as_ref() == Some(user)
            || process.uid.is_some_and(|uid| user.parse() == Ok(uid))
    };
    let name = process.name.as_deref().unwrap_or_default();
    let is_task =
        |task: &String| task == name || name.len() == NAME_BYTES && task.starts_with(name);
    (filter.users.is_empty() || filter.users.iter().any(is_user))
        && (filter.tasks.is_empty() || filter.tasks.iter().any(is_task))
}
