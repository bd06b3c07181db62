//! The operations on a store in NATS.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rollcall_schemas::model::Node;

use super::transaction::{LedgerKey, Transaction};
use crate::claims::records::{Claim, Confirmation, Drain};
use crate::claims::{Actor, Change, Ledger, StoreError};
use crate::nats::Nats;
use crate::os::thread::run_blocking_within;
use crate::os::user;
use crate::store::timing::READ_PATIENCE;

#[derive(Debug)]
pub(crate) struct NatsStore {
    key: LedgerKey,
    has_last_read_failed: AtomicBool,
}

impl NatsStore {
    pub(crate) fn new(nats: Arc<Nats>) -> Self {
        Self {
            key: LedgerKey::new(nats),
            has_last_read_failed: AtomicBool::new(false),
        }
    }

    pub(crate) fn url(&self) -> &str {
        &self.key.nats.url
    }

    pub(crate) async fn read(&self) -> Result<Ledger, StoreError> {
        // While NATS is away, not every request of a service should wait long for it.
        let patience = if self.has_last_read_failed.load(Ordering::Relaxed) {
            READ_PATIENCE / 16
        } else {
            READ_PATIENCE
        };
        let fetched = self.key.fetch(Instant::now() + patience).await;
        let has_failed = fetched.is_err();
        self.has_last_read_failed
            .store(has_failed, Ordering::Relaxed);

        let snapshot = fetched?;
        Ok(snapshot.stored.ledger_at(snapshot.now_s))
    }

    /// Stores the claim that `grant` makes. It is called again if the ledger changes meanwhile.
    pub(crate) async fn claim<T: Send + 'static, E: Send + 'static>(
        &self,
        grant: impl FnOnce(&Ledger) -> Result<(T, Claim), E> + Clone + Send + 'static,
        actor: Option<&Actor>,
    ) -> Result<Result<(T, Claim), E>, StoreError> {
        let actor = actor_or_current_user(actor).await;
        let transaction = self.key.transact(move |stored, now_s| {
            let (value, mut claim) = match grant(&stored.ledger_at(now_s)) {
                Ok(granted) => granted,
                Err(refusal) => return Ok(Transaction::Unchanged(Err(refusal))),
            };
            claim.user = Some(actor.name);
            let id = claim.id.clone();
            stored.claims.insert(id, (now_s, claim.clone()));
            Ok(Transaction::Changed(Ok((value, claim))))
        });
        transaction.await
    }

    /// Renews or releases a claim, and says whether there is or was one.
    pub(crate) async fn change(
        &self,
        id: &str,
        change: Change,
        actor: Option<&Actor>,
    ) -> Result<bool, StoreError> {
        let id = id.to_owned();
        let actor = actor_or_current_user(actor).await;
        let transaction = self.key.transact(move |stored, now_s| {
            let Some((renewed_s, claim)) = stored.claims.remove(&id) else {
                return Ok(Transaction::Unchanged(false));
            };
            actor.may_end(|| claim.user.clone().unwrap_or_default())?;
            if change == Change::Release {
                return Ok(Transaction::Changed(true));
            }
            if stored.ledger_at(now_s).has_overtaken(&claim, renewed_s) {
                return Ok(Transaction::Changed(false));
            }
            stored.claims.insert(id, (now_s, claim));
            Ok(Transaction::Changed(true))
        });
        transaction.await
    }

    pub(crate) async fn confirm(
        &self,
        id: &str,
        on_nodes: &[String],
        actor: Option<&Actor>,
    ) -> Result<(), StoreError> {
        let id = id.to_owned();
        let on_nodes = on_nodes.to_vec();
        let actor = actor_or_current_user(actor).await;
        let transaction = self.key.transact(move |stored, now_s| {
            let Some((_, claim)) = stored.claims.get_mut(&id) else {
                return Ok(Transaction::Unchanged(()));
            };
            actor.may_end(|| claim.user.clone().unwrap_or_default())?;
            claim.confirmation = Some(Confirmation {
                at_unix_s: now_s,
                on_nodes: claim.own_nodes_among(on_nodes),
            });
            Ok(Transaction::Changed(()))
        });
        transaction.await
    }

    pub(crate) async fn drain(
        &self,
        mut drain: Drain,
        actor: Option<&Actor>,
    ) -> Result<(), StoreError> {
        drain.user = Some(actor_or_current_user(actor).await.name);
        let transaction = self.key.transact(move |stored, now_s| {
            drain.made_unix_s = Some(now_s);
            stored.drains.insert(drain.id.clone(), drain);
            Ok(Transaction::Changed(()))
        });
        transaction.await
    }

    pub(crate) async fn resume(
        &self,
        nodes: &[Node],
        actor: Option<&Actor>,
    ) -> Result<Vec<String>, StoreError> {
        let nodes = Arc::<[Node]>::from(nodes);
        let actor = actor_or_current_user(actor).await;
        let transaction = self.key.transact(move |stored, now_s| {
            let mut resumed = Vec::new();
            for (drain, names) in stored.ledger_at(now_s).without(&nodes) {
                actor.may_end(|| drain.user.clone().unwrap_or_default())?;
                resumed.extend(names);
                stored.drains.insert(drain.id.clone(), drain);
            }
            if resumed.is_empty() {
                return Ok(Transaction::Unchanged(resumed));
            }
            stored.drains.retain(|_, drain| !drain.nodes.is_empty());
            Ok(Transaction::Changed(resumed))
        });
        transaction.await
    }
}

/// NATS knows nothing of users, so a caller who writes to it directly is taken at their word.
async fn actor_or_current_user(actor: Option<&Actor>) -> Actor {
    if let Some(actor) = actor {
        return actor.clone();
    }
    let uid = rustix::process::geteuid().as_raw();
    let name = run_blocking_within(user::LOOKUP_TIMEOUT, move || user::name(uid)).await;
    Actor {
        name: name.unwrap_or_else(|| uid.to_string()),
        is_admin: uid == 0,
    }
}
