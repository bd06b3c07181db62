//! One request that has found its route, and the reading of its query and body.

use std::collections::HashMap;
use std::sync::Arc;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use rollcall_client::{Client, HostList};
use rollcall_support::text::excerpt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::access::{Identity, Peer};
use crate::connection::READ_PATIENCE;
use crate::reply::Refusal;
use crate::service::Shared;

/// Room for the names of 10,000 nodes that do not fold.
const MAX_BODY_BYTES: usize = 1 << 20;
/// A body that may be larger waits for its turn, since it takes thirty times the room once it is read.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const MAX_DEPTH: usize = 8;
const MAX_HOSTS: u64 = 200_000;

pub(super) struct Call {
    pub(super) shared: Arc<Shared>,
    pub(super) peer: Peer,
    pub(super) identity: Option<Identity>,
    /// The path's, decoded.
    pub(super) parameter: String,
    pub(super) head: Parts,
    pub(super) body: Option<Incoming>,
    pub(super) turn: Option<tokio::sync::OwnedSemaphorePermit>,
}

/// The keys of a body that have yet to be read.
pub(super) struct Fields(pub(super) Map<String, Value>);

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Runs what takes time away from the thread that serves, with the stack that an expression's parser needs.
pub(super) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    let (send, answer) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(16 << 20)
        .spawn(move || drop(send.send(work())))
        .map_err(|error| Refusal::failed(&error))?;
    answer
        .await
        .map_err(|_| Refusal::failed(&"the work crashed"))
}

/// These only select among the service's nodes. Groups are the caller's to expand.
pub(super) fn hosts(key: &str, set: &str) -> Result<HostList, Refusal> {
    let wrong = |cause: &dyn ToString| Refusal::usage(format!("{key}: {}", cause.to_string()));
    if set.contains(['!', '&'])
        || rollcall_schemas::nodeset::count(set).map_err(|cause| wrong(&cause))? > MAX_HOSTS
    {
        return Err(wrong(&format!(
            "expected a node set without operators, of up to {MAX_HOSTS} names"
        )));
    }
    set.parse().map_err(|cause| wrong(&cause))
}

impl Call {
    /// The service's client, which changes things as the one who asks.
    pub(super) fn client(&self) -> Client {
        let client = self.shared.client.clone();
        let (name, is_admin) = self
            .identity
            .as_ref()
            .map_or(("", false), |it| (&it.name, it.is_admin));
        let store = client.claims().clone().acting_for(name, is_admin);
        client.store(store)
    }

    pub(super) fn query(&self, keys: &[&str]) -> Result<HashMap<String, String>, Refusal> {
        let pairs: HashMap<_, _> =
            form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        match pairs.keys().find(|key| !keys.contains(&key.as_str())) {
            Some(key) => Err(Refusal::usage(format!(
                "there is no parameter '{}'; this path has: {}",
                excerpt(key, 60),
                keys.join(" ")
            ))),
            None => Ok(pairs),
        }
    }

    /// An empty body has no keys.
    pub(super) async fn fields(&mut self) -> Result<Fields, Refusal> {
        let too_large = || {
            Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
                "the body is larger than the limit of 1 MiB",
            )
        };
        let too_slow = |_| {
            Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                "too_slow",
                "the body did not arrive within 10 s",
            )
        };
        let too_deep = || {
            Refusal::usage(format!(
                "the body is nested deeper than the limit of {MAX_DEPTH}"
            ))
        };
        self.query(&[])?;
        let body = self
            .body
            .take()
            .filter(|body| body.size_hint().lower() <= MAX_BODY_BYTES as u64)
            .ok_or_else(too_large)?;
        if body
            .size_hint()
            .upper()
            .is_none_or(|bytes| bytes > SMALL_BODY_BYTES)
        {
            self.turn = Some(
                self.shared.bodies[usize::from(self.identity.is_some())]
                    .enter()
                    .await?,
            );
        }
        let read =
            tokio::time::timeout(READ_PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect())
                .await
                .map_err(too_slow)?;
        let bytes = read
            .map_err(|error| {
                if error.is::<LengthLimitError>() {
                    too_large()
                } else {
                    Refusal::usage(error)
                }
            })?
            .to_bytes();
        let text = bytes
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&bytes)
            .trim_ascii();
        match serde_json::from_slice(if text.is_empty() { b"{}" } else { text }) {
            Ok(value) if depth(&value) > MAX_DEPTH => Err(too_deep()),
            Ok(Value::Object(fields)) => Ok(Fields(fields)),
            Ok(_) => Err(Refusal::usage("the body must be a JSON object")),
            Err(error) if error.to_string().starts_with("recursion") => Err(too_deep()),
            Err(error) => Err(Refusal::usage(format!("the body is not JSON: {error}"))),
        }
    }
}

impl Fields {
    /// `null` is as good as absent.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.remove(key).unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|error| Refusal::usage(format!("{key}: {}", excerpt(&error.to_string(), 200))))
    }

    pub(super) async fn hosts(&mut self, key: &'static str) -> Result<Option<HostList>, Refusal> {
        match self.take::<String>(key)?.filter(|set| !set.is_empty()) {
            Some(set) => aside(move || hosts(key, &set)).await?.map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn finish(self) -> Result<(), Refusal> {
        self.0.keys().next().map_or(Ok(()), |key| {
            Err(Refusal::usage(format!(
                "{}: there is no such key",
                excerpt(key, 60)
            )))
        })
    }
}
