//! The terms on which a claim is held.

use std::time::Duration;

/// What is done to a claim.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Renew,
    Release,
}

/// How long a claim lasts, and what it is for.
#[derive(Debug, Clone)]
pub struct Lease {
    pub(crate) time: Duration,
    pub(crate) is_for_a_job: bool,
    pub(crate) note: Option<String>,
}

impl Lease {
    /// The longest that a claim lasts unless it is renewed.
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);

    /// For a job that may start at any time within this.
    pub fn lasting(time: Duration) -> Self {
        Self {
            time: time.min(Self::LONGEST),
            is_for_a_job: false,
            note: None,
        }
    }

    /// For a job that starts now. It lasts a minute, so keep it with
    /// [`Store::hold`](crate::store::Store::hold).
    pub fn for_a_job() -> Self {
        Self {
            is_for_a_job: true,
            ..Self::lasting(Duration::from_secs(60))
        }
    }

    /// Says what it is for, to whoever lists the claims.
    pub fn note(self, note: &str) -> Self {
        Self {
            note: Some(rollcall_support::text::excerpt(note, 200)),
            ..self
        }
    }
}
