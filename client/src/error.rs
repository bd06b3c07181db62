//! The error that the library's callers see.

use std::io;

use rollcall_mapper::{MapError, NoFit};
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::printable;

use crate::claims::StoreError;
use crate::os::thread::ThreadError;

/// How many different reasons [`Error::with_reasons`] lists.
const MAX_REASONS: usize = 10;

/// Why there is no view of the nodes, or no placement.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request does not fit.
    #[error(transparent)]
    NoFit(#[from] NoFit),
    /// The scheduler failed, or its answer was wrong.
    #[error("the scheduler: {0}")]
    Scheduler(String),
    /// Other jobs kept claiming the room first, most lately on the node of this name.
    #[error("the job cannot be placed now: other jobs kept taking the room first, as on {0}")]
    Outbid(String),
    /// The claims could not be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The service or NATS could not be asked, or has refused.
    #[error("{0}")]
    Source(String),
    /// An argument, a variable or the config is wrong.
    #[error("{0}")]
    Usage(String),
    /// This process could not get a thread or a descriptor, or has lost a thread.
    #[error("{0}")]
    System(io::Error),
    /// The caller gave up; see [`interruptible`](crate::blocking::Client::interruptible).
    #[error("interrupted")]
    Interrupted,
    /// A [`Error::Source`] that trying again cannot mend, such as a wrong token. It has become one
    /// by the time that a caller of the library sees it.
    #[doc(hidden)]
    #[error("{0}")]
    LastingSource(String),
}

impl Error {
    /// The error's message. For a request that does not fit, a line follows for each of the first
    /// few reasons, with the nodes that it applies to.
    pub fn with_reasons(&self) -> String {
        let mut text = self.to_string();
        if let Self::NoFit(no_fit) = self {
            let rejected = no_fit.rejected.iter();
            let reasons = fold_by(rejected.map(|node| (&*node.name, node.reason())));
            for (names, reason) in reasons.into_iter().take(MAX_REASONS) {
                text += &format!("\n{names}: {}", printable(&reason));
            }
        }
        text
    }

    /// Whether a later try of the same request may succeed, though nobody changes the caller's
    /// arguments or rights.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            // A refusal that rejects no node had no nodes to try, and waiting brings none.
            Self::NoFit(no_fit) => !no_fit.is_never() && !no_fit.rejected.is_empty(),
            Self::Store(error) => error.may_pass(),
            Self::Outbid(_) | Self::Source(_) | Self::System(_) => true,
            Self::Scheduler(_) | Self::Usage(_) | Self::Interrupted | Self::LastingSource(_) => {
                false
            }
        }
    }

    /// The error as the library's callers see it.
    pub(crate) fn into_public(self) -> Self {
        match self {
            Self::LastingSource(message) => Self::Source(message),
            other => other,
        }
    }

    /// The failure of work that was given to another thread.
    pub(crate) fn of_thread(error: ThreadError) -> Self {
        Self::System(io::Error::other(error))
    }

    /// The failure of a scheduler that has lost each race for the nodes that it chose.
    pub(crate) fn of_choices_taken() -> Self {
        Self::Scheduler("others kept claiming the nodes that it chose".into())
    }

    /// Wraps a failed call to the service or to NATS, of which it is known whether it may pass.
    pub(crate) fn of_call(cause: &impl std::error::Error, may_pass: bool) -> Self {
        if may_pass {
            Self::Source(cause.to_string())
        } else {
            Self::LastingSource(cause.to_string())
        }
    }

    /// Wraps a failure of the service or of NATS.
    pub(crate) fn of_source(cause: impl std::error::Error) -> Self {
        Self::Source(cause.to_string())
    }

    /// Wraps what is wrong with an argument, a variable or the config.
    pub(crate) fn of_usage(cause: impl std::error::Error) -> Self {
        Self::Usage(cause.to_string())
    }

    /// Wraps a failure to map with a scheduler.
    pub(crate) fn of_mapping(error: MapError) -> Self {
        match error {
            MapError::NoFit(no_fit) => Self::NoFit(no_fit),
            MapError::Scheduler(cause) => Self::Scheduler(cause),
            other => Self::Scheduler(other.to_string()),
        }
    }
}
