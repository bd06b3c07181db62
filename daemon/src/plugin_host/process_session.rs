//! Finds the processes in a child's session, and adds up what they use.

use std::collections::HashSet;

use procfs::FromRead;
use procfs::process::Stat;
use rustix::process::Pid;

/// A child that leads a session, and all that it has started. Children run on this machine, so
/// this reads the real /proc, whatever root the daemon has.
pub(crate) struct ProcessSession {
    leader: i32,
    /// Processes that were seen in other sessions. None of them can join this one, so each is read
    /// only once.
    outsiders: HashSet<i32>,
}

/// What the members of a session use together.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// This includes the time of members that have ended, if another member waited for them.
    pub(crate) cpu_ticks: u64,
    pub(crate) rss_bytes: u64,
}

impl ProcessSession {
    pub(crate) fn led_by(leader: Pid) -> Self {
        Self {
            leader: leader.as_raw_pid(),
            outsiders: HashSet::new(),
        }
    }

    /// Whether the leader's process group has a member that is not a zombie.
    pub(super) fn has_living_group(&mut self) -> bool {
        self.members()
            .iter()
            .any(|stat| stat.pgrp == self.leader && stat.state != 'Z')
    }

    pub(crate) fn usage(&mut self) -> Usage {
        let mut usage = Usage::default();
        for stat in self.members() {
            let children_ticks = u64::try_from(stat.cutime + stat.cstime).unwrap_or(0);
            usage.cpu_ticks += stat.utime + stat.stime + children_ticks;
            usage.rss_bytes += stat.rss * procfs::page_size();
        }
        usage
    }

    /// This is called many times a second while a benchmark runs. `procfs::all_processes` would
    /// open the directory of every outsider each time.
    fn members(&mut self) -> Vec<Stat> {
        let mut members = Vec::new();
        for pid in all_pids() {
            if self.outsiders.contains(&pid) {
                continue;
            }
            match Stat::from_file(format!("/proc/{pid}/stat")) {
                Ok(stat) if stat.session == self.leader => members.push(stat),
                Ok(_) => {
                    self.outsiders.insert(pid);
                }
                // The process has ended since it was listed.
                Err(_) => {}
            }
        }
        members
    }
}

fn all_pids() -> Vec<i32> {
    let Ok(entries) = std::fs::read_dir("/proc") else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}
