//! What a caller and a node say of the node's spool. To change any of it, raise
//! `rollcall_ssh::PROTOCOL`.
//!
//! Every message of the node is an [`Answer`]. The first one that is an error ends the conversation.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::base::TreePath;
use crate::job::ListedJob;
use crate::snapshot::{About, ListedSnapshot};
use crate::tree::{Manifest, Stamp};

/// The error is the node's own words.
pub(super) type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(super) enum Request<'a> {
    /// Builds a snapshot, and holds it until the conversation ends.
    ///
    /// The node answers with the indices of the files that it lacks. The caller sends the content of each, and
    /// then an empty message. The node answers with the snapshot's `Readiness`.
    Sync {
        name: String,
        about: About,
        manifest: Cow<'a, Manifest>,
    },
    /// Says that the job of the snapshot that is held is over. The answer is its `Leftovers`.
    Release,
    /// Asks for the results at `paths`.
    ///
    /// The node sends [`Delivery`]s. The caller then sends the numbers, from 0, of the results that
    /// it has not stored, and gets an empty answer.
    Fetch {
        snapshot: String,
        paths: Vec<TreePath>,
    },
    /// The answer is an [`Inventory`].
    List {
        counts_leftovers: bool,
    },
    /// The answer is the job's state and a `LogPiece`, or nothing if the job is not there.
    ReadLog {
        key: String,
        position: u64,
    },
    Stop {
        key: String,
    },
    /// Removes the job's records, logs and snapshots.
    Forget {
        job_id: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Delivery {
    Result {
        area: String,
        path: TreePath,
        content: Content,
    },
    /// Some results are missing, for this reason.
    Problem(String),
    End,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    /// The content follows, and then an `Option<String>` that says why it is not whole.
    File(Stamp),
    Link(ByteBuf),
}

/// What a spool holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub jobs: Vec<ListedJob>,
    pub snapshots: Vec<ListedSnapshot>,
    /// Why some records cannot be read.
    pub unreadable: Vec<String>,
}
