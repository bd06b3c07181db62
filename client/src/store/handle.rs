//! The caller's handle on a store, whichever kind that is.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_mapper::Placement;
use rollcall_schemas::model::Node;

use super::files::Files;
#[cfg(feature = "nats")]
use super::nats::NatsStore;
use super::via_service;
use crate::claims::listing::Listing;
use crate::claims::records::{Claim, Drain};
use crate::claims::{Actor, Change, Lease, Ledger, Renewal, StoreError};
use crate::event::{Event, Observer};
use crate::remote::Remote;

const MAX_ID_BYTES: usize = 64;
/// A claim is renewed this often within its lease, so that a few renewals may fail.
const RENEWALS_PER_LEASE: u32 = 4;
/// The longest pause after a renewal that has failed, however long the lease is.
const RENEWAL_RETRY_PAUSE: Duration = Duration::from_secs(15);

/// Where claims and drains are kept.
#[derive(Clone)]
pub struct Store {
    backend: Backend,
    /// The user for whom a service works. `None` stands for the user who runs this process.
    actor: Option<Actor>,
    observer: Option<Observer>,
}

#[derive(Debug, Clone)]
enum Backend {
    Files(Files),
    Service(Remote),
    #[cfg(feature = "nats")]
    Nats(Arc<NatsStore>),
}

impl Store {
    /// The store in this directory, which is created when it is first written to.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self::of(Backend::Files(Files::at(path.as_ref())))
    }

    /// The store that the `rollcall` command uses. It is the first of these directories:
    ///
    /// 1. `ROLLCALL_CLAIMS_DIR`, which must exist;
    /// 2. `claims_dir` in the config, which must exist;
    /// 3. `ROLLCALL_STATE_DIR`, which is created when it is first written to;
    /// 4. `/var/lib/rollcall-claims`, if the user may write to it;
    /// 5. the user's own.
    ///
    /// This reads the config, and so blocks. If that fails, so does every use of the store.
    pub fn usual() -> Self {
        Self::of(Backend::Files(Files::usual()))
    }

    pub(crate) fn of_service(remote: Remote) -> Self {
        Self::of(Backend::Service(remote))
    }

    #[cfg(feature = "nats")]
    pub(crate) fn of_nats(nats: Arc<crate::nats::Nats>) -> Self {
        Self::of(Backend::Nats(Arc::new(NatsStore::new(nats))))
    }

    fn of(backend: Backend) -> Self {
        Self {
            backend,
            actor: None,
            observer: None,
        }
    }

    /// The same store, in which what is made belongs to `actor`, who is checked at each change.
    pub(crate) fn on_behalf_of(&self, actor: &Actor) -> Self {
        let mut store = self.clone();
        store.actor = Some(actor.clone());
        store
    }

    /// Lets most operations use a thread that is kept for them, and so start none.
    pub(crate) fn reuse_threads(&mut self) {
        if let Backend::Files(files) = &mut self.backend {
            files.reuse_threads();
        }
    }

    /// The same store, which reports its warnings to `observer`.
    pub(crate) fn observed_by(mut self, observer: &Observer) -> Self {
        self.observer = Some(Arc::clone(observer));
        self
    }

    pub(crate) fn notify(&self, event: Event<'_>) {
        if let Some(observer) = &self.observer {
            observer(event);
        }
    }

    /// Whether the store is the user's own, so that its claims and drains bind nobody else.
    pub fn is_personal(&self) -> bool {
        matches!(&self.backend, Backend::Files(files) if files.is_personal())
    }

    /// The claims and drains that have yet to be applied to a view. A service has applied its own.
    /// It is an error if any of them cannot be read.
    pub(crate) async fn read(&self) -> Result<Ledger, StoreError> {
        match &self.backend {
            Backend::Files(files) => files.read().await,
            Backend::Service(_) => Ok(Ledger::default()),
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.read().await,
        }
    }

    /// Checks that every claim and drain can be read. It is public only for `rollcall serve`.
    #[doc(hidden)]
    pub async fn check(&self) -> Result<(), StoreError> {
        self.read().await?;
        Ok(())
    }

    /// The live claims and the drains. Those that cannot be read are in [`Listing::unreadable`].
    pub async fn list(&self) -> Result<Listing, StoreError> {
        let actor = self.actor.as_ref();
        match &self.backend {
            Backend::Files(files) => {
                let (ledger, unreadable) = files.read_leniently().await?;
                let mut listing = Listing::of(ledger, actor).await;
                listing.directory = files.path().map(|path| path.display().to_string());
                listing.personal = files.is_personal();
                listing.unreadable = unreadable;
                Ok(listing)
            }
            Backend::Service(remote) => via_service::list(remote).await,
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => {
                let mut listing = Listing::of(nats.read().await?, actor).await;
                listing.url = Some(nats.url().to_owned());
                Ok(listing)
            }
        }
    }

    /// Gives `choose` the ledger, and claims what it chooses. Nobody else claims in between.
    pub(crate) async fn claim<E: Send + 'static>(
        &self,
        lease: Lease,
        allocation: Option<String>,
        choose: impl FnOnce(&Ledger) -> Result<Placement, E> + Clone + Send + 'static,
    ) -> Result<Result<(Placement, Claim), E>, StoreError> {
        let user = self.actor_name();
        let grant = move |ledger: &Ledger| {
            let placement = choose(ledger)?;
            let mut claim = Claim::new(&placement, lease, allocation, ledger.now_s);
            claim.user = user;
            Ok((placement, claim))
        };
        match &self.backend {
            Backend::Files(files) => {
                self.create_if_missing(files).await?;
                files.claim(grant).await
            }
            Backend::Service(_) => {
                let message = "a service keeps claims only on its own nodes";
                Err(StoreError::Remote(message.into()))
            }
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.claim(grant, self.actor.as_ref()).await,
        }
    }

    /// Ends the pending stage of the claim `id`, and records that the nodes named `on_nodes` hold
    /// their parts themselves. A later call replaces those nodes. A claim that is gone is no error.
    ///
    /// It is public only for `rollcall serve`.
    #[doc(hidden)]
    pub async fn confirm(&self, id: &str, on_nodes: &[String]) -> Result<(), StoreError> {
        if !is_valid_id(id) {
            return Ok(());
        }
        match &self.backend {
            Backend::Files(files) => files.confirm(id, on_nodes, self.actor.clone()).await,
            Backend::Service(remote) => Ok(remote.confirm(id, on_nodes).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.confirm(id, on_nodes, self.actor.as_ref()).await,
        }
    }

    /// Makes the claim with this id last as long again from now, and says whether there is one.
    ///
    /// A claim that expired less than ten minutes ago comes back, unless another claim has got one
    /// of its nodes since.
    pub async fn renew(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Renew).await
    }

    /// Renews a claim until this future is dropped. The future ends only if the claim is gone.
    ///
    /// A renewal that fails is tried again, and is reported to the client's
    /// [observer](crate::Client::observe) as [`Event::RenewalFailed`].
    pub async fn hold(&self, claim: &Claim) {
        let tell = |renewal: Renewal<'_>| {
            if let Renewal::Failed(error) = renewal {
                self.notify(Event::RenewalFailed(error));
            }
        };
        self.hold_telling(claim, tell).await;
    }

    /// Like [`Store::hold`], but the outcome of each renewal goes to `tell` alone.
    pub(crate) async fn hold_telling(&self, claim: &Claim, tell: impl Fn(Renewal<'_>)) {
        let lease_time = Duration::try_from_secs_f64(claim.lasts_s).unwrap_or(Lease::LONGEST);
        let interval = lease_time / RENEWALS_PER_LEASE;
        let mut pause = interval;
        loop {
            tokio::time::sleep(pause).await;
            let start = Instant::now();
            match self.renew(&claim.id).await {
                Ok(true) => {
                    tell(Renewal::Succeeded(start));
                    pause = interval;
                }
                Ok(false) => return,
                Err(error) => {
                    tell(Renewal::Failed(&error));
                    pause = interval.min(RENEWAL_RETRY_PAUSE);
                }
            }
        }
    }

    /// Ends the claim with this id, even if it is damaged, and says whether there was one. Only the
    /// claim's owner may do that, or an admin: root, or the directory's owner.
    ///
    /// This does not stop the claim's job.
    pub async fn release(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Release).await
    }

    /// Takes nodes out of every map until they are resumed.
    pub async fn drain(&self, nodes: &[Node], reason: &str) -> Result<(), StoreError> {
        let mut drain = Drain::new(nodes, reason);
        drain.user = self.actor_name();
        match &self.backend {
            Backend::Files(files) => {
                self.create_if_missing(files).await?;
                files.drain(drain).await
            }
            Backend::Service(remote) => Ok(remote.drain(nodes, reason).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.drain(drain, self.actor.as_ref()).await,
        }
    }

    /// Takes these nodes out of every drain, and returns the names of those that were in one. If
    /// one of those drains is not the caller's to end, nothing changes.
    pub async fn resume(&self, nodes: &[Node]) -> Result<Vec<String>, StoreError> {
        match &self.backend {
            Backend::Files(files) => files.resume(nodes.to_vec(), self.actor.clone()).await,
            Backend::Service(remote) => Ok(remote.resume(nodes).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.resume(nodes, self.actor.as_ref()).await,
        }
    }

    /// Renews or releases a claim, and says whether there is or was one.
    async fn change(&self, id: &str, change: Change) -> Result<bool, StoreError> {
        if !is_valid_id(id) {
            return Ok(false);
        }
        match &self.backend {
            Backend::Files(files) => files.change(id, change, self.actor.clone()).await,
            Backend::Service(remote) => via_service::change(remote, id, change).await,
            #[cfg(feature = "nats")]
            Backend::Nats(nats) => nats.change(id, change, self.actor.as_ref()).await,
        }
    }

    /// A shared store that has to be created may be one whose file system is not mounted, so the
    /// user is told.
    async fn create_if_missing(&self, files: &Files) -> Result<(), StoreError> {
        let was_created = files.create_if_missing().await?;
        if was_created
            && !files.is_personal()
            && let Some(path) = files.path()
        {
            self.notify(Event::StoreCreated(path));
        }
        Ok(())
    }

    fn actor_name(&self) -> Option<String> {
        self.actor.as_ref().map(|actor| actor.name.clone())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("backend", &self.backend)
            .field("actor", &self.actor)
            .finish_non_exhaustive()
    }
}

/// Whether a claim can have this id, which becomes part of a path or a URL.
fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
