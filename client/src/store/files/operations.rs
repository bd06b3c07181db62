//! The operations on a store that is a directory.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Node;

use super::directory::{Directory, Kind};
use super::location::Location;
use super::scan::Contents;
use crate::claims::owners::owner;
use crate::claims::records::{Claim, Drain, SWEEP_AFTER_S};
use crate::claims::{Actor, Change, Ledger, StoreError};
use crate::os::thread::Thread;
use crate::store::timing::{PATIENCE, READ_PATIENCE};

/// A claim with less time left may expire while it is renewed.
const RENEWAL_MARGIN_S: f64 = 5.0;

#[derive(Debug, Clone)]
pub(crate) struct Files {
    location: Arc<Location>,
    /// The thread that reads, changes or removes records. Making one always takes a new thread,
    /// since a claim's map may need the large stack.
    usual_thread: Thread,
}

impl Files {
    /// The store in `path`, which is created when it is first written to.
    pub(crate) fn at(path: &Path) -> Self {
        Self::in_location(Location::OnDemand(path.into()))
    }

    /// The store that the environment and the config name. This blocks while it reads them.
    pub(crate) fn usual() -> Self {
        Self::in_location(Location::usual())
    }

    fn in_location(location: Location) -> Self {
        Self {
            location: Arc::new(location),
            usual_thread: Thread::New,
        }
    }

    pub(crate) fn reuse_threads(&mut self) {
        self.usual_thread = Thread::Reused;
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.location.path().ok()
    }

    pub(crate) fn is_personal(&self) -> bool {
        self.location.is_personal()
    }

    /// Makes sure that the directory exists, and says whether it had to be created.
    pub(crate) async fn create_if_missing(&self) -> Result<bool, StoreError> {
        self.on_thread(Thread::New, PATIENCE, Location::create_if_missing)
            .await
    }

    /// All claims and drains. It is an error if one cannot be read.
    pub(crate) async fn read(&self) -> Result<Ledger, StoreError> {
        self.scan().await?.into_complete_ledger()
    }

    /// The claims and drains that can be read, and a line with the cause for each of the others.
    pub(crate) async fn read_leniently(&self) -> Result<(Ledger, Vec<String>), StoreError> {
        let contents = self.scan().await?;
        let mut causes = Vec::new();
        for file in contents.unreadable {
            causes.push(StoreError::Io(file.path, file.cause).to_string());
        }
        Ok((contents.ledger, causes))
    }

    async fn scan(&self) -> Result<Contents, StoreError> {
        self.if_it_exists(READ_PATIENCE, |directory| Contents::scan(directory, None))
            .await
    }

    /// Stores the claim that `grant` makes, which sees the ledger within the same turn.
    pub(crate) async fn claim<T: Send + 'static, E: Send + 'static>(
        &self,
        grant: impl FnOnce(&Ledger) -> Result<(T, Claim), E> + Send + 'static,
    ) -> Result<Result<(T, Claim), E>, StoreError> {
        let work = move |directory: &Directory| {
            let turn = directory.lock()?;
            let ledger = Contents::scan(directory, Some(&turn))?.into_complete_ledger()?;
            let (value, claim) = match grant(&ledger) {
                Ok(granted) => granted,
                Err(refusal) => return Ok(Err(refusal)),
            };
            directory.write_claim(&claim)?;
            let undelivered = UndeliveredClaim {
                directory: directory.clone(),
                id: Some(claim.id.clone()),
            };
            Ok(Ok((value, claim, undelivered)))
        };
        match self.in_directory(PATIENCE, work).await? {
            Ok((value, claim, undelivered)) => {
                undelivered.keep();
                Ok(Ok((value, claim)))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Renews or releases a claim, and says whether there is or was one.
    pub(crate) async fn change(
        &self,
        id: &str,
        change: Change,
        actor: Option<Actor>,
    ) -> Result<bool, StoreError> {
        let id = id.to_owned();
        self.if_it_exists(READ_PATIENCE, move |directory| match change {
            Change::Renew => renew(directory, &id, actor.as_ref()),
            Change::Release => release(directory, &id, actor.as_ref()),
        })
        .await
    }

    pub(crate) async fn confirm(
        &self,
        id: &str,
        on_nodes: &[String],
        actor: Option<Actor>,
    ) -> Result<(), StoreError> {
        let id = id.to_owned();
        let on_nodes = on_nodes.to_vec();
        self.if_it_exists(READ_PATIENCE, move |directory| {
            let Some(stored) = directory.claim(&id)? else {
                return Ok(());
            };
            check_claim_owner(directory, &stored.claim, actor.as_ref())?;
            directory.confirm(&id, stored.claim.own_nodes_among(on_nodes))
        })
        .await
    }

    pub(crate) async fn drain(&self, mut drain: Drain) -> Result<(), StoreError> {
        self.in_directory(PATIENCE, move |directory| {
            let _turn = directory.lock()?;
            drain.made_unix_s = Some(directory.now_s()?);
            directory.write_drain(&drain)
        })
        .await
    }

    pub(crate) async fn resume(
        &self,
        nodes: Vec<Node>,
        actor: Option<Actor>,
    ) -> Result<Vec<String>, StoreError> {
        self.if_it_exists(PATIENCE, move |directory| {
            resume(directory, &nodes, actor.as_ref())
        })
        .await
    }

    /// Runs `work` in the directory. A store that has yet to be created is empty, and so gives the
    /// default.
    async fn if_it_exists<T: Default + Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&Directory) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        if matches!(*self.location, Location::NoHome) {
            return Ok(T::default());
        }
        self.on_thread(self.usual_thread, patience, move |location| {
            if !location.exists()? {
                return Ok(T::default());
            }
            work(&Directory::open(location.path()?, patience)?)
        })
        .await
    }

    /// Runs `work` in the directory, which must exist.
    async fn in_directory<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&Directory) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.on_thread(Thread::New, patience, move |location| {
            work(&Directory::open(location.path()?, patience)?)
        })
        .await
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        thread: Thread,
        patience: Duration,
        work: impl FnOnce(&Location) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.location.path()?;
        let location = Arc::clone(&self.location);
        let working = thread.run(move || work(&location));
        match tokio::time::timeout(patience, working).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(no_thread)) => Err(StoreError::Io(path.into(), io::Error::other(no_thread))),
            Err(_) => Err(StoreError::Hung(path.into())),
        }
    }
}

/// Removes a new claim again if its caller has stopped waiting, and so never learns its id.
struct UndeliveredClaim {
    directory: Directory,
    /// `None` once the caller has the claim.
    id: Option<String>,
}

impl UndeliveredClaim {
    fn keep(mut self) {
        self.id = None;
    }
}

impl Drop for UndeliveredClaim {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            let _ = self.directory.remove_claim(id);
        }
    }
}

/// Checks that this process, and the `actor` for whom it works, may change `claim`.
fn check_claim_owner(
    directory: &Directory,
    claim: &Claim,
    actor: Option<&Actor>,
) -> Result<(), StoreError> {
    if let Some(actor) = actor {
        actor.may_end(|| owner(claim.user.as_deref(), claim.uid))?;
    }
    directory.check_may_change(claim.uid)
}

fn renew(directory: &Directory, id: &str, actor: Option<&Actor>) -> Result<bool, StoreError> {
    let Some(stored) = directory.claim(id)? else {
        return Ok(false);
    };
    if let Some(actor) = actor {
        actor.may_end(|| owner(stored.claim.user.as_deref(), stored.claim.uid))?;
    }
    let path = directory.path_of(Kind::Claim, id);
    let touch = || match stored.file.touch() {
        Ok(_) => Ok(true),
        Err(cause) => Err(StoreError::Io(path.clone(), cause)),
    };

    let renewed_s = stored.renewed_s();
    let seconds_left = stored.claim.seconds_left(renewed_s, directory.now_s()?);
    if seconds_left > RENEWAL_MARGIN_S {
        return touch();
    }
    if seconds_left < -SWEEP_AFTER_S {
        return Ok(false);
    }

    // Others may count the claim as expired, so it comes back only within a turn.
    let _turn = directory.lock()?;
    let ledger = Contents::scan(directory, None)?.into_complete_ledger()?;
    if ledger.has_overtaken(&stored.claim, renewed_s) {
        directory.remove_claim(id)?;
        return Ok(false);
    }
    // The claim may have been released during the wait for the turn.
    Ok(directory.claim(id)?.is_some() && touch()?)
}

/// The file is read only where its content says whose the claim is. So its owner or an admin can
/// also release a claim that is damaged.
fn release(directory: &Directory, id: &str, actor: Option<&Actor>) -> Result<bool, StoreError> {
    if actor.is_some_and(|actor| !actor.is_admin) {
        let Some(stored) = directory.claim(id)? else {
            return Ok(false);
        };
        check_claim_owner(directory, &stored.claim, actor)?;
    }
    directory.remove_claim(id)
}

fn resume(
    directory: &Directory,
    nodes: &[Node],
    actor: Option<&Actor>,
) -> Result<Vec<String>, StoreError> {
    // A caller who may only read the store can still learn that there is nothing to do.
    if read_all_drains(directory)?.drains.is_empty() {
        return Ok(Vec::new());
    }
    let _turn = directory.lock()?;
    let changes = read_all_drains(directory)?.without(nodes);
    for (drain, _) in &changes {
        if let Some(actor) = actor {
            actor.may_end(|| owner(drain.user.as_deref(), drain.uid))?;
        }
        directory.check_may_change(drain.uid)?;
    }

    let mut resumed = Vec::new();
    for (drain, names) in changes {
        if drain.nodes.is_empty() {
            directory.remove(&directory.path_of(Kind::Drain, &drain.id))?;
        } else {
            directory.write_drain(&drain)?;
        }
        resumed.extend(names);
    }
    Ok(resumed)
}

/// A ledger that has every drain, though it may lack claims.
fn read_all_drains(directory: &Directory) -> Result<Ledger, StoreError> {
    let mut contents = Contents::scan(directory, None)?;
    contents.unreadable.retain(|file| file.kind == Kind::Drain);
    contents.into_complete_ledger()
}
