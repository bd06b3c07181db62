//! Reads the stored value, and changes it by compare-and-set.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::value::StoredLedger;
use crate::claims::StoreError;
use crate::claims::records::VERSION;
use crate::nats::page::NODES_BUCKET;
use crate::nats::{Bucket, Nats, pack, unpack};
use crate::os::thread::run_blocking_within;
use crate::store::timing::CONTENTION;

const BUCKET: &str = "rollcall_claims";
const KEY: &str = "ledger";
/// How long a change may take. It is longer than the election of a new leader.
const PATIENCE: Duration = Duration::from_secs(25);
/// Writers that have just collided must be parted by more than a round trip.
const MAX_SPREAD_MS: u64 = 30;

/// What a change returns to its caller, and whether the value must be written.
pub(super) enum Transaction<T> {
    Changed(T),
    Unchanged(T),
}

/// The stored value, as it was fetched.
pub(super) struct Snapshot {
    pub(super) stored: StoredLedger,
    revision: u64,
    /// The time by the store's clock.
    pub(super) now_s: f64,
}

/// A write that got no answer, and so may have counted.
struct UnansweredWrite<T> {
    receipt: u64,
    outcome: T,
}

/// The key in NATS that has the claims and drains.
#[derive(Debug)]
pub(super) struct LedgerKey {
    pub(super) nats: Arc<Nats>,
    bucket: Bucket,
    /// The bucket whose clock is read. A reading is a write, which in `bucket` would void the
    /// changes that are under way.
    clock: Bucket,
    /// The writers of this process take turns, so that they do not void each other's work.
    turn: tokio::sync::Mutex<()>,
}

impl LedgerKey {
    pub(super) fn new(nats: Arc<Nats>) -> Self {
        Self {
            bucket: Bucket::new(Arc::clone(&nats), BUCKET),
            clock: Bucket::new(Arc::clone(&nats), NODES_BUCKET),
            nats,
            turn: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn fetch(&self, deadline: Instant) -> Result<Snapshot, StoreError> {
        let fetch_once = || async {
            let entry = self.bucket.get_only(KEY).await?;
            let now_s = self.clock.now_s().await?;
            Ok((entry, now_s))
        };
        let fetched = self.nats.retry_until(deadline, fetch_once).await;
        let (entry, now_s) = fetched.map_err(|error| StoreError::Remote(error.to_string()))?;

        let stored = if entry.value.is_empty() {
            StoredLedger::default()
        } else {
            unpack(&entry.value, VERSION)
                .map_err(|cause| self.failure(format!("the claims {cause}")))?
        };
        Ok(Snapshot {
            stored,
            revision: entry.revision,
            now_s,
        })
    }

    /// Gives `change` the value and the store's time, and writes what it makes of the value. If
    /// another writer was faster, `change` is called again with the newer value.
    pub(super) async fn transact<T, F>(&self, change: F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: FnOnce(&mut StoredLedger, f64) -> Result<Transaction<T>, StoreError>,
        F: Clone + Send + 'static,
    {
        let start = Instant::now();
        let deadline = start + PATIENCE;
        let Ok(_turn) = tokio::time::timeout(PATIENCE, self.turn.lock()).await else {
            return Err(self.failure("too many changes wait"));
        };

        let mut unanswered = Vec::<UnansweredWrite<T>>::new();
        loop {
            let snapshot = self.fetch(deadline).await?;
            let receipts = &snapshot.stored.receipts;
            let has_counted = |write: &UnansweredWrite<T>| receipts.contains(&write.receipt);
            if let Some(place) = unanswered.iter().position(has_counted) {
                return Ok(unanswered.swap_remove(place).outcome);
            }

            let revision = snapshot.revision;
            let receipt = fastrand::u64(..);
            let (outcome, value) = self.apply(change.clone(), snapshot, receipt).await?;
            let Some(value) = value else {
                return Ok(outcome);
            };
            if value.len() > self.nats.max_value_bytes() {
                let message = "the claims and drains have outgrown the server's max_payload";
                return Err(self.failure(message));
            }

            let swapped = self.bucket.swap(KEY, value, revision).await;
            let is_overdue = Instant::now() >= deadline;
            match swapped {
                Ok(true) => return Ok(outcome),
                Ok(false) if is_overdue => {
                    return Err(self.failure("others keep changing the claims"));
                }
                Ok(false) => {}
                Err(cause) if is_overdue => return Err(self.failure(cause)),
                Err(_) => unanswered.push(UnansweredWrite { receipt, outcome }),
            }
            let spread = Duration::from_millis(fastrand::u64(..MAX_SPREAD_MS));
            tokio::time::sleep(spread + CONTENTION.delay_after(start.elapsed())).await;
        }
    }

    /// Runs `change` on a thread, since it may map a job. Returns its outcome, and the packed value
    /// if there is one to write.
    async fn apply<T, F>(
        &self,
        change: F,
        mut snapshot: Snapshot,
        receipt: u64,
    ) -> Result<(T, Option<Vec<u8>>), StoreError>
    where
        T: Send + 'static,
        F: FnOnce(&mut StoredLedger, f64) -> Result<Transaction<T>, StoreError> + Send + 'static,
    {
        let work = move || match change(&mut snapshot.stored, snapshot.now_s)? {
            Transaction::Unchanged(outcome) => Ok((outcome, None)),
            Transaction::Changed(outcome) => {
                snapshot.stored.prepare_to_write(receipt, snapshot.now_s);
                Ok((outcome, Some(pack(&snapshot.stored))))
            }
        };
        match run_blocking_within(PATIENCE, work).await {
            Some(outcome) => outcome,
            None => Err(self.failure("the change took too long")),
        }
    }

    fn failure(&self, cause: impl Display) -> StoreError {
        StoreError::Remote(format!("{}: {cause}", self.nats.url))
    }
}
