//! A claim that renews itself in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_mapper::Placement;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::worker::Worker;
use crate::claims::Renewal;
use crate::error::Error;
use crate::event::Event;
use crate::store::{self, Store};

/// A claim that is renewed for as long as this value lives. Dropping it releases the claim.
///
/// The client's [observer](crate::Client::observe) is told of each renewal that fails, and of a
/// claim that is lost.
#[must_use = "dropping it releases the claim"]
pub struct Claim {
    id: String,
    placement: Placement,
    store: Store,
    worker: Arc<Worker>,
    /// The task that renews the claim. It is `None` once the claim is released.
    renewal: Option<AbortHandle>,
    expires_at: watch::Receiver<Instant>,
}

impl Claim {
    /// Starts to renew `granted`, which lasts for `lease_time` from each renewal.
    pub(super) fn hold(
        granted: store::Claim,
        placement: Placement,
        lease_time: Duration,
        store: Store,
        worker: Arc<Worker>,
    ) -> Self {
        let id = granted.id.clone();
        let (new_expiry, expires_at) = watch::channel(Instant::now() + lease_time);
        let renewal = worker.spawn(renew(granted, lease_time, store.clone(), new_expiry));
        Self {
            id,
            placement,
            store,
            worker,
            renewal: Some(renewal),
            expires_at,
        }
    }

    /// The claim's id, as `rollcall claims` lists it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What the claim holds.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Whether the claim still holds its placement. It does not:
    ///
    /// - once a renewal has found it gone, as when an admin has released it;
    /// - while it has expired, because no renewal has succeeded in time;
    /// - in a forked child.
    pub fn is_held(&self) -> bool {
        let Some(renewal) = &self.renewal else {
            return false;
        };
        !self.worker.is_forked()
            && !renewal.is_finished()
            && Instant::now() < *self.expires_at.borrow()
    }

    /// Ends the claim now. Unlike dropping it, this reports a failure, after which the claim
    /// expires by itself.
    pub fn release(mut self) -> Result<(), Error> {
        self.end()
    }

    fn end(&mut self) -> Result<(), Error> {
        let Some(renewal) = self.renewal.take() else {
            return Ok(());
        };
        if self.worker.is_forked() {
            // The claim is still the parent's.
            return Ok(());
        }
        renewal.abort();

        let store = self.store.clone();
        let id = self.id.clone();
        let release = async move { store.release(&id).await };
        self.worker.run(release, &|| false)??;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Renews `claim` until it is gone, and sends the time at which it expires after each renewal.
async fn renew(
    claim: store::Claim,
    lease_time: Duration,
    store: Store,
    new_expiry: watch::Sender<Instant>,
) {
    let on_renewal = |renewal: Renewal<'_>| match renewal {
        Renewal::Succeeded(renewed_at) => {
            let _ = new_expiry.send(renewed_at + lease_time);
        }
        Renewal::Failed(error) => store.notify(Event::RenewalFailed(error)),
    };
    store.hold_telling(&claim, on_renewal).await;
    store.notify(Event::ClaimLost);
}
