//! The terms on which a claim is held, and how its renewals go.

use std::time::{Duration, Instant};

use rollcall_support::text::excerpt;

use super::error::StoreError;

const JOB_LEASE: Duration = Duration::from_secs(60);
const MAX_NOTE_CHARS: usize = 200;

/// What is done to a claim.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Renew,
    Release,
}

/// The outcome of one try to renew a claim.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Renewal<'a> {
    /// The claim lasts for its whole lease from this instant, at which the try began.
    Succeeded(Instant),
    /// The store could not be changed. Another try follows.
    Failed(&'a StoreError),
}

/// How long a claim lasts, and what it is for.
#[derive(Debug, Clone)]
pub struct Lease {
    pub(crate) time: Duration,
    pub(crate) is_for_a_job: bool,
    /// Whether the job has yet to ask its nodes for the claim.
    pub(crate) is_bound_for_nodes: bool,
    pub(crate) note: Option<String>,
}

impl Lease {
    /// The longest that a claim lasts unless it is renewed.
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);

    /// A lease for a job that may start at any time within `time`.
    pub fn lasting(time: Duration) -> Self {
        Self {
            time: time.min(Self::LONGEST),
            is_for_a_job: false,
            is_bound_for_nodes: false,
            note: None,
        }
    }

    /// A lease for a job that starts now. It lasts a minute, so keep the claim with
    /// [`Store::hold`](crate::store::Store::hold).
    pub fn for_a_job() -> Self {
        Self {
            is_for_a_job: true,
            ..Self::lasting(JOB_LEASE)
        }
    }

    /// Says what the claim is for, to whoever lists the claims.
    pub fn note(mut self, note: &str) -> Self {
        self.note = Some(excerpt(note, MAX_NOTE_CHARS));
        self
    }

    /// Makes the claim pending until [`Store::confirm`](crate::store::Store::confirm) says that its
    /// nodes have agreed.
    pub(crate) fn bound_for_nodes(mut self) -> Self {
        self.is_bound_for_nodes = true;
        self
    }
}
