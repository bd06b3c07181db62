//! Claims and drains: in a directory that many users and machines may share, in a service, or in NATS.

mod directory;
mod files;
mod ledger;
mod listing;
mod records;
mod retry;
#[cfg(feature = "nats")]
mod shared;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_mapper::Placement;
use rollcall_schemas::model::Node;

use self::files::Files;
pub(crate) use self::ledger::Ledger;
pub use self::listing::{ListedClaim, ListedDrain, ListedNode, Listing};
use self::records::Drain;
pub use self::records::{Claim, ClaimedNode, DrainedNode};
use crate::remote::Remote;

const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall-claims";
/// Longer than the wait for the lock, so that only a mount that hangs meets it.
const PATIENCE: Duration = Duration::from_secs(45);
const READ_PATIENCE: Duration = Duration::from_secs(5);

/// Why claims or drains could not be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The user has no home.
    #[error("there is no directory for claims; set ROLLCALL_STATE_DIR")]
    NoDirectory,
    /// The system refused.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// Its file system does not respond.
    #[error("{}: it does not respond", .0.display())]
    Hung(PathBuf),
    /// It belongs to this user.
    #[error("it belongs to the user {0}; only they or an admin can end it")]
    NotOwner(String),
    /// The service or NATS could not be asked, or has refused.
    #[error("{0}")]
    Remote(String),
}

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

/// Someone on whose behalf a store is changed.
#[derive(Debug, Clone)]
struct Actor {
    name: String,
    is_admin: bool,
}

impl Actor {
    fn may_end(&self, owner: impl FnOnce() -> String) -> Result<(), StoreError> {
        let other = (!self.is_admin)
            .then(owner)
            .filter(|owner| *owner != self.name);
        other.map_or(Ok(()), |owner| Err(StoreError::NotOwner(owner)))
    }
}

/// What is done to a claim.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Renew,
    Release,
}

/// How long a claim lasts, and what it is for.
#[derive(Debug, Clone)]
pub struct Lease {
    pub(crate) time: Duration,
    pub(crate) is_for_a_job: bool,
    pub(crate) note: Option<String>,
}

impl Lease {
    /// The longest that a claim lasts unless it is renewed.
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);

    /// For a job that may start at any time within this.
    pub fn lasting(time: Duration) -> Self {
        Self {
            time: time.min(Self::LONGEST),
            is_for_a_job: false,
            note: None,
        }
    }

    /// For a job that starts now. It lasts a minute, so [`Store::hold`] it.
    pub fn for_a_job() -> Self {
        Self {
            is_for_a_job: true,
            ..Self::lasting(Duration::from_secs(60))
        }
    }

    /// Says what it is for, to whoever lists the claims.
    pub fn note(self, note: &str) -> Self {
        Self {
            note: Some(rollcall_support::text::excerpt(note, 200)),
            ..self
        }
    }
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
        let variable = |name| {
            std::env::var_os(name)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let is_writable =
            |path: &&str| rustix::fs::access(*path, rustix::fs::Access::WRITE_OK).is_ok();
        if let Some(shared) = variable("ROLLCALL_STATE_DIR").or_else(|| {
            Some(SYSTEM_DIRECTORY)
                .filter(is_writable)
                .map(PathBuf::from)
        }) {
            return Self::at(shared);
        }
        let base =
            variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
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

    /// For a service: what is made belongs to `user`, who can end only their own unless they are an admin.
    #[doc(hidden)]
    pub fn acting_for(self, user: &str, is_admin: bool) -> Self {
        Self {
            actor: Some(Actor {
                name: user.into(),
                is_admin,
            }),
            ..self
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
            Backend::Service(remote) => return remote.list().await,
            _ => Listing::of(self.read().await?, self.actor.as_ref()).await,
        };
        match &self.backend {
            Backend::Files(files) => {
                listing.directory = files.path.as_ref().map(|path| path.display().to_string())
            }
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => listing.url = Some(shared.nats.name.clone()),
            Backend::Service(_) => {}
        }
        listing.personal = self.is_personal();
        Ok(listing)
    }

    /// Gives `choose` the ledger, and claims what it chooses. Nobody else claims in between.
    pub(crate) async fn claim<E: Send + 'static>(
        &self,
        (lease, allocation): (Lease, Option<String>),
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
            Backend::Service(remote) => remote.change(id, change).await,
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.change(id, change, self.actor.as_ref()).await,
        }
    }

    /// Makes the claim with this id last as long again from now. Says whether there is one. One that has expired
    /// comes back, unless another claim has got one of its nodes since.
    pub async fn renew(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Renew).await
    }

    /// Renews a claim until this is dropped. It ends only if the claim is gone.
    pub async fn hold(&self, claim: &Claim) {
        self.hold_telling(claim, |_| {}).await;
    }

    /// Tells when each renewal that succeeds was begun.
    pub(crate) async fn hold_telling(&self, claim: &Claim, renewed: impl Fn(Instant)) {
        loop {
            tokio::time::sleep(Duration::from_secs_f64(claim.lasts_s / 4.0)).await;
            let start = Instant::now();
            match self.renew(&claim.id).await {
                Ok(true) => renewed(start),
                Ok(false) => return,
                // That may pass before the claim expires.
                Err(_) => {}
            }
        }
    }

    /// Ends the claim with this id, and says whether there was one. Only its owner may, or an admin: root, or the
    /// directory's owner.
    pub async fn release(&self, id: &str) -> Result<bool, StoreError> {
        self.change(id, Change::Release).await
    }

    /// Takes nodes out of every map until they are resumed.
    pub async fn drain(&self, nodes: &[Node], reason: &str) -> Result<(), StoreError> {
        let mut drain = Drain::new(nodes.iter().map(Into::into).collect(), reason);
        drain.user = self.actor.as_ref().map(|actor| actor.name.clone());
        match &self.backend {
            Backend::Files(files) => files.drain(drain).await,
            Backend::Service(remote) => remote.drain(nodes, reason).await,
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.drain(drain, self.actor.as_ref()).await,
        }
    }

    /// Takes these nodes out of every drain, and gives the names that were in one. If one of those drains is not
    /// the caller's to end, nothing changes.
    pub async fn resume(&self, nodes: &[Node]) -> Result<Vec<String>, StoreError> {
        match &self.backend {
            Backend::Files(files) => files.resume(nodes.to_vec(), self.actor.clone()).await,
            Backend::Service(remote) => remote.resume(nodes).await,
            #[cfg(feature = "nats")]
            Backend::Nats(shared) => shared.resume(nodes, self.actor.as_ref()).await,
        }
    }
}
