//! The tree that a series has to itself, so that each command's results can be told apart. The work
//! on it is done on threads, since a file system may hang.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollcall_spool::SlotTree;
use tokio::task::spawn_blocking;

use crate::base::outcome::{Cause, Refusal};

#[derive(Clone)]
pub(super) struct OwnTree(Arc<SlotTree>);

impl OwnTree {
    /// Makes a tree of `snapshot`. This blocks.
    pub(super) fn create(snapshot: &OsStr) -> Result<Self, Refusal> {
        match SlotTree::create(snapshot.as_ref()) {
            Ok(tree) => Ok(Self(Arc::new(tree))),
            Err(error) => {
                let reason = format!("no room for a task's directory: {error}");
                Err(Refusal::new(Cause::NoResources, reason))
            }
        }
    }

    pub(super) fn join(&self, directory: &OsStr) -> PathBuf {
        self.0
            .root()
            .join(Path::new(directory))
            .components()
            .collect()
    }

    /// Moves away the results of a command that has ended, and returns whether that has worked.
    pub(super) async fn put_results_aside(self, number: u64, attempt: u32) -> bool {
        let moved = spawn_blocking(move || self.0.put_results_aside(number, attempt));
        matches!(moved.await, Ok(Ok(())))
    }

    pub(super) async fn clear(self) {
        let _ = spawn_blocking(move || self.0.clear()).await;
    }
}
