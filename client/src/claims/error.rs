//! The ways in which a store can fail.

use std::io;
use std::path::PathBuf;

/// Why claims or drains could not be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The user has no home.
    #[error("there is no directory for claims; set ROLLCALL_STATE_DIR")]
    NoDirectory,
    /// The system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// Its file system does not respond.
    #[error("{}: it does not respond", .0.display())]
    Hung(PathBuf),
    /// It belongs to this user.
    #[error("it belongs to the user {0}; only they or an admin can end it")]
    NotOwner(String),
    /// The service or NATS could not be asked, or has refused.
    #[error("{0}")]
    Remote(String),
}
