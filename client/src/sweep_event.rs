//! What a sweep reports while it runs.

use std::ffi::OsString;
use std::time::Duration;

use rollcall_launcher::{Cause, Outcome};
use rollcall_mapper::Placement;

use crate::error::Error;

/// Progress or a warning of a sweep; see [`Client::observe`](crate::Client::observe).
#[derive(Debug)]
#[non_exhaustive]
pub enum SweepEvent<'a> {
    /// How far the sweep has come. This is told a few times a second.
    Progress(&'a Progress),
    /// The sweep takes its first room, with a rank for each task that is about to start.
    Placed(&'a Placement),
    /// An attempt of a task has ended.
    #[non_exhaustive]
    Ended {
        /// How it has ended.
        attempt: &'a TaskAttempt,
        /// If the task runs again: the least time until it does.
        again_in: Option<Duration>,
    },
    /// No task runs, since there is no room for this reason.
    Waiting(&'a Error),
    /// No task runs, since those of a sweep with the same logs are still being stopped.
    AwaitingEarlierSweep,
    /// Tasks fail at once on this node or card, so it gets few of them until the cause is clear.
    Suspected(&'a str),
    /// A node or a card gets no more tasks.
    SetAside(&'a SetAside),
    /// No more tasks start, for this reason. Those that run go on.
    Abandoned(&'a str),
}

/// The numbers of a sweep's tasks in each state.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// All tasks, if the length of the list is known yet.
    pub total: Option<u64>,
    /// Those that had succeeded before the sweep was resumed.
    pub skipped: u64,
    /// Those that run now.
    pub running: u64,
    /// Those that have exited with 0.
    pub succeeded: u64,
    /// Those that have failed, and do not run again.
    pub failed: u64,
}

/// One run of a task, which has ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TaskAttempt {
    /// The task's number, from 1.
    pub task: u64,
    /// The task's values.
    pub values: Vec<OsString>,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// The node that it ran on.
    pub node: String,
    /// How it ended.
    pub outcome: Outcome,
    /// The exit code that it stands for, as in a [`RankReport`](crate::run::RankReport).
    pub code: Option<u8>,
    /// How it ended, for a person.
    pub reason: String,
    /// How long it ran.
    pub duration: Duration,
}

/// A node, or some of its cards, that a sweep has stopped using.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetAside {
    /// The node's name.
    pub node: String,
    /// The UUIDs of the cards. If there are none, the whole node is meant.
    pub gpus: Vec<String>,
    /// Why, for a person.
    pub reason: String,
    /// Why the node could start no task, if it could not.
    pub cause: Option<Cause>,
}

impl TaskAttempt {
    /// Whether it has exited with 0.
    pub fn has_succeeded(&self) -> bool {
        self.outcome == Outcome::Exited && self.code == Some(0)
    }
}

impl Progress {
    /// The tasks that have neither succeeded nor failed for good, if the list's length is known.
    pub fn left(&self) -> Option<u64> {
        let settled = self.skipped + self.succeeded + self.failed;
        Some(self.total?.saturating_sub(settled))
    }
}
