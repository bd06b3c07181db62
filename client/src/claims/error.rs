//! The ways in which a store can fail.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use rollcall_support::text::counted;

/// Why claims or drains could not be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The user has no home.
    #[error("there is no directory for claims; set ROLLCALL_CLAIMS_DIR")]
    NoDirectory,
    /// The system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// The store's file system does not respond.
    #[error("{}: it does not respond", .0.display())]
    Hung(PathBuf),
    /// The claim or drain belongs to this user.
    #[error("it belongs to the user {0}; only they or an admin can end it")]
    NotOwner(String),
    /// The service or NATS could not be asked, or has refused.
    #[error("{0}")]
    Remote(String),
    /// A claim or drain cannot be read. It may hold any node, so nothing is granted.
    #[error(
        "{}: {cause}{}; nothing is granted until it can be read, or is removed",
        path.display(),
        and_others(*.others)
    )]
    #[non_exhaustive]
    Unreadable {
        /// The file of the claim or drain.
        path: PathBuf,
        /// Why the file cannot be read.
        cause: io::Error,
        /// How many other files cannot be read.
        others: usize,
    },
    /// A store that must exist does not, as when its file system is not mounted.
    #[error(
        "{}: the store that {named_by} names does not exist; mount or create it",
        path.display()
    )]
    #[non_exhaustive]
    Missing {
        /// The store's directory.
        path: PathBuf,
        /// The variable or the key of the config that names the directory.
        named_by: &'static str,
    },
    /// The caller has not got its turn at the store's lock.
    #[error(
        "{}: others have kept it locked for {} s; it is held by {holder}",
        path.display(),
        waited.as_secs()
    )]
    #[non_exhaustive]
    Locked {
        /// The lock's file.
        path: PathBuf,
        /// How long the caller has waited.
        waited: Duration,
        /// The process that has the lock, in words.
        holder: String,
    },
    /// The config, which may name the store, cannot be read.
    #[error("cannot tell where claims are kept: {0}")]
    Config(String),
}

impl StoreError {
    /// Whether a later try may succeed, so that a caller who waits should go on.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::NoDirectory | Self::NotOwner(_) | Self::Config(_) => false,
            Self::Io(_, cause) => !matches!(
                cause.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::NotADirectory
                    | ErrorKind::Unsupported
            ),
            Self::Hung(_)
            | Self::Remote(_)
            | Self::Unreadable { .. }
            | Self::Missing { .. }
            | Self::Locked { .. } => true,
        }
    }
}

fn and_others(others: usize) -> String {
    match others {
        0 => String::new(),
        _ => format!(" (and {})", counted(others as u64, "other file")),
    }
}
