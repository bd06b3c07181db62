//! Keeps a copy of all that the sources read, for a capture.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rollcall_support::lock;

/// Each path that was read, with its content. A path that was only seen to exist has none.
pub(crate) type Recording = BTreeMap<String, Option<Vec<u8>>>;

/// Collects a [`Recording`] from the threads that read.
#[derive(Default)]
pub(crate) struct Recorder(Mutex<Recording>);

impl Recorder {
    /// Records that the file at `path` was read.
    pub(crate) fn file(&self, path: &str, content: &[u8]) {
        lock(&self.0).insert(path.into(), Some(content.into()));
    }

    /// Records that `path` exists.
    pub(crate) fn entry(&self, path: &str) {
        lock(&self.0).entry(path.into()).or_default();
    }

    /// Takes out all that has been recorded.
    pub(crate) fn take(&self) -> Recording {
        std::mem::take(&mut lock(&self.0))
    }
}
