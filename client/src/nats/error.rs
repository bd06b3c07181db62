//! The ways in which work with NATS can fail.

use std::io;

use async_nats::ConnectErrorKind;
use rollcall_support::text::excerpt;

use crate::os::thread::ThreadError;

/// Why one exchange with NATS failed.
#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    /// The URL is not that of NATS servers.
    #[error("expected nats://[USER:PASSWORD@]HOST[:PORT], with commas between servers")]
    BadUrl,
    /// The file of credentials cannot be read.
    #[error("NATS_CREDS: {0}")]
    Credentials(io::Error),
    /// The first connection failed.
    #[error("cannot connect: {0}")]
    Connect(async_nats::ConnectError),
    /// The connection was lost, and is being made again.
    #[error("no server can be reached")]
    Disconnected,
    /// The deadline passed before any answer came.
    #[error("it does not answer")]
    Timeout,
    /// A bucket is missing, and cannot be made.
    #[error("the bucket {bucket}: {cause}{}", jetstream_hint(*.has_jetstream))]
    CreateBucket {
        /// The bucket's name.
        bucket: &'static str,
        /// The server's refusal.
        cause: async_nats::Error,
        /// Whether the server says that it has JetStream.
        has_jetstream: bool,
    },
    /// A bucket that should have one key has others.
    #[error("the bucket {bucket} has other keys than '{key}'")]
    ForeignKeys {
        /// The bucket's name.
        bucket: &'static str,
        /// The one key that belongs there.
        key: String,
    },
    /// The key that was written to read the store's clock is gone.
    #[error("its clock has no reading")]
    NoClockReading,
    /// A value could not be packed or unpacked, for want of a thread.
    #[error("no thread could be started")]
    NoThread,
    /// Another collector has overwritten the pages of this one.
    #[error("another collector has the name {0} too; give each its own --name")]
    NameInUse(String),
    /// JetStream has refused or failed a request.
    #[error("{0}")]
    Request(async_nats::Error),
}

fn jetstream_hint(has_jetstream: bool) -> &'static str {
    if has_jetstream {
        ""
    } else {
        "; is JetStream on (nats-server -js)?"
    }
}

impl NatsError {
    /// Wraps any of the NATS client's error types, of which each request has its own.
    pub(super) fn request(cause: impl Into<async_nats::Error>) -> Self {
        Self::Request(cause.into())
    }
}

impl From<ThreadError> for NatsError {
    fn from(_: ThreadError) -> Self {
        Self::NoThread
    }
}

/// A failure, with the URL of the NATS cluster that it happened with.
#[derive(Debug, thiserror::Error)]
#[error("{url}: {}", excerpt(&.cause.to_string(), 300))]
pub struct ServerError {
    pub(super) url: String,
    pub(super) cause: NatsError,
}

impl ServerError {
    /// Whether a later try may succeed, so that a caller who waits should go on.
    pub(crate) fn may_pass(&self) -> bool {
        match &self.cause {
            NatsError::BadUrl
            | NatsError::Credentials(_)
            | NatsError::ForeignKeys { .. }
            | NatsError::NameInUse(_) => false,
            NatsError::Connect(cause) => !matches!(
                cause.kind(),
                ConnectErrorKind::ServerParse
                    | ConnectErrorKind::Authentication
                    | ConnectErrorKind::AuthorizationViolation
                    | ConnectErrorKind::Tls
            ),
            NatsError::CreateBucket { has_jetstream, .. } => *has_jetstream,
            NatsError::Disconnected
            | NatsError::Timeout
            | NatsError::NoClockReading
            | NatsError::NoThread
            | NatsError::Request(_) => true,
        }
    }
}
