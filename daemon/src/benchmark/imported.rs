//! Stores figures that were measured by others than the daemon's own benchmarks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::{Benchmark, Capability};

use crate::answer::Sampler;
use crate::plugin_host::history::{Entry, Hardware, Soundness, Subject};
use crate::plugin_host::store::{HistoryError, Store};

/// Nothing renews such figures, so they do not count for ever.
const LIFETIME: Duration = Duration::from_secs(90 * 86_400);

#[doc(hidden)]
impl Sampler {
    /// The node's capability without what its plug-ins and GPU tools add, none of which is started.
    pub async fn plain_capability(&self) -> Arc<Capability> {
        self.own_capability().await
    }

    /// Adds `results` to this host's history as a run of `name`, and returns the history's file.
    pub async fn store_results(
        &self,
        name: &str,
        results: Vec<Benchmark>,
    ) -> Result<PathBuf, HistoryError> {
        let capability = self.own_capability().await;
        let entry = Entry {
            subject: Subject::Machine(Hardware::of(&capability)),
            plugin: name.into(),
            lifetime: LIFETIME,
            results,
            soundness: Soundness::Unknown,
        };
        Store::add_run(self.settings(), entry).await
    }
}
