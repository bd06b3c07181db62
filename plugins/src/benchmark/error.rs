//! The ways in which a benchmark can fail.

use std::io;

use rollcall_schemas::text::Bytes;

/// Why a benchmark gave no figure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BenchError {
    /// The kernel's check of its own result failed. The message starts with the words by which any
    /// plug-in reports that to its host.
    #[error("wrong result: {0}; suspect the processor or the memory")]
    WrongResult(&'static str),
    /// The run needs more memory than it may take. A smaller run would measure the caches.
    #[error("it needs {0} of memory, which is over half of what is free")]
    TooLittleMemory(Bytes),
    /// The system refused something.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: String,
        /// The system's error.
        cause: io::Error,
    },
}

impl BenchError {
    pub(super) fn system(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::System {
            action: action.into(),
            cause: cause.into(),
        }
    }
}
