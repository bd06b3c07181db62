//! Finds a user's detached jobs and unfetched results on the nodes, and acts on them.
#![allow(missing_docs)]

mod acting;
mod finding;
mod known;

pub use rollcall_spool::JobState;

pub use self::acting::{ActionError, LogReader, LogStep};
pub use self::finding::{Jobs, Unasked};
pub use self::known::{KnownJob, NameError};
