//! Looks up a single process, without listing the others.

use rustix::param::clock_ticks_per_second;

use super::commands::read_command;
use super::owner::effective_uid;
use super::stat;
use crate::read::files::Files;

pub(crate) struct FoundProcess {
    /// The kernel's name for the process.
    pub(crate) name: String,
    /// The start of its command line.
    pub(crate) command: Option<String>,
    pub(crate) uid: Option<u32>,
    /// The whole seconds since it started.
    pub(crate) age_s: Option<f64>,
}

/// Returns `None` if the process has ended, or is hidden.
pub(crate) fn look_up(files: &mut Files, pid: u32) -> Option<FoundProcess> {
    let stat = stat::read(files, pid)?;
    Some(FoundProcess {
        name: stat.name,
        command: read_command(files, pid),
        uid: effective_uid(files, pid),
        age_s: stat.start_ticks.and_then(|ticks| age_s(files, ticks)),
    })
}

/// The start of the process's command line, if the kernel's name for it `is_wanted`. Of any other
/// process this reads only one file.
pub(crate) fn command_if_named(
    files: &mut Files,
    pid: u32,
    is_wanted: impl Fn(&str) -> bool,
) -> Option<String> {
    if !is_wanted(&stat::read(files, pid)?.name) {
        return None;
    }
    read_command(files, pid)
}

fn age_s(files: &mut Files, start_ticks: u64) -> Option<f64> {
    let uptime = files.text("proc/uptime")?.split(' ').next()?;
    let start_s = start_ticks as f64 / clock_ticks_per_second() as f64;
    let age_s = uptime.parse::<f64>().ok()? - start_s;
    age_s.is_finite().then(|| age_s.max(0.0).floor())
}
