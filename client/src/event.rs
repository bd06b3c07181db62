//! What a client tells while it works.

use std::sync::Arc;
use std::time::Duration;

use rollcall_launcher::Attempt;
use rollcall_mapper::{NoFit, Placement};

use crate::store::StoreError;

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// What a person may want to hear of; see [`Client::observe`](crate::Client::observe).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// These files of the store count for nothing, each with why.
    Unreadable(&'a [String]),
    /// The request does not fit now, and is tried for this much longer.
    Waiting(&'a NoFit, Duration),
    /// The attempt of this number, from 1, is about to start here.
    Placed(u32, &'a Placement),
    /// Its ranks on other nodes are left to `srun`, since this is a Slurm job.
    LeftToSrun,
    /// It has ended.
    Ended(&'a Attempt),
    /// The next attempt, of at most `most`, follows after a pause.
    #[non_exhaustive]
    Retrying {
        /// Its number.
        number: u32,
        /// The first, and all retries.
        most: u32,
        /// Until then.
        pause: Duration,
        /// Whether the pause is for ranks on a lost node to end.
        awaits_ranks: bool,
    },
    /// The claim was released or has expired, and the job goes on without it.
    ClaimLost,
    /// The claim could not be released, and expires within a minute.
    ClaimLeft(&'a StoreError),
}
