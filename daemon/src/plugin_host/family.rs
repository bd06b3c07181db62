//! The processes of a child's session, and what they use.

use std::collections::HashSet;

use rustix::process::Pid;

use crate::read::files::Files;
use crate::read::parse::{number, words};
use crate::read::sources::pids::split_at_name;

pub(crate) struct Family {
    leader: u64,
    /// Children run on this machine, whatever the root.
    files: Files,
    strangers: HashSet<u32>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) cpu_ticks: u64,
    pub(crate) rss_bytes: u64,
    has_living_group: bool,
}

impl Family {
    pub(crate) fn of(leader: Pid) -> Self {
        Self {
            leader: leader.as_raw_pid() as u64,
            files: Files::new("/".as_ref()),
            strangers: HashSet::new(),
        }
    }

    /// Whether the leader's process group has a member that is no zombie.
    pub(crate) fn has_living_group(&mut self) -> bool {
        self.usage().has_living_group
    }

    /// The CPU time includes that of the members that others have waited for.
    pub(crate) fn usage(&mut self) -> Usage {
        let mut usage = Usage::default();
        for pid in self.files.numbered("proc", "").unwrap_or_default() {
            if self.strangers.contains(&pid) {
                continue;
            }
            let Some((_, stat)) = self
                .files
                .read(&format!("proc/{pid}/stat"))
                .ok()
                .and_then(split_at_name)
            else {
                continue;
            };
            // proc(5) counts from 1, with the pid and the name.
            let field = |number_in_manual: usize| {
                words(stat)
                    .nth(number_in_manual - 3)
                    .and_then(number)
                    .unwrap_or(0)
            };
            if field(6) != self.leader {
                self.strangers.insert(pid);
                continue;
            }
            usage.cpu_ticks += (14..=17).map(field).sum::<u64>();
            usage.rss_bytes += field(24) * rustix::param::page_size() as u64;
            usage.has_living_group |= field(5) == self.leader && !stat.starts_with(b" Z");
        }
        usage
    }
}
