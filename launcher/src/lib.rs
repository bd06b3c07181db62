//! Starts, watches and signals the ranks of a job.
//!
//! A [`Launcher`] has a link to a supervisor on each node, which is [`supervise`] in another process. An attempt has
//! two steps: each supervisor says whether it could start its ranks, and only if all can, they do.

mod attempt;
mod console;
mod crew;
mod escort;
mod family;
mod input;
mod job;
mod ladder;
mod launcher;
mod outcome;
mod signals;
mod supervisor;
mod tally;
mod wire;

pub use job::Job;
pub use launcher::Launcher;
pub use outcome::{Attempt, Cause, Outcome, RankReport, Verdict};
pub use signals::{Signal, SignalError, Signals};

// `rollcall-client` turns a placement into a `Part` and a `Route` for each node, and the `rollcall`
// program calls `supervise` when it runs as a node's agent. Library users need neither.
#[doc(hidden)]
pub use {job::Part, job::Route, supervisor::supervise};
