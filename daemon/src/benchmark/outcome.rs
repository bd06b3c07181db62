//! What comes of running one benchmark for a user.

use std::path::PathBuf;

use rollcall_schemas::model::{Benchmark, Unavailable};

use crate::plugin_host::store::HistoryError;

/// What came of a [`Step`](super::Step).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The figures that were measured, whether or not they were stored.
    pub results: Vec<Benchmark>,
    /// The file in which they were stored.
    pub stored_in: Option<PathBuf>,
    /// What went wrong.
    pub problems: Vec<Problem>,
    /// Whether a built-in suite gave no figure for the whole node, because this process may use
    /// fewer cores than the node offers.
    pub was_confined: bool,
}

/// Something that went wrong in a [`Step`](super::Step).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The benchmark gave no figures. A wrong result shows in [`Unavailable::fault`].
    #[error("{0}")]
    Failed(Unavailable),
    /// The benchmark gave figures, but not all. A wrong result shows in [`Unavailable::fault`].
    #[error("{}", .0.reason.as_deref().unwrap_or_default())]
    Incomplete(Unavailable),
    /// Under [`Plan::if_idle`](super::Plan::if_idle), the benchmark did not start or was stopped, since the node has
    /// other work. Further steps are likely to end the same way.
    #[error("the node is not idle: {}", other_work(*other_cpus, *is_claimed))]
    #[non_exhaustive]
    Busy {
        /// The CPUs' worth of that work. It is 0 if the work showed only by its claim.
        other_cpus: f64,
        /// Whether the work showed by a job's claim on the node.
        is_claimed: bool,
    },
    /// A GPU was left alone, or its benchmark was stopped, since the card is claimed or has work.
    #[error("{benchmark} is not measured: {reason}")]
    #[non_exhaustive]
    GpuBusy {
        /// The benchmark's name, such as `gpu0`.
        benchmark: String,
        /// What shows that the card is not free.
        reason: String,
    },
    /// A GPU cannot be measured on this machine, as when OpenCL is missing. This is no failure of a
    /// plan with the default suites. Any other plan gets [`Problem::Failed`] in its place.
    #[error("{benchmark} is not measured: {reason}")]
    #[non_exhaustive]
    GpuSkipped {
        /// The benchmark's name, such as `gpu0`.
        benchmark: String,
        /// What is missing.
        reason: String,
    },
    /// Other work spoilt the figures, so they were not stored.
    /// [`Plan::force`](super::Plan::force) stores them.
    #[error(
        "{benchmark} is not stored, since other work used {other_cpus:.1} CPUs beside it; \
         --force stores it"
    )]
    #[non_exhaustive]
    Disturbed {
        /// The benchmark's name.
        benchmark: String,
        /// The CPUs' worth of that work.
        other_cpus: f64,
    },
    /// The figures could not be stored.
    #[error("{benchmark} is not stored: {cause}")]
    #[non_exhaustive]
    NotStored {
        /// The benchmark's name.
        benchmark: String,
        /// What kept them from being stored.
        cause: HistoryError,
    },
}

fn other_work(other_cpus: f64, is_claimed: bool) -> String {
    if is_claimed {
        "a job holds a claim on it".into()
    } else {
        format!("other work used {other_cpus:.1} CPUs")
    }
}
