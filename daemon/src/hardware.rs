//! Notes what hardware the node has, so that a later loss shows.

use std::convert::Infallible;

use rollcall_schemas::model::Capability;
use rollcall_support::text::printable;

use crate::answer::Sampler;
use crate::config::Settings;
use crate::plugin_host::baseline::{Baseline, HardwareRecord};
use crate::plugin_host::history::unix_s;
use crate::plugin_host::store::{HistoryError, Store};

/// Why the node's hardware was not noted.
#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    /// The record cannot be read or written.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// The record that counts is in a directory that this user may not write to.
    #[error("the node's hardware is on record in /var/lib/rollcall, which only root may change")]
    NotOwn,
    /// Some of the hardware could not be read, and would be dropped from the record.
    #[error("a GPU tool or a source has not answered; `rollcall show` tells which")]
    Incomplete,
}

impl Sampler {
    /// Adds to the record all that the node has gained, by a `capability` from this sampler. This
    /// blocks.
    #[doc(hidden)]
    pub fn record_hardware(&self, capability: &Capability) -> Result<(), BaselineError> {
        match self.stale_record(capability) {
            Some(now) => Ok(record(&self.settings(), now)?),
            None => Ok(()),
        }
    }

    /// Replaces the record by a `capability` from this sampler, so that nothing counts as lost. This
    /// blocks.
    #[doc(hidden)]
    pub fn accept_hardware(&self, capability: &Capability) -> Result<(), BaselineError> {
        let settings = self.settings();
        let now = Baseline::of(capability, settings.gpus);
        if !now.is_complete(settings.gpus) {
            return Err(BaselineError::Incomplete);
        }
        let store = Store::<HardwareRecord>::of(&settings);
        if store.has_record_of_others() {
            return Err(BaselineError::NotOwn);
        }
        store.update(|record| record.baseline = Some(now))?;
        Ok(())
    }

    /// The hardware of `capability`, if it would change the record.
    fn stale_record(&self, capability: &Capability) -> Option<Baseline> {
        let settings = self.settings();
        settings.state_directory()?;
        let now = Baseline::of(capability, settings.gpus);
        let own = self.own_baseline();
        let is_current = own.is_some_and(|own| own.raised_to(&now, 0) == own);
        (!is_current).then_some(now)
    }
}

fn record(settings: &Settings, now: Baseline) -> Result<(), HistoryError> {
    Store::<HardwareRecord>::of(settings).update(move |record| {
        let earlier = record.baseline.take().unwrap_or_default();
        record.baseline = Some(earlier.raised_to(&now, unix_s() as u64));
    })?;
    Ok(())
}

/// Keeps the record current: at the daemon's start, and whenever a request shows a change.
pub(crate) async fn keep(sampler: &Sampler) -> Infallible {
    let activity = sampler.benchmarks();
    let mut has_warned = false;
    loop {
        if sampler.settings().state_directory().is_some() {
            let capability = sampler.own_capability().await;
            if let Some(now) = sampler.stale_record(&capability) {
                let settings = sampler.settings();
                match tokio::task::spawn_blocking(move || record(&settings, now)).await {
                    Ok(Ok(())) => sampler.reread_histories(),
                    Ok(Err(error)) if !has_warned => {
                        let error = printable(&error.to_string()).into_owned();
                        tracing::warn!("a loss of hardware will go unnoticed: {error}");
                        has_warned = true;
                    }
                    _ => {}
                }
            }
        }
        activity.capability_changed.notified().await;
    }
}
