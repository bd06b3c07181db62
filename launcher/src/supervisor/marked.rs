//! The processes that another launcher has started for a job, known by a word in their variables or arguments.

use std::os::unix::fs::MetadataExt;

use super::charge::Charge;
use super::link::Notices;
use super::processes::{self, Process};
use crate::signals::Signal;
use crate::wire::Notice;

/// One of these tells a rank from its launcher's own processes.
const RANK_VARIABLES: [&[u8]; 3] = [b"OMPI_COMM_WORLD_RANK=", b"PMIX_RANK=", b"PMI_RANK="];

pub(super) struct Marked {
    mark: String,
    notices: Notices,
    had_ranks: bool,
    /// Until then, the launcher's own processes are left to the launcher.
    is_orphaned: bool,
}

/// This user's ranks, and `with_others` their launcher's own processes; each with whether it is a rank. An ssh may carry
/// the sessions of other jobs, and ends by itself.
pub(crate) fn find(mark: &str, with_others: bool) -> Vec<(Process, bool)> {
    let (has_mark, uid) = (
        |text: &[u8]| memchr::memmem::find(text, mark.as_bytes()).is_some(),
        nix::unistd::geteuid().as_raw(),
    );
    let is_ours = |it: &Process| {
        std::fs::metadata(format!("/proc/{}", it.id)).is_ok_and(|about| about.uid() == uid)
    };
    let classify = |process: Process| {
        let read = |file| std::fs::read(format!("/proc/{}/{file}", process.id)).unwrap_or_default();
        let variables = read("environ");
        let has_rank = |entry: &[u8]| RANK_VARIABLES.iter().any(|name| entry.starts_with(name));
        let is_marked = has_mark(&variables);
        let is_rank = is_marked && variables.split(|byte| *byte == 0).any(has_rank);
        (is_rank || with_others && (is_marked || has_mark(&read("cmdline"))))
            .then_some((process, is_rank))
    };
    processes::all()
        .filter(|process| process.name != b"ssh")
        .filter(is_ours)
        .filter_map(classify)
        .collect()
}

impl Marked {
    pub(super) fn new(mark: String, notices: Notices) -> Self {
        Self {
            mark,
            notices,
            had_ranks: false,
            is_orphaned: false,
        }
    }

    fn find(&mut self) -> Vec<(i32, bool)> {
        let found = find(&self.mark, self.is_orphaned);
        self.had_ranks |= found.iter().any(|(_, is_rank)| *is_rank);
        found
            .into_iter()
            .map(|(process, is_rank)| (process.id, is_rank))
            .collect()
    }
}

impl Charge for Marked {
    fn orphan(&mut self) {
        self.is_orphaned = true;
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.find()
            .into_iter()
            .filter(|(_, is_rank)| *is_rank)
            .for_each(|(id, _)| signal.send(id));
    }

    /// While there are ranks, their launcher is spared, since it would kill them without any grace.
    fn signal_all(&mut self, signal: Signal) {
        let found = self.find();
        let is_for_all = signal == Signal::KILL || found.iter().all(|(_, is_rank)| !is_rank);
        found
            .into_iter()
            .filter(|(_, is_rank)| *is_rank || is_for_all)
            .for_each(|(id, _)| signal.send(id));
    }

    fn finish_if_gone(&mut self) -> bool {
        let is_gone = self.find().is_empty();
        if is_gone {
            self.notices.send(Notice::Gone {
                had_ranks: self.had_ranks,
            });
            self.notices.send(Notice::Done);
        }
        is_gone
    }
}
