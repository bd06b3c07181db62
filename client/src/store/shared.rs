//! A store in NATS. All claims and drains are one value, which is changed by compare-and-set. So a
//! claim is granted only against the very ledger that it is added to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rollcall_schemas::model::Node;
use serde::{Deserialize, Serialize};

use super::timing::{CONTENTION, READ_PATIENCE};
use crate::claims::records::{Claim, Drain, SWEEP_AFTER_S, VERSION};
use crate::claims::{Actor, Change, Ledger, StoreError};
use crate::nats::page::NODES_BUCKET;
use crate::nats::{Bucket, Nats, pack, unpack};
use crate::os::thread::run_blocking_within;
use crate::os::user;

const BUCKET: &str = "rollcall_claims";
const KEY: &str = "ledger";
/// Longer than the election of a new leader.
const PATIENCE: Duration = Duration::from_secs(25);
/// How many writes are remembered.
const RECEIPTS: usize = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Book {
    version: u32,
    /// By id, each with when it was last renewed.
    claims: BTreeMap<String, (f64, Claim)>,
    drains: BTreeMap<String, Drain>,
    /// By these a writer whose answer was lost finds that its write has counted.
    receipts: VecDeque<u64>,
}

impl Book {
    fn ledger(&self, now_s: f64) -> Ledger {
        let claim = |(id, (renewed_s, claim)): (&String, &(f64, Claim))| {
            let mut claim = claim.clone();
            claim.id.clone_from(id);
            claim.expires_in_s = claim.seconds_left(*renewed_s, now_s);
            claim
        };
        let drain = |(id, drain): (&String, &Drain)| {
            let mut drain = drain.clone();
            drain.id.clone_from(id);
            drain
        };
        let mut claims: Vec<_> = self
            .claims
            .iter()
            .map(claim)
            .filter(|claim| claim.expires_in_s > 0.0)
            .collect();
        claims.sort_by(|a, b| a.granted_unix_s.total_cmp(&b.granted_unix_s));
        Ledger {
            claims,
            drains: self.drains.iter().map(drain).collect(),
            now_s,
            ..Ledger::default()
        }
    }
}

/// What a change gives, and whether it has touched the book.
type Changed<T> = Result<(T, bool), StoreError>;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) nats: Arc<Nats>,
    bucket: Bucket,
    /// Its clock is ours too, since a reading is a write, and any write here would void those under
    /// way.
    nodes: Bucket,
    /// This process's writers take turns, so that they do not void each other's work.
    turn: tokio::sync::Mutex<()>,
    is_failing: AtomicBool,
}

/// NATS knows nothing of users, so one who writes to it directly is taken at their word.
async fn or_us(actor: Option<&Actor>) -> Actor {
    let uid = rustix::process::geteuid().as_raw();
    match actor {
        Some(actor) => actor.clone(),
        None => {
            let name = run_blocking_within(user::LOOKUP_TIMEOUT, move || user::name(uid)).await;
            Actor {
                name: name.unwrap_or_else(|| uid.to_string()),
                is_admin: uid == 0,
            }
        }
    }
}

impl Shared {
    pub(super) fn new(nats: Arc<Nats>) -> Self {
        Self {
            bucket: Bucket::new(Arc::clone(&nats), BUCKET),
            nodes: Bucket::new(Arc::clone(&nats), NODES_BUCKET),
            nats,
            turn: tokio::sync::Mutex::default(),
            is_failing: false.into(),
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError::Remote(format!("{}: {cause}", self.nats.url))
    }

    /// The book, its revision, and the store's time.
    async fn fetch(&self, deadline: Instant) -> Result<(Book, u64, f64), StoreError> {
        let fetch = || async { Ok((self.bucket.get_only(KEY).await?, self.nodes.now_s().await?)) };
        let (entry, now_s) = self
            .nats
            .retry_until(deadline, fetch)
            .await
            .map_err(|error| StoreError::Remote(error.to_string()))?;
        let book = if entry.value.is_empty() {
            Ok(Book::default())
        } else {
            unpack(&entry.value, VERSION)
        };
        Ok((
            book.map_err(|cause| self.failure(format!("the claims {cause}")))?,
            entry.revision,
            now_s,
        ))
    }

    pub(super) async fn read(&self) -> Result<Ledger, StoreError> {
        // While NATS is away, not every request waits for it.
        let patience = if self.is_failing.load(Ordering::Relaxed) {
            READ_PATIENCE / 16
        } else {
            READ_PATIENCE
        };
        let fetched = self.fetch(Instant::now() + patience).await;
        self.is_failing.store(fetched.is_err(), Ordering::Relaxed);
        fetched.map(|(book, _, now_s)| book.ledger(now_s))
    }

    /// `change` may be called again, with a newer book.
    async fn transact<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Book, f64) -> Changed<T> + Clone + Send + 'static,
    ) -> Result<T, StoreError> {
        let start = Instant::now();
        let (deadline, mut unanswered) = (start + PATIENCE, Vec::<(u64, T)>::new());
        let _turn = tokio::time::timeout(PATIENCE, self.turn.lock())
            .await
            .map_err(|_| self.failure("too many changes wait"))?;
        loop {
            let (mut book, revision, now_s) = self.fetch(deadline).await?;
            if let Some(place) = unanswered
                .iter()
                .position(|(receipt, _)| book.receipts.contains(receipt))
            {
                return Ok(unanswered.swap_remove(place).1);
            }
            let (change, receipt) = (change.clone(), fastrand::u64(..));
            let work = move || {
                let (outcome, is_changed) = change(&mut book, now_s)?;
                book.claims.retain(|_, (renewed_s, claim)| {
                    claim.seconds_left(*renewed_s, now_s) > -SWEEP_AFTER_S
                });
                book.receipts.push_front(receipt);
                book.receipts.truncate(RECEIPTS);
                book.version = VERSION;
                Ok::<_, StoreError>((outcome, is_changed.then(|| pack(&book))))
            };
            let (outcome, value) = run_blocking_within(PATIENCE, work)
                .await
                .ok_or_else(|| self.failure("the change took too long"))??;
            let Some(value) = value else {
                return Ok(outcome);
            };
            if value.len() > self.nats.max_value_bytes() {
                return Err(
                    self.failure("the claims and drains have outgrown the server's max_payload")
                );
            }
            match self.bucket.swap(KEY, value, revision).await {
                Ok(true) => return Ok(outcome),
                Ok(false) if Instant::now() >= deadline => {
                    return Err(self.failure("others keep changing the claims"));
                }
                Err(cause) if Instant::now() >= deadline => return Err(self.failure(cause)),
                Ok(false) => {}
                Err(_) => unanswered.push((receipt, outcome)),
            }
            // Those who have just collided must be parted by more than a round trip.
            let spread = Duration::from_millis(fastrand::u64(..30));
            tokio::time::sleep(spread + CONTENTION.delay_after(start.elapsed())).await;
        }
    }

    pub(super) async fn claim<T: Send + 'static, E: Send + 'static>(
        &self,
        grant: impl FnOnce(&Ledger) -> Result<(T, Claim), E> + Clone + Send + 'static,
        actor: Option<&Actor>,
    ) -> Result<Result<(T, Claim), E>, StoreError> {
        let user = or_us(actor).await.name;
        self.transact(move |book, now_s| {
            let mut granted = grant(&book.ledger(now_s));
            if let Ok((_, claim)) = &mut granted {
                claim.user = Some(user);
                book.claims.insert(claim.id.clone(), (now_s, claim.clone()));
            }
            let is_changed = granted.is_ok();
            Ok((granted, is_changed))
        })
        .await
    }

    pub(super) async fn change(
        &self,
        id: &str,
        change: Change,
        actor: Option<&Actor>,
    ) -> Result<bool, StoreError> {
        let (id, actor) = (id.to_owned(), or_us(actor).await);
        self.transact(move |book, now_s| {
            let Some((renewed_s, claim)) = book.claims.remove(&id) else {
                return Ok((false, false));
            };
            actor.may_end(|| claim.user.clone().unwrap_or_default())?;
            let stays =
                change == Change::Renew && !book.ledger(now_s).has_overtaken(&claim, renewed_s);
            book.claims.extend(stays.then_some((id, (now_s, claim))));
            Ok((stays || change == Change::Release, true))
        })
        .await
    }

    pub(super) async fn drain(
        &self,
        mut drain: Drain,
        actor: Option<&Actor>,
    ) -> Result<(), StoreError> {
        drain.user = Some(or_us(actor).await.name);
        self.transact(move |book, _| Ok((drop(book.drains.insert(drain.id.clone(), drain)), true)))
            .await
    }

    pub(super) async fn resume(
        &self,
        nodes: &[Node],
        actor: Option<&Actor>,
    ) -> Result<Vec<String>, StoreError> {
        let (nodes, actor) = (Arc::<[Node]>::from(nodes), or_us(actor).await);
        self.transact(move |book, now_s| {
            let mut resumed = Vec::new();
            for (drain, names) in book.ledger(now_s).without(&nodes) {
                actor.may_end(|| drain.user.clone().unwrap_or_default())?;
                resumed.extend(names);
                book.drains.insert(drain.id.clone(), drain);
            }
            book.drains.retain(|_, drain| !drain.nodes.is_empty());
            let is_changed = !resumed.is_empty();
            Ok((resumed, is_changed))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::Lease;

    /// A stored value with one claim, which was last renewed at the time 1000.
    fn with_claim_lasting(lasts_s: f64) -> Book {
        let claim = serde_json::json!({
            "version": 1,
            "nodes": [],
            "granted_unix_s": 1000.0,
            "lasts_s": lasts_s,
            "job_has_started": false,
        });
        let claim = serde_json::from_value(claim).unwrap();
        Book {
            claims: BTreeMap::from([("a".to_owned(), (1000.0, claim))]),
            ..Book::default()
        }
    }

    #[test]
    fn a_claim_expires_after_the_longest_lease_whatever_its_record_says() {
        let longest_s = Lease::LONGEST.as_secs_f64();
        let book = with_claim_lasting(1e12);
        assert_eq!(book.ledger(1000.0).claims[0].expires_in_s, longest_s);
        assert_eq!(book.ledger(1000.0 + longest_s).claims, []);
    }

    #[test]
    fn a_renewal_in_the_future_does_not_lengthen_a_claim() {
        let book = with_claim_lasting(60.0);
        assert_eq!(book.ledger(0.0).claims[0].expires_in_s, 60.0);
        assert_eq!(book.ledger(1045.0).claims[0].expires_in_s, 15.0);
    }
}
