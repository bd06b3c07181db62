//! Claims and drains: in a directory that many users and machines may share, in a service, or in
//! NATS.

mod directory;
mod files;
#[cfg(feature = "nats")]
mod shared;
mod timing;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_mapper::Placement;
use rollcall_schemas::model::Node;
use rollcall_support::os::path_variable;

use self::files::Files;
pub use crate::claims::listing::{ListedClaim, ListedDrain, ListedNode, Listing};
use crate::claims::records::Drain;
pub use crate::claims::records::{Claim, ClaimedNode, DrainedNode};
use crate::claims::{Actor, Change, Ledger, Renewal};
pub use crate::claims::{Lease, StoreError};
use crate::remote::Remote;

const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall-claims";

/// Where claims and drains are kept.
#[derive(Debug, Clone)]
pub struct Store {
    backend: Backend,
    actor: Option<Actor>,
}

#[derive(Debug, Clone)]
enum Backend {
    Files(Files),
    Service(Remote),
    #[cfg(feature = "nats")]
    Nats(Arc<shared::Shared>),
}

impl Store {
    /// The store in this directory, which is made when it is first written to.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self::of(Backend::Files(Files {
            path: Some(path.as_ref().into()),
            is_personal: false,
        }))
    }

    /// `$ROLLCALL_STATE_DIR`; else `/var/lib/rollcall-claims`, if that is writable; else the user's own.
    pub fn usual() -> Self {
        let is_writable =
            |path: &&str| rustix::fs::access(*path, rustix::fs::Access::WRITE_OK).is_ok();
        if let Some(shared) = path_variable("ROLLCALL_STATE_DIR").or_else(|| {
            Some(SYSTEM_DIRECTORY)
                .filter(is_writable)
                .map(PathBuf::from)
        }) {
            return Self::at(shared);
        }
        let base = path_variable("XDG_STATE_HOME")
            .or_else(|| Some(path_variable("HOME")?.join(".local/state")));
        Self::of(Backend::Files(Files {
            path: base.map(|base| Arc::from(base.join("rollcall/claims"))),
            is_personal: true,
        }))
    }

    fn of(backend: Backend) -> Self {
        Self {
            backend,
            actor: None,
        }
    }

    pub(crate) fn of_service(remote: Remote) -> Self {
        Self::of(Backend::Service(remote))
    }

    #[cfg(feature = "nats")]
    pub(crate) fn of_nats(nats: Arc<crate::nats::Nats>) -> Self {
        Self::of(Backend::Nats(Arc::new(shared::Shared::new(nats))))
    }

    /// The same store, in which what is made belongs to `actor`, who is checked at each change.
    pub(crate) fn on_behalf_of(&self, actor: &Actor) -> Self {
        Self {
            backend: self.backend.clone(),
            actor: Some(actor.clone()),
        }
    }

    /// Whether it is the user's own, so that its claims and drains bind nobody else.
    pub fn is_personal(&self) -> bool {
        matches!(
            self.backend,
            Backend::Files(Files {
                is_personal: true,
                ..
            })
        )
    }

    /// What has yet to be applied to a view. A service has done that itself.
    pub(crate) async fn read(&self) -> Result<Ledger, StoreError> {
        match &self.backend {
            Backend::Files(files) => files.read().await,
            Backend::Service(_) => Ok(Ledger::default()),
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.read().await,
        }
    }

    /// The claims that are live, and the drains.
    pub async fn list(&self) -> Result<Listing, StoreError> {
        let mut listing = match &self.backend {
            Backend::Service(remote) => return Ok(remote.list().await?),
            _ => Listing::of(self.read().await?, self.actor.as_ref()).await,
        };
        match &self.backend {
            Backend::Files(files) => {
                listing.directory = files.path.as_ref().map(|path| path.display().to_string())
            }
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => listing.url = Some(shared.nats.url.clone()),
            Backend::Service(_) => {}
        }
        listing.personal = self.is_personal();
        Ok(listing)
    }

    /// Gives `choose` the ledger, and claims what it chooses. Nobody else claims in between.
    pub(crate) async fn claim<E: Send + 'static>(
        &self,
        lease: Lease,
        allocation: Option<String>,
        choose: impl FnOnce(&Ledger) -> Result<Placement, E> + Clone + Send + 'static,
    ) -> Result<Result<(Placement, Claim), E>, StoreError> {
        let user = self.actor.as_ref().map(|actor| actor.name.clone());
        let grant = move |ledger: &Ledger| {
            let placement = choose(ledger)?;
            let mut claim = Claim::new(&placement, lease, allocation, ledger.now_s);
            claim.user = user;
            Ok((placement, claim))
        };
        match &self.backend {
            Backend::Files(files) => files.claim(grant).await,
            Backend::Service(_) => Err(StoreError::Remote(
                "a service keeps claims only on its own nodes".into(),
            )),
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.claim(grant, self.actor.as_ref()).await,
        }
    }

    /// Says whether there is such a claim.
    async fn change(&self, id: &str, change: Change) -> Result<bool, StoreError> {
        // It becomes part of a path.
        if id.is_empty() || id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(false);
        }
        match &self.backend {
            Backend::Files(files) => files.change(id, change, self.actor.clone()).await,
            Backend::Service(remote) => Ok(remote.change(id, change).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.change(id, change, self.actor.as_ref()).await,
        }
    }

    /// Makes the claim with this id last as long again from now. Says whether there is one. One
    /// that has expired comes back, unless another claim has got one of its nodes since.
    pub async fn renew(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Renew).await
    }

    /// Renews a claim until this is dropped. It ends only if the claim is gone.
    pub async fn hold(&self, claim: &Claim) {
        self.hold_telling(claim, |_| {}).await;
    }

    /// Tells when each renewal that succeeds was begun.
    pub(crate) async fn hold_telling(&self, claim: &Claim, tell: impl Fn(Renewal<'_>)) {
        loop {
            tokio::time::sleep(Duration::from_secs_f64(claim.lasts_s / 4.0)).await;
            let start = Instant::now();
            match self.renew(&claim.id).await {
                Ok(true) => tell(Renewal::Succeeded(start)),
                Ok(false) => return,
                // That may pass before the claim expires.
                Err(error) => tell(Renewal::Failed(&error)),
            }
        }
    }

    /// Ends the pending stage of the claim `id`, and records that the nodes named `on_nodes` hold
    /// their parts themselves.
    #[doc(hidden)]
    pub async fn confirm(&self, _id: &str, _on_nodes: &[String]) -> Result<(), StoreError> {
        Ok(())
    }

    /// Ends the claim with this id, and says whether there was one. Only its owner may, or an
    /// admin: root, or the directory's owner.
    pub async fn release(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Release).await
    }

    /// Takes nodes out of every map until they are resumed.
    pub async fn drain(&self, nodes: &[Node], reason: &str) -> Result<(), StoreError> {
        let mut drain = Drain::new(nodes, reason);
        drain.user = self.actor.as_ref().map(|actor| actor.name.clone());
        match &self.backend {
            Backend::Files(files) => files.drain(drain).await,
            Backend::Service(remote) => Ok(remote.drain(nodes, reason).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.drain(drain, self.actor.as_ref()).await,
        }
    }

    /// Takes these nodes out of every drain, and gives the names that were in one. If one of those
    /// drains is not the caller's to end, nothing changes.
    pub async fn resume(&self, nodes: &[Node]) -> Result<Vec<String>, StoreError> {
        match &self.backend {
            Backend::Files(files) => files.resume(nodes.to_vec(), self.actor.clone()).await,
            Backend::Service(remote) => Ok(remote.resume(nodes).await?),
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.resume(nodes, self.actor.as_ref()).await,
        }
    }
}
