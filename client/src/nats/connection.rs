//! The connection to a NATS cluster, which is made when it is first needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use rollcall_support::Backoff;
use tokio::sync::OnceCell;

use super::error::{NatsError, ServerError};

/// The timeout of one exchange with a server.
pub(crate) const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(2);
/// What a server takes in one message, unless it says otherwise.
const DEFAULT_MAX_PAYLOAD_BYTES: usize = 1 << 20;
/// The part of a message that is left for its headers.
const HEADER_BYTES: usize = 1024;

/// The pause after a failed exchange. It does not grow, since an election takes only seconds.
const RETRY_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(200), Duration::from_millis(200)).jitter(0.5, 1.5);

/// The servers of one NATS cluster.
pub(crate) struct Nats {
    /// The URL of the first server, without any password.
    pub(crate) url: String,
    /// There is at least one.
    servers: Vec<ServerAddr>,
    client: OnceCell<async_nats::Client>,
}

/// Shows only the URL, and never a password.
impl std::fmt::Debug for Nats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url)
    }
}

impl Nats {
    /// Reads one URL, or several with commas between them.
    pub(crate) fn new(urls: &str) -> Result<Arc<Self>, NatsError> {
        let mut servers = Vec::new();
        for url in urls.split(',') {
            match url.trim().parse::<ServerAddr>() {
                Ok(server) if !server.host().is_empty() => servers.push(server),
                _ => return Err(NatsError::BadUrl),
            }
        }
        Ok(Arc::new(Self {
            url: format!("nats://{}:{}", servers[0].host(), servers[0].port()),
            servers,
            client: OnceCell::new(),
        }))
    }

    /// The connected client. It is withheld while it reconnects, because it would keep a write
    /// until then, and that write would arrive as if it were new.
    pub(super) async fn client(&self) -> Result<&async_nats::Client, NatsError> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        if client.connection_state() == State::Connected {
            Ok(client)
        } else {
            Err(NatsError::Disconnected)
        }
    }

    async fn connect(&self) -> Result<async_nats::Client, NatsError> {
        let mut options = self.credentials().await?;
        if let Some(file) = std::env::var_os("NATS_CA") {
            options = options.add_root_certificates(file.into());
        }
        options
            .name("rollcall")
            .connection_timeout(EXCHANGE_TIMEOUT)
            .ping_interval(EXCHANGE_TIMEOUT)
            .max_reconnects(None)
            .connect(&self.servers)
            .await
            .map_err(NatsError::Connect)
    }

    /// The password or token in the first server's URL, or else the file that `NATS_CREDS` names.
    async fn credentials(&self) -> Result<ConnectOptions, NatsError> {
        let user = self.servers[0].username().map(percent_decode);
        let password = self.servers[0].password().map(percent_decode);
        match (user, password) {
            (Some(user), Some(password)) => {
                Ok(ConnectOptions::with_user_and_password(user, password))
            }
            (Some(token), None) => Ok(ConnectOptions::with_token(token)),
            (None, _) => match std::env::var_os("NATS_CREDS") {
                Some(file) => ConnectOptions::with_credentials_file(file)
                    .await
                    .map_err(NatsError::Credentials),
                None => Ok(ConnectOptions::new()),
            },
        }
    }

    /// The largest value that the servers take.
    pub(crate) fn max_value_bytes(&self) -> usize {
        let max_payload = match self.client.get() {
            Some(client) => client.server_info().max_payload,
            None => DEFAULT_MAX_PAYLOAD_BYTES,
        };
        max_payload.saturating_sub(HEADER_BYTES)
    }

    /// Tries `exchange` until it succeeds or `deadline` passes, which rides out the election of a
    /// new leader. If no connection was ever made, the first failure is final.
    pub(crate) async fn retry_until<T, F>(
        &self,
        deadline: Instant,
        exchange: impl Fn() -> F,
    ) -> Result<T, ServerError>
    where
        F: Future<Output = Result<T, NatsError>>,
    {
        let mut backoff = RETRY_BACKOFF;
        let mut last_error = NatsError::Timeout;
        while let Ok(outcome) = tokio::time::timeout_at(deadline.into(), exchange()).await {
            match outcome {
                Ok(value) => return Ok(value),
                Err(error) => last_error = error,
            }
            if !self.client.initialized() || Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        Err(self.failure(last_error))
    }

    /// Adds this cluster's URL to `cause`.
    pub(crate) fn failure(&self, cause: NatsError) -> ServerError {
        ServerError {
            url: self.url.clone(),
            cause,
        }
    }
}

fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
