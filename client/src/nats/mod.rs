//! Many collectors share one view through the key-value store of NATS JetStream, which does all the replication.

mod board;
mod bucket;
mod page;
mod publisher;

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{ConnectOptions, ServerAddr};
use flate2::Compression;
use percent_encoding::percent_decode_str;
use rollcall_support::text::excerpt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

pub(crate) use self::board::Board;
pub(crate) use self::bucket::Bucket;
pub(crate) use self::page::BUCKET as NODES_BUCKET;
pub use self::publisher::Publisher;

/// For one exchange with a server.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// The servers of one NATS cluster.
pub(crate) struct Nats {
    /// Its URL, without any password.
    pub(crate) name: String,
    servers: Vec<ServerAddr>,
    client: OnceCell<async_nats::Client>,
}

impl std::fmt::Debug for Nats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// As JSON, in gzip.
pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    let (json, mut packed) = (serde_json::to_vec(value).unwrap_or_default(), Vec::new());
    let _ = flate2::read::GzEncoder::new(&json[..], Compression::fast()).read_to_end(&mut packed);
    packed
}

/// Refuses a value whose `version` is later than this one.
pub(crate) fn unpack<T: DeserializeOwned>(packed: &[u8], version: u32) -> Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (mut json, damaged) = (Vec::new(), || "are damaged".to_owned());
    flate2::read::GzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .map_err(|_| damaged())?;
    match serde_json::from_slice::<Versioned>(&json)
        .map_err(|_| damaged())?
        .version
    {
        later if later > version => Err(format!(
            "are in version {later} of the format, of a later release"
        )),
        _ => serde_json::from_slice(&json).map_err(|_| damaged()),
    }
}

impl Nats {
    /// `url` may list several servers, with commas between.
    pub(crate) fn new(url: &str) -> Result<Arc<Self>, String> {
        let parse = |one: &str| {
            one.trim()
                .parse::<ServerAddr>()
                .ok()
                .filter(|server| !server.host().is_empty())
        };
        let servers = url.split(',').map(parse).collect::<Option<Vec<_>>>();
        let servers = servers
            .ok_or("expected nats://[USER:PASSWORD@]HOST[:PORT], with commas between servers")?;
        let name = format!("nats://{}:{}", servers[0].host(), servers[0].port());
        Ok(Arc::new(Self {
            name,
            servers,
            client: OnceCell::new(),
        }))
    }

    async fn connect(&self) -> Result<async_nats::Client, String> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (
            std::env::var_os("NATS_CREDS"),
            self.servers[0].username(),
            self.servers[0].password(),
        ) {
            (_, Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(decoded(user), decoded(password))
            }
            (_, Some(token), None) => ConnectOptions::with_token(decoded(token)),
            (Some(file), ..) => ConnectOptions::with_credentials_file(file)
                .await
                .map_err(|cause| format!("NATS_CREDS: {cause}"))?,
            _ => ConnectOptions::new(),
        };
        let options = std::env::var_os("NATS_CA")
            .into_iter()
            .fold(options, |options, file| {
                options.add_root_certificates(file.into())
            });
        let options = options
            .name("rollcall")
            .connection_timeout(TIMEOUT)
            .ping_interval(TIMEOUT)
            .max_reconnects(None);
        options
            .connect(&self.servers)
            .await
            .map_err(|cause| format!("cannot connect: {cause}"))
    }

    /// Not while it is reconnecting: a write would be kept until then, and arrive as if it were new.
    async fn client(&self) -> Result<&async_nats::Client, String> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        if client.connection_state() == State::Connected {
            Ok(client)
        } else {
            Err("no server can be reached".into())
        }
    }

    pub(crate) fn max_bytes(&self) -> usize {
        // Less some room for headers.
        self.client
            .get()
            .map_or(1 << 20, |client| client.server_info().max_payload)
            .saturating_sub(1024)
    }

    /// Tries until `deadline`, as a cluster that has lost its leader needs; but not if no connection was ever made.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, String>>>(
        &self,
        deadline: Instant,
        work: impl Fn() -> F,
    ) -> Result<T, String> {
        let mut cause = "it does not answer".to_owned();
        while let Ok(outcome) = tokio::time::timeout_at(deadline.into(), work()).await {
            match outcome {
                Ok(value) => return Ok(value),
                Err(own) => cause = own,
            }
            if !self.client.initialized() || Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
        }
        Err(format!("{}: {}", self.name, excerpt(&cause, 300)))
    }
}
