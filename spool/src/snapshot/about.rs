//! What a snapshot tells of itself.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::base::TreePath;

/// What a snapshot is for. It is stored with the snapshot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub job_id: String,
    pub job_name: Option<String>,
    /// The node's name in the caller's list of hosts.
    pub node: String,
    /// The caller's working directory. A snapshot is built from others of the same project and node.
    pub project: OsString,
    /// Whether the job is no sweep, and has no other node.
    pub is_alone: bool,
    /// The paths that the user has asked to get back.
    pub fetch_paths: Vec<TreePath>,
    /// The directory of a job that runs without a copy. The snapshot then only leads there.
    pub outside: Option<OsString>,
}

/// A snapshot in which a job can start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Readiness {
    /// The snapshot's own directory.
    pub snapshot: OsString,
    /// The top of the copied files.
    pub tree: OsString,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedSnapshot {
    pub name: String,
    pub about: About,
    pub created_ms: u64,
    /// Whether a job or a fetch holds it now.
    pub is_in_use: bool,
    pub leftovers: Leftovers,
}

/// The results of a snapshot that nobody has fetched.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Leftovers {
    pub files: u64,
    pub bytes: u64,
    /// The largest of them.
    pub example: Option<TreePath>,
}
