//! The changes to a store that is a directory, each on a thread, since its file system may hang.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Node;

use super::directory::Directory;
use super::timing::{PATIENCE, READ_PATIENCE};
use crate::claims::owners::owner;
use crate::claims::records::{Claim, Drain};
use crate::claims::{Actor, Change, Ledger, StoreError};
use crate::os::thread::run_blocking_within;

/// A claim with less time left may expire while it is renewed.
const MARGIN_S: f64 = 5.0;

#[derive(Debug, Clone)]
pub(super) struct Files {
    /// `None` for a user without a home.
    pub(super) path: Option<Arc<Path>>,
    pub(super) is_personal: bool,
}

/// The file of a new claim, which goes again if its caller has stopped waiting.
struct Undelivered(Directory, Option<String>);

impl Drop for Undelivered {
    fn drop(&mut self) {
        self.1.iter().for_each(|name| _ = self.0.remove(name));
    }
}

impl Files {
    async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&Directory) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone().ok_or(StoreError::NoDirectory)?;
        let directory = Directory::new(&path);
        run_blocking_within(patience, move || work(&directory))
            .await
            .unwrap_or_else(|| Err(StoreError::Hung(path.to_path_buf())))
    }

    pub(super) async fn read(&self) -> Result<Ledger, StoreError> {
        match self.run(READ_PATIENCE, Directory::read).await {
            // A user who cannot reach a home has claimed nothing there.
            Err(StoreError::NoDirectory) => Ok(Ledger::default()),
            Err(StoreError::Io(_, cause))
                if self.is_personal && cause.kind() == ErrorKind::PermissionDenied =>
            {
                Ok(Ledger::default())
            }
            outcome => outcome,
        }
    }

    pub(super) async fn claim<T: Send + 'static, E: Send + 'static>(
        &self,
        grant: impl FnOnce(&Ledger) -> Result<(T, Claim), E> + Send + 'static,
    ) -> Result<Result<(T, Claim), E>, StoreError> {
        let make = move |directory: &Directory| {
            let _lock = directory.lock()?;
            let ledger = directory.read()?;
            directory.sweep(&ledger);
            let granted = grant(&ledger);
            let name = granted
                .as_ref()
                .ok()
                .map(|(_, claim)| Claim::file_name(&claim.id));
            name.iter()
                .zip(&granted)
                .try_for_each(|(name, (_, claim))| directory.create(name, claim))?;
            Ok((granted, Undelivered(directory.clone(), name)))
        };
        let (granted, mut undelivered) = self.run(PATIENCE, make).await?;
        undelivered.1 = None;
        Ok(granted)
    }

    pub(super) async fn change(
        &self,
        id: &str,
        change: Change,
        actor: Option<Actor>,
    ) -> Result<bool, StoreError> {
        let name = Claim::file_name(id);
        self.run(READ_PATIENCE, move |directory| {
            let Some((claim, renewed_s)) = directory.claim(&name)? else {
                return Ok(false);
            };
            actor
                .iter()
                .try_for_each(|actor| actor.may_end(|| owner(claim.user.as_deref(), claim.uid)))?;
            match change {
                Change::Renew if claim.expires_at_s(renewed_s) > directory.now_s() + MARGIN_S => {
                    directory.renew(&name)
                }
                Change::Renew => {
                    let _lock = directory.lock()?;
                    if directory.read()?.has_overtaken(&claim, renewed_s) {
                        directory.remove(&name).map(|()| false)
                    } else {
                        directory.renew(&name)
                    }
                }
                Change::Release => directory.remove(&name).map(|()| true),
            }
        })
        .await
    }

    pub(super) async fn drain(&self, drain: Drain) -> Result<(), StoreError> {
        self.run(PATIENCE, move |directory| {
            directory
                .lock()
                .and_then(|_lock| directory.create(&drain.file_name(), &drain))
        })
        .await
    }

    pub(super) async fn resume(
        &self,
        nodes: Vec<Node>,
        actor: Option<Actor>,
    ) -> Result<Vec<String>, StoreError> {
        self.run(PATIENCE, move |directory| {
            if directory.read()?.drains.is_empty() {
                return Ok(Vec::new());
            }
            let _lock = directory.lock()?;
            let changes = directory.read()?.without(&nodes);
            for (drain, _) in &changes {
                actor.iter().try_for_each(|actor| {
                    actor.may_end(|| owner(drain.user.as_deref(), drain.uid))
                })?;
                directory.may_change(&drain.file_name())?;
            }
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
