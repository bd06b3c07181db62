//! Why a source has no value.

use std::io::{self, ErrorKind};

use rollcall_claims::on_node;
use rollcall_schemas::model::{Unavailable, UnavailableCode};

/// Why a source has no value. Each path is relative to the root.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("/{path}: {cause}")]
    Io { path: String, cause: io::Error },
    /// Nothing in the file at this path could be parsed.
    #[error("/{0}: not in the kernel's format")]
    Format(&'static str),
    /// The daemon itself is out of descriptors or memory.
    #[error("the daemon could not open a file: {0}")]
    OutOfResources(io::Error),
    /// The cgroup file at this path holds a limit that could not be parsed.
    #[error("/{0}: not a limit that can be understood")]
    Limit(String),
    #[error("the cgroup {0}, which the config names, does not exist")]
    NoCgroup(String),
    #[error("more than the limit of {0} users have a slice of their own")]
    TooManyUsers(usize),
    #[error(transparent)]
    Claims(#[from] on_node::ReadError),
    #[error("the daemon could not start a thread for it, or its reader crashed")]
    Lost,
    /// The pass must be done again on a helper thread.
    #[error("it would have to wait")]
    WouldBlock,
}

impl ReadError {
    pub(super) fn io(path: &str, cause: io::Error) -> Self {
        Self::Io {
            path: path.trim_start_matches('/').into(),
            cause,
        }
    }

    /// The `<unavailable>` element that reports this error for `source`.
    pub(crate) fn gap(&self, source: &str) -> Unavailable {
        Unavailable::new(source, UnavailableCode::Failed, self.to_string())
    }

    /// Whether the message may tell who runs what, as the name of a claim's socket does.
    pub(crate) fn is_personal(&self) -> bool {
        use on_node::ReadError::{Name, Socket};
        matches!(self, Self::Claims(Name { .. } | Socket { .. }))
    }

    /// Whether this machine lacks the file, as opposed to having one that is broken.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if means_absent(cause))
    }
}

/// Whether `error` says that a file is not there. A kernel feature that is switched off counts too.
pub(super) fn means_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::Unsupported
    )
}
