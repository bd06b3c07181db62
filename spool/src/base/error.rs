//! Why something could not be copied, kept or read.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rollcall_schemas::text::Bytes;
use rollcall_support::os::error_text;
use rollcall_support::text::excerpt;

use super::path::TreePath;

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("{}: {}", excerpt(&path.to_string_lossy(), 300), error_text(cause))]
    File { path: PathBuf, cause: io::Error },
    #[error("there is no home to keep the job's files in: neither HOME nor XDG_STATE_HOME is set")]
    NoHome,
    #[error(
        "the working directory holds {size}, above the limit of {limit}; its largest parts are \
         {largest}; name them in .gitignore or .rollcallignore, or raise --sync-limit"
    )]
    TooLarge {
        size: Bytes,
        limit: Bytes,
        largest: String,
    },
    #[error(
        "the working directory holds more than {limit} files; most of those seen are in {largest}; \
         name them in .gitignore or .rollcallignore"
    )]
    TooManyFiles { limit: usize, largest: String },
    #[error("--chdir {0}: no such directory is among the files that are copied")]
    NoStartDirectory(TreePath),
    #[error("its link {}", describe_break(.0))]
    Link(io::Error),
    #[error("it has sent {0}")]
    Garbled(&'static str),
    /// The node's own words for one of the other errors.
    #[error("{}", excerpt(.0, 500))]
    OnNode(String),
}

fn describe_break(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            "stands still; the network may be down, or a file system may hang there"
        }
        _ => "closed",
    }
}

/// Adds to an error of the system which file it concerns.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, SpoolError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, SpoolError> {
        self.map_err(|cause| SpoolError::File {
            path: path.into(),
            cause,
        })
    }
}
