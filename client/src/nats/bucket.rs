//! One key-value bucket. Reads go to its leader, since a replica may lag.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, LastRawMessageErrorKind};
use async_nats::jetstream::{Context, kv};
use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

use super::{Nats, TIMEOUT};

const CLOCK: &str = "clock";
/// How long a reading of the store's clock is carried on by ours.
const CLOCK_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Entry {
    pub(crate) value: Vec<u8>,
    pub(crate) revision: u64,
    /// By the store's clock.
    pub(crate) stored_s: f64,
}

#[derive(Debug)]
pub(crate) struct Bucket {
    pub(super) nats: Arc<Nats>,
    name: &'static str,
    context: OnceLock<Context>,
    store: OnceCell<kv::Store>,
    /// After a failure, since NATS may have come back without it.
    may_be_gone: AtomicBool,
    clock: Mutex<Option<(f64, Instant)>>,
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Bucket {
    pub(crate) fn new(nats: Arc<Nats>, name: &'static str) -> Self {
        Self {
            nats,
            name,
            context: OnceLock::new(),
            store: OnceCell::new(),
            may_be_gone: false.into(),
            clock: Mutex::default(),
        }
    }

    async fn context(&self) -> Result<&Context, String> {
        let client = self.nats.client().await?;
        Ok(self.context.get_or_init(|| {
            let mut context = async_nats::jetstream::new(client.clone());
            context.set_timeout(TIMEOUT);
            context
        }))
    }

    /// One that an admin has made is used as it is.
    async fn store(&self) -> Result<&kv::Store, String> {
        let client = self.nats.client().await?;
        let open = async || {
            let server = client.server_info();
            let context = self.context().await?;
            if let Ok(store) = context.get_key_value(self.name).await {
                return Ok(store);
            }
            // As its stream, since the client's `create_key_value` cannot read what a server of version 2.9 answers.
            let config = stream::Config {
                name: format!("KV_{}", self.name),
                subjects: vec![format!("$KV.{}.>", self.name)],
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                allow_rollup: true,
                allow_direct: true,
                deny_delete: true,
                num_replicas: if server.cluster.is_some() { 3 } else { 1 },
                ..stream::Config::default()
            };
            let hint = if server.jetstream {
                ""
            } else {
                "; is JetStream on (nats-server -js)?"
            };
            context
                .create_stream(config)
                .await
                .map_err(|cause| format!("the bucket {}: {cause}{hint}", self.name))?;
            context.get_key_value(self.name).await.map_err(text)
        };
        if self.may_be_gone.load(Ordering::Relaxed) {
            open().await?;
            self.may_be_gone.store(false, Ordering::Relaxed);
        }
        self.store.get_or_try_init(open).await
    }

    fn failure(&self, error: impl ToString) -> String {
        self.may_be_gone.store(true, Ordering::Relaxed);
        text(error)
    }

    /// A key that was deleted has an empty value.
    pub(crate) async fn get(&self, key: &str) -> Result<Option<Entry>, String> {
        let store = self.store().await?;
        match store
            .stream
            .get_last_raw_message_by_subject(&format!("{}{key}", store.prefix))
            .await
        {
            Ok(it) => Ok(Some(Entry {
                value: it.payload.into(),
                revision: it.sequence,
                stored_s: it.time.unix_timestamp_nanos() as f64 / 1e9,
            })),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.failure(error)),
        }
    }

    pub(super) async fn put(&self, key: &str, value: Vec<u8>) -> Result<u64, String> {
        self.store()
            .await?
            .put(key, value.into())
            .await
            .map_err(|error| self.failure(error))
    }

    /// For a bucket with this one key: its entry, or else an empty one with the revision to [`Bucket::swap`] against.
    pub(crate) async fn get_only(&self, key: &str) -> Result<Entry, String> {
        if let Some(entry) = self.get(key).await? {
            return Ok(entry);
        }
        let state = self
            .store()
            .await?
            .stream
            .get_info()
            .await
            .map_err(text)?
            .state;
        let empty = Entry {
            value: Vec::new(),
            revision: state.last_sequence,
            stored_s: 0.0,
        };
        if state.messages == 0 {
            Ok(empty)
        } else {
            Err(format!(
                "the bucket {} has other keys than '{key}'",
                self.name
            ))
        }
    }

    /// Writes only if the whole bucket still has this revision, and says whether it has. After an error, it may have written.
    ///
    /// The compare-and-set on one key will not do: a cluster of version 2.9.10 lets several writers through at once.
    pub(crate) async fn swap(
        &self,
        key: &str,
        value: Vec<u8>,
        revision: u64,
    ) -> Result<bool, String> {
        let subject = format!("{}{key}", self.store().await?.prefix);
        let message = PublishMessage::build()
            .payload(value.into())
            .expected_last_sequence(revision);
        match self
            .context()
            .await?
            .send_publish(subject, message)
            .await
            .map_err(text)?
            .await
        {
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            outcome => outcome.map(|_| true).map_err(text),
        }
    }

    /// Those that match a NATS pattern.
    pub(super) async fn keys(&self, pattern: &str) -> Result<Vec<String>, String> {
        let store = self.store().await?;
        let subjects = store
            .stream
            .info_with_subjects(format!("{}{pattern}", store.prefix))
            .await
            .map_err(|error| self.failure(error))?;
        subjects
            .map_ok(|(subject, _)| subject.trim_start_matches(&store.prefix).to_owned())
            .try_collect()
            .await
            .map_err(text)
    }

    pub(super) async fn remove(&self, pattern: &str) -> Result<u64, String> {
        let store = self.store().await?;
        store
            .stream
            .purge()
            .filter(format!("{}{pattern}", store.prefix))
            .await
            .map(|answer| answer.purged)
            .map_err(text)
    }

    /// The time that the store would put on a write now, so that no two machines' clocks are compared.
    pub(crate) async fn now_s(&self) -> Result<f64, String> {
        let clock = || self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((then_s, at)) = clock().filter(|(_, at)| at.elapsed() < CLOCK_LIFE) {
            return Ok(then_s + at.elapsed().as_secs_f64());
        }
        self.put(CLOCK, b"tick".into()).await?;
        let now_s = self
            .get(CLOCK)
            .await?
            .ok_or("its clock has no reading")?
            .stored_s;
        *clock() = Some((now_s, Instant::now()));
        Ok(now_s)
    }
}
