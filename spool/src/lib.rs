//! What jobs keep on a machine's disk: snapshots of their code, their results, and the records and
//! logs of those that are detached.
//!
//! A caller first *freezes* its working directory, so that every node gets the same files, however
//! late it joins the job. Each node then builds a *snapshot* of that copy, from its earlier snapshots
//! as far as it can. Whatever differs from the snapshot's *manifest* after the job is a *result*.
//!
//! All functions here block. The crate is a part of the programs, and no library for others.
//!
//! # How the code is laid out
//!
//! Each folder is a floor, and imports only from the floors below it.
//!
//! | Floor | Job |
//! |---|---|
//! | `remote` | The caller's and the node's end of a conversation about the node's spool |
//! | `snapshot`, `job` | Snapshots and their results; the records and logs of detached jobs |
//! | `tree` | Manifests, and how a directory is scanned for one or compared with one |
//! | `base` | Paths, errors and the spool's own files |
#![doc(hidden)]
#![allow(missing_docs)]

mod base;
mod job;
mod remote;
mod snapshot;
mod tree;

pub use self::base::{PathError, Spool, SpoolError, TreePath, new_job_id};
pub use self::job::{JobState, KeptJob, ListedJob, LogPiece, LogWriter, Record};
pub use self::remote::{Channel, Conflict, Fetched, Inventory, NodeSpool, Target, serve};
pub use self::snapshot::{
    About, FrozenTree, Leftovers, ListedSnapshot, Readiness, SlotTree, Snapshot,
};
