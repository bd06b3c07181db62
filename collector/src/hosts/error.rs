//! Why a host list was refused.

use rollcall_schemas::nodeset::NodesetError;
use rollcall_support::text::excerpt;

/// How much of a wrong entry a message quotes.
const QUOTED_CHARS: usize = 60;

/// Why a host list was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// A range is wrong, or the list is too long.
    #[error(transparent)]
    Nodeset(#[from] NodesetError),
    /// An entry is wrong.
    #[error("'{entry}': {cause}")]
    Entry {
        /// The entry, as it was written.
        entry: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A line of a host file is wrong.
    #[error("line {line}: {cause}")]
    Line {
        /// The line's number, from 1.
        line: usize,
        /// What is wrong with it.
        cause: Box<HostError>,
    },
}

impl HostError {
    pub(super) fn entry(entry: &str, cause: impl ToString) -> Self {
        Self::Entry {
            entry: excerpt(entry, QUOTED_CHARS),
            cause: cause.to_string(),
        }
    }

    /// The error of a list that `text` has made too long.
    pub(super) fn too_many(text: &str) -> Self {
        NodesetError::TooMany(excerpt(text, QUOTED_CHARS)).into()
    }

    /// Adds the number of the line in which the error lies.
    pub(super) fn at_line(self, line: usize) -> Self {
        let cause = Box::new(self);
        Self::Line { line, cause }
    }
}
