//! One key-value bucket. Reads go to its leader, since a replica may lag.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, LastRawMessageErrorKind};
use async_nats::jetstream::{Context, kv};
use futures_util::TryStreamExt;
use rollcall_support::lock;
use tokio::sync::OnceCell;

use super::connection::{EXCHANGE_TIMEOUT, Nats};
use super::error::NatsError;

/// The key that is written only to see what time the store puts on it.
const CLOCK_KEY: &str = "clock";
/// How long a reading of the store's clock is carried forward by ours.
const CLOCK_READING_LIFE: Duration = Duration::from_secs(5);

/// The newest value of a key.
pub(crate) struct Entry {
    pub(crate) value: Vec<u8>,
    pub(crate) revision: u64,
    /// When the value was written, by the store's clock.
    pub(crate) stored_s: f64,
}

#[derive(Debug, Clone, Copy)]
struct ClockReading {
    store_time_s: f64,
    taken_at: Instant,
}

/// A bucket, which is opened or made when it is first used.
#[derive(Debug)]
pub(crate) struct Bucket {
    pub(crate) nats: Arc<Nats>,
    name: &'static str,
    context: OnceLock<Context>,
    store: OnceCell<kv::Store>,
    /// Set after a failure, since NATS may have come back without the bucket.
    may_be_gone: AtomicBool,
    clock: Mutex<Option<ClockReading>>,
}

impl Bucket {
    pub(crate) fn new(nats: Arc<Nats>, name: &'static str) -> Self {
        Self {
            nats,
            name,
            context: OnceLock::new(),
            store: OnceCell::new(),
            may_be_gone: AtomicBool::new(false),
            clock: Mutex::default(),
        }
    }

    /// The newest entry of `key`. A key that was deleted has an empty value.
    pub(crate) async fn get(&self, key: &str) -> Result<Option<Entry>, NatsError> {
        let store = self.store().await?;
        let subject = subject(store, key);
        match store.stream.get_last_raw_message_by_subject(&subject).await {
            Ok(message) => Ok(Some(Entry {
                value: message.payload.into(),
                revision: message.sequence,
                stored_s: message.time.unix_timestamp_nanos() as f64 / 1e9,
            })),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.suspect_loss(error)),
        }
    }

    /// The entry of a bucket that has only this one key. If the bucket is empty, so is the entry,
    /// which then has the revision to [`Bucket::swap`] against.
    pub(crate) async fn get_only(&self, key: &str) -> Result<Entry, NatsError> {
        if let Some(entry) = self.get(key).await? {
            return Ok(entry);
        }
        let store = self.store().await?;
        let info = store.stream.get_info().await.map_err(NatsError::request)?;
        if info.state.messages > 0 {
            return Err(NatsError::ForeignKeys {
                bucket: self.name,
                key: key.to_owned(),
            });
        }
        Ok(Entry {
            value: Vec::new(),
            revision: info.state.last_sequence,
            stored_s: 0.0,
        })
    }

    /// Writes a value, and returns its revision.
    pub(crate) async fn put(&self, key: &str, value: Vec<u8>) -> Result<u64, NatsError> {
        let store = self.store().await?;
        let written = store.put(key, value.into()).await;
        written.map_err(|error| self.suspect_loss(error))
    }

    /// Writes a value only if the whole bucket still has this revision, and says whether it had.
    /// After an error, the value may have been written all the same.
    ///
    /// The compare-and-set on one key will not do: a cluster of version 2.9.10 lets several writers
    /// through at once.
    pub(crate) async fn swap(
        &self,
        key: &str,
        value: Vec<u8>,
        revision: u64,
    ) -> Result<bool, NatsError> {
        let subject = subject(self.store().await?, key);
        let message = PublishMessage::build()
            .payload(value.into())
            .expected_last_sequence(revision);
        let sent = self.context().await?.send_publish(subject, message).await;
        let acknowledgement = sent.map_err(NatsError::request)?;
        match acknowledgement.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(NatsError::request(error)),
        }
    }

    /// The keys that match a NATS pattern.
    pub(crate) async fn keys(&self, pattern: &str) -> Result<Vec<String>, NatsError> {
        let store = self.store().await?;
        let subjects = store
            .stream
            .info_with_subjects(subject(store, pattern))
            .await
            .map_err(|error| self.suspect_loss(error))?;
        subjects
            .map_ok(|(subject, _)| subject.trim_start_matches(&store.prefix).to_owned())
            .try_collect()
            .await
            .map_err(NatsError::request)
    }

    /// Removes a key, and leaves no marker of the deletion.
    pub(crate) async fn remove(&self, key: &str) -> Result<(), NatsError> {
        let store = self.store().await?;
        let purge = store.stream.purge().filter(subject(store, key));
        purge.await.map_err(NatsError::request)?;
        Ok(())
    }

    /// The time that the store would put on a write now. All ages are worked out by this clock, so
    /// the clocks of two machines are never compared.
    pub(crate) async fn now_s(&self) -> Result<f64, NatsError> {
        let last_reading = *lock(&self.clock);
        if let Some(reading) = last_reading
            && reading.taken_at.elapsed() < CLOCK_READING_LIFE
        {
            return Ok(reading.store_time_s + reading.taken_at.elapsed().as_secs_f64());
        }

        self.put(CLOCK_KEY, b"tick".into()).await?;
        let tick = self.get(CLOCK_KEY).await?;
        let store_time_s = tick.ok_or(NatsError::NoClockReading)?.stored_s;
        *lock(&self.clock) = Some(ClockReading {
            store_time_s,
            taken_at: Instant::now(),
        });
        Ok(store_time_s)
    }

    async fn context(&self) -> Result<&Context, NatsError> {
        let client = self.nats.client().await?;
        Ok(self.context.get_or_init(|| {
            let mut context = async_nats::jetstream::new(client.clone());
            context.set_timeout(EXCHANGE_TIMEOUT);
            context
        }))
    }

    /// The open bucket. This fails while there is no connection, even if it was opened before.
    async fn store(&self) -> Result<&kv::Store, NatsError> {
        let client = self.nats.client().await?;
        if self.may_be_gone.load(Ordering::Relaxed) {
            self.open_or_create(client).await?;
            self.may_be_gone.store(false, Ordering::Relaxed);
        }
        let open = || self.open_or_create(client);
        self.store.get_or_try_init(open).await
    }

    /// A bucket that an admin has made is used as it is.
    async fn open_or_create(&self, client: &async_nats::Client) -> Result<kv::Store, NatsError> {
        let server = client.server_info();
        let context = self.context().await?;
        if let Ok(store) = context.get_key_value(self.name).await {
            return Ok(store);
        }

        // The bucket is made as its stream, because the client's `create_key_value` cannot read
        // what a server of version 2.9 answers.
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
        if let Err(cause) = context.create_stream(config).await {
            return Err(NatsError::CreateBucket {
                bucket: self.name,
                cause: cause.into(),
                has_jetstream: server.jetstream,
            });
        }
        let opened = context.get_key_value(self.name).await;
        opened.map_err(NatsError::request)
    }

    /// Wraps a request's error, and has the next request check that the bucket still exists.
    fn suspect_loss(&self, error: impl Into<async_nats::Error>) -> NatsError {
        self.may_be_gone.store(true, Ordering::Relaxed);
        NatsError::request(error)
    }
}

/// The subject of the stream under which `key` is stored.
fn subject(store: &kv::Store, key: &str) -> String {
    format!("{}{key}", store.prefix)
}
