//! The processes that another launcher has started for a job, known by a word in their variables or arguments.

use std::os::unix::fs::MetadataExt;

use memchr::memmem::find;

use super::link::Notices;
use super::{Charge, processes};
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

impl Marked {
    pub(super) fn new(mark: String, notices: Notices) -> Self {
        Self { mark, notices, had_ranks: false, is_orphaned: false }
    }

    /// Each with whether it is a rank. An ssh may carry the sessions of others, and ends by itself.
    fn find(&mut self) -> Vec<(i32, bool)> {
        let (mark, uid) = (self.mark.as_bytes(), nix::unistd::geteuid().as_raw());
        let is_ours =
            |id: &i32| std::fs::metadata(format!("/proc/{id}")).is_ok_and(|about| about.uid() == uid);
        let classify = |id: i32| {
            let read = |file| std::fs::read(format!("/proc/{id}/{file}")).unwrap_or_default();
            let variables = read("environ");
            let has_rank = |entry: &[u8]| RANK_VARIABLES.iter().any(|name| entry.starts_with(name));
            let is_marked = find(&variables, mark).is_some();
            let is_rank = is_marked && variables.split(|byte| *byte == 0).any(has_rank);
            (is_rank || self.is_orphaned && (is_marked || find(&read("cmdline"), mark).is_some()))
                .then_some((id, is_rank))
        };
        let ids = processes::all().filter(|process| process.name != b"ssh").map(|process| process.id);
        let found: Vec<_> = ids.filter(is_ours).filter_map(classify).collect();
        self.had_ranks |= found.iter().any(|(_, is_rank)| *is_rank);
        found
    }
}

impl Charge for Marked {
    fn orphan(&mut self) {
        self.is_orphaned = true;
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.find().into_iter().filter(|(_, is_rank)| *is_rank).for_each(|(id, _)| signal.send(id));
    }

    /// While there are ranks, their launcher is spared, since it would kill them without any grace.
    fn signal_all(&mut self, signal: Signal) {
        let found = self.find();
        let is_for_all = signal == Signal::KILL || found.iter().all(|(_, is_rank)| !is_rank);
        found.into_iter().filter(|(_, is_rank)| *is_rank || is_for_all).for_each(|(id, _)| signal.send(id));
    }

    fn finish_if_gone(&mut self) -> bool {
        let is_gone = self.find().is_empty();
        if is_gone {
            self.notices.send(Notice::Gone { had_ranks: self.had_ranks });
            self.notices.send(Notice::Done);
        }
        is_gone
    }
}
