//! Notices changes to files by polling, since inotify misses changes that are made over NFS.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What changes when a file is written or replaced.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    changed_s: i64,
    changed_ns: i64,
}

impl Stamp {
    /// Returns `None` for a file that is missing.
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            changed_s: metadata.ctime(),
            changed_ns: metadata.ctime_nsec(),
        })
    }
}

pub(super) struct FileWatch {
    files: Arc<[PathBuf]>,
    /// The files as they were when the last change was reported.
    reported: Vec<Option<Stamp>>,
}

impl FileWatch {
    /// The files count as changed at first, since they were read before the watch began. A watch of
    /// no files never reports a change.
    pub(super) fn new(files: Vec<PathBuf>) -> Self {
        Self {
            files: files.into(),
            reported: Vec::new(),
        }
    }

    pub(super) fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Returns when the files have changed and then stood still for one poll, so that none is read
    /// while it is being written.
    pub(super) async fn changed(&mut self) {
        let mut unsettled = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let stamps = self.stamps().await;
            if stamps == self.reported {
                continue;
            }
            if unsettled.as_ref() == Some(&stamps) {
                self.reported = stamps;
                return;
            }
            unsettled = Some(stamps);
        }
    }

    async fn stamps(&self) -> Vec<Option<Stamp>> {
        let files = Arc::clone(&self.files);
        tokio::task::spawn_blocking(move || files.iter().map(|path| Stamp::of(path)).collect())
            .await
            .unwrap_or_default()
    }
}
