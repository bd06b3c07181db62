//! Keeps the answers of `ssh -G` between runs.
//!
//! Each list of arguments has a file. Its first line is the fingerprint of the sources from which
//! the rest was made.

use std::fs;
use std::path::PathBuf;

use rollcall_support::file::write_atomically;
use sha2::{Digest, Sha256};
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::effective::{EffectiveConfig, KEYWORDS};
use super::sources::Sources;
use crate::runtime_directory;

/// The place for the answer to one `ssh -G`, as the config is at present.
pub(crate) struct CacheEntry {
    path: PathBuf,
    sources: Sources,
}

impl CacheEntry {
    /// The entry for `query`, which must run the plain command `ssh`. There is none if the answer
    /// could change unnoticed.
    pub(crate) async fn find(query: &Command) -> Option<Self> {
        let arguments: Vec<_> = query.as_std().get_args().collect();
        // An answer that was cut down to other keywords is of no use.
        let name = format!(
            "{:x}",
            Sha256::digest(format!("{arguments:?} {KEYWORDS:?}"))
        );
        // A home on a network file system may hang.
        let sources = spawn_blocking(Sources::read).await.ok()??;
        let path = runtime_directory::find()?.join("config").join(name);
        Some(Self { path, sources })
    }

    /// The answer, if one has been stored since the last change to the config.
    pub(crate) fn load(&self) -> Option<EffectiveConfig> {
        let text = fs::read_to_string(&self.path).ok()?;
        let (fingerprint, config) = text.split_once('\n')?;
        (fingerprint == self.sources.fingerprint).then(|| EffectiveConfig::parse(config))
    }

    /// Stores the answer of an `ssh -G -v` that has printed `log` on standard error. A failure only
    /// means that the next run asks ssh again.
    pub(crate) async fn store(self, config: &EffectiveConfig, log: &str) {
        if !self.sources.cover(log) {
            return;
        }
        let text = format!("{}\n{}", self.sources.fingerprint, config.as_str());
        let write = move || {
            // The config may have been edited while ssh was reading it.
            if Sources::read()? != self.sources {
                return None;
            }
            fs::create_dir_all(self.path.parent()?).ok()?;
            write_atomically(&self.path, text.as_bytes(), None).ok()
        };
        let _ = spawn_blocking(write).await;
    }
}
