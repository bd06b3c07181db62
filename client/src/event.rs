//! What a client reports while it works.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_launcher::Attempt;
use rollcall_mapper::{NoFit, Placement};

use crate::claims::StoreError;
use crate::error::Error;
use crate::sweep_event::SweepEvent;

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Progress or a warning for a person; see [`Client::observe`](crate::Client::observe).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Some files of the store were ignored. Each line names a file and says why.
    Unreadable(&'a [String]),
    /// The request does not fit now, and the client goes on trying for this much longer.
    Waiting(&'a NoFit, Duration),
    /// The store, the service or NATS has failed in a way that may pass, and the client goes on
    /// trying for this much longer.
    WaitingAfterError(&'a Error, Duration),
    /// The attempt with this number, counted from 1, is about to start on this placement.
    Placed(u32, &'a Placement),
    /// The attempt's ranks on other nodes are left to `srun`, since this is a Slurm job.
    LeftToSrun,
    /// An attempt has ended.
    Ended(&'a Attempt),
    /// Another attempt follows after a pause.
    #[non_exhaustive]
    Retrying {
        /// The number of the next attempt.
        number: u32,
        /// How many attempts there may be, counting the first.
        most: u32,
        /// The time until the next attempt.
        pause: Duration,
        /// Whether the pause is for ranks on a lost node to end.
        awaits_ranks: bool,
    },
    /// The claim was released or has expired, and the job goes on without it.
    ClaimLost,
    /// The store's record of the claim was released or has expired. The job's nodes still hold it.
    ClaimLeftToNodes,
    /// Only the store holds the job's claim on these nodes, so it binds only the store's users.
    #[non_exhaustive]
    ClaimedOnlyInStore {
        /// The nodes' names.
        nodes: &'a [String],
        /// Why they hold no claim.
        reason: &'a str,
    },
    /// The claim could not be released, and expires within a minute.
    ClaimLeft(&'a StoreError),
    /// The claim could not be renewed. It is tried again, and expires unless a try succeeds.
    RenewalFailed(&'a StoreError),
    /// Something has happened in a sweep.
    Sweep(SweepEvent<'a>),
    /// A store that the caller has named did not exist, and has been created in this directory.
    StoreCreated(&'a Path),
    /// Inside a Slurm job, Slurm has not told what the job holds, for this reason. Its cores and
    /// memory are taken from its variables, and its GPUs on other nodes are unknown.
    SlurmSilent(&'a str),
    /// The job's processes start. These are the nodes of its attempt, or all that a sweep has had.
    #[doc(hidden)]
    Started(&'a [String]),
    /// A node is sent the files of the working directory that it lacks.
    #[doc(hidden)]
    SendingFiles {
        node: &'a str,
        files: u64,
        bytes: u64,
    },
    /// The job has started, and its node keeps it from now on.
    #[doc(hidden)]
    HandedOver { node: &'a str, ends_at_logout: bool },
    /// A port of this machine leads to one of a node.
    #[doc(hidden)]
    Forwarding {
        local: u16,
        node: &'a str,
        remote: u16,
    },
    /// A connection could not be passed on. Of a series of failures, only the first is reported.
    #[doc(hidden)]
    ForwardFailed {
        node: &'a str,
        remote: u16,
        reason: &'a str,
    },
}
