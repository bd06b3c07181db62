//! Claims and drains, in a directory that many users and machines may share.

mod directory;
mod ledger;
mod records;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rollcall_mapper::Placement;
use rollcall_schemas::model::Node;

use self::directory::Directory;
pub use self::directory::StoreError;
pub use self::ledger::Ledger;
pub use self::records::{Claim, ClaimedNode, Drain, DrainedNode};
use crate::aside::aside;

const SYSTEM_DIRECTORY: &str = "/var/lib/rollcall/claims";
/// Longer than the wait for the lock, so that only a mount that hangs meets it.
const PATIENCE: Duration = Duration::from_secs(45);
const READ_PATIENCE: Duration = Duration::from_secs(5);

/// Where claims and drains are kept.
#[derive(Debug, Clone)]
pub struct Store {
    path: Option<Arc<Path>>,
    is_personal: bool,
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
        Self { time: time.min(Self::LONGEST), is_for_a_job: false, note: None }
    }

    /// For a job that starts now. It lasts a minute, so [`Store::hold`] it.
    pub fn for_a_job() -> Self {
        Self { is_for_a_job: true, ..Self::lasting(Duration::from_secs(60)) }
    }

    /// Says what it is for, to whoever lists the claims.
    pub fn note(self, note: &str) -> Self {
        Self { note: Some(rollcall_schemas::text::excerpt(note, 200)), ..self }
    }
}

impl Store {
    /// The store in this directory, which is made when it is first written to.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().into()), is_personal: false }
    }

    /// `$ROLLCALL_STATE_DIR`; else `/var/lib/rollcall/claims`, if that is writable; else the user's own.
    pub fn usual() -> Self {
        let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let is_writable = |path: &&str| rustix::fs::access(*path, rustix::fs::Access::WRITE_OK).is_ok();
        if let Some(shared) = variable("ROLLCALL_STATE_DIR")
            .or_else(|| Some(SYSTEM_DIRECTORY).filter(is_writable).map(PathBuf::from))
        {
            return Self::at(shared);
        }
        let base = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
        Self { path: base.map(|base| base.join("rollcall/claims").into()), is_personal: true }
    }

    /// Its directory; `None` for a user without a home.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether it is the user's own, so that its claims and drains bind nobody else.
    pub fn is_personal(&self) -> bool {
        self.is_personal
    }

    async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&Directory) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone().ok_or(StoreError::NoDirectory)?;
        let directory = Directory::new(&path);
        aside(patience, move || work(&directory))
            .await
            .unwrap_or_else(|| Err(StoreError::Hung(path.to_path_buf())))
    }

    /// The claims that are live, and the drains.
    pub async fn read(&self) -> Result<Ledger, StoreError> {
        match self.run(READ_PATIENCE, Directory::read).await {
            // A user who cannot reach a home has claimed nothing there.
            Err(StoreError::NoDirectory | StoreError::Io(..)) if self.is_personal => Ok(Ledger::default()),
            outcome => outcome,
        }
    }

    /// Gives `choose` the ledger, and claims what it chooses. Nobody else claims in between.
    pub(crate) async fn claim<E: Send + 'static>(
        &self,
        (lease, allocation): (Lease, Option<String>),
        choose: impl FnOnce(&Ledger) -> Result<Placement, E> + Send + 'static,
    ) -> Result<Result<(Placement, Claim), E>, StoreError> {
        self.run(PATIENCE, move |directory| {
            let _lock = directory.lock()?;
            let ledger = directory.read()?;
            directory.sweep(&ledger);
            let placement = match choose(&ledger) {
                Ok(placement) => placement,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let claim = Claim::new(&placement, lease, allocation, ledger.now_s);
            directory.create(&claim.file_name(), &claim)?;
            Ok(Ok((placement, claim)))
        })
        .await
    }

    /// Renews a claim until this is dropped. It ends only if the claim has been released.
    pub async fn hold(&self, claim: &Claim) {
        loop {
            tokio::time::sleep(Duration::from_secs_f64(claim.lasts_s / 4.0)).await;
            let name = claim.file_name();
            // Any other failure may pass before the claim expires.
            if let Ok(false) = self.run(PATIENCE, move |directory| directory.renew(&name)).await {
                return;
            }
        }
    }

    /// Ends a claim. Only its owner may, or an admin: root, or the directory's owner.
    pub async fn release(&self, claim: &Claim) -> Result<(), StoreError> {
        let name = claim.file_name();
        self.run(READ_PATIENCE, move |directory| directory.remove(&name)).await
    }

    /// Takes nodes out of every map until they are resumed.
    pub async fn drain(&self, nodes: Vec<DrainedNode>, reason: &str) -> Result<(), StoreError> {
        let drain = Drain::new(nodes, reason);
        self.run(PATIENCE, move |directory| {
            directory.lock().and_then(|_lock| directory.create(&drain.file_name(), &drain))
        })
        .await
    }

    /// Takes these nodes out of every drain, and gives the names that were in one. If one of those drains is not
    /// the caller's to end, nothing changes.
    pub async fn resume(&self, nodes: Vec<Node>) -> Result<Vec<String>, StoreError> {
        self.run(PATIENCE, move |directory| {
            if directory.read()?.drains.is_empty() {
                return Ok(Vec::new());
            }
            let _lock = directory.lock()?;
            let changes = directory.read()?.without(&nodes);
            changes.iter().try_for_each(|(drain, _)| directory.may_change(&drain.file_name()))?;
            for (drain, _) in &changes {
                if drain.nodes.is_empty() {
                    directory.remove(&drain.file_name())
                } else {
                    directory.replace(&drain.file_name(), drain)
                }?;
            }
            Ok(changes.into_iter().flat_map(|(_, names)| names).collect())
        })
        .await
    }
}
