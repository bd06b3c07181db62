//! The processes of this node, from /proc.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::libc;
use procfs::ProcResult;
use procfs::process::{Process, Stat, all_processes};

/// Whether a process has anything left to stop. A zombie counts while its other threads run.
fn is_alive(stat: &Stat) -> bool {
    stat.state != 'Z' || stat.num_threads != 1
}

/// The processes that are alive. A process that ends during the scan is skipped.
///
/// Each `Process` holds a descriptor, so a caller should not collect them.
pub(crate) fn all() -> impl Iterator<Item = (Process, Stat)> {
    all_processes().into_iter().flatten().filter_map(|process| {
        let process = process.ok()?;
        let stat = process.stat().ok()?;
        is_alive(&stat).then_some((process, stat))
    })
}

/// The process with this id, if it is alive.
pub(crate) fn if_alive(id: i32) -> Option<Stat> {
    Process::new(id).ok()?.stat().ok().filter(is_alive)
}

/// The children of this process for which `is_wanted` holds, and all their descendants.
pub(crate) fn descendants(is_wanted: impl Fn(&Stat) -> bool) -> Vec<Stat> {
    // A look at all processes of a large node takes many milliseconds, and is mostly needless.
    if own_children().is_ok_and(|children| !children.iter().any(&is_wanted)) {
        return Vec::new();
    }
    let mut children_of = HashMap::<i32, Vec<Stat>>::new();
    for (_, stat) in all() {
        children_of.entry(stat.ppid).or_default().push(stat);
    }

    let own_pid = std::process::id() as i32;
    let mut found = children_of.remove(&own_pid).unwrap_or_default();
    found.retain(is_wanted);
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children_of.remove(&parent.pid).unwrap_or_default());
        visited += 1;
    }
    found
}

/// Whether this process may have a child whose id is not `is_known`. This is much quicker than
/// [`descendants`].
pub(crate) fn may_have_other_child(is_known: impl Fn(i32) -> bool) -> bool {
    let Ok(ids) = std::fs::read_to_string("/proc/thread-self/children") else {
        return true;
    };
    let mut ids = ids.split_whitespace();
    !ids.all(|id| id.parse().is_ok_and(&is_known))
}

/// The main thread's children, which include the orphans that this process has adopted. Zombies are
/// among them, since their own children may have been adopted only after the list was read.
fn own_children() -> ProcResult<Vec<Stat>> {
    let ids = Process::myself()?.task_main_thread()?.children()?;
    let children = ids.into_iter().map(|id| Process::new(id as i32)?.stat());
    children.collect()
}

/// The value of a variable in the environment that a process was started with.
pub(crate) fn variable(id: i32, name: &str) -> Option<OsString> {
    let mut variables = Process::new(id).ok()?.environ().ok()?;
    variables.remove(OsStr::new(name))
}

/// A child of this process that has ended.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exit {
    pub(crate) id: i32,
    pub(crate) status: ExitStatus,
}

/// Reaps one child that has ended, if there is one. nix's `waitpid` will not do, since it loses a
/// child that a real-time signal has killed.
#[allow(unsafe_code)]
pub(crate) fn reap() -> Option<Exit> {
    let mut status = 0;
    // SAFETY: the pointer is to a local that outlives the call.
    let id = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    let status = ExitStatus::from_raw(status);
    (id > 0).then_some(Exit { id, status })
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    fn stat(state: char, threads: u32) -> Stat {
        let rest = " 0".repeat(32);
        let line =
            format!("7 (a) Z 1 (b) {state} 5 6 0 0 0 0 0 0 0 0 0 0 0 0 20 0 {threads}{rest}");
        Stat::from_read(line.as_bytes()).unwrap()
    }

    #[test]
    fn a_name_may_hold_anything_and_a_zombie_counts_while_it_has_threads() {
        let sleeping = stat('S', 1);
        assert_eq!(sleeping.comm, "a) Z 1 (b");
        assert_eq!([sleeping.pid, sleeping.ppid, sleeping.pgrp], [7, 5, 6]);
        assert!(is_alive(&sleeping));
        assert!(is_alive(&stat('Z', 2)));
        assert!(!is_alive(&stat('Z', 1)));
    }
}
