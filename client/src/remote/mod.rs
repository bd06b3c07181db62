//! The caller's side of `rollcall serve`.

mod http;

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Method, StatusCode};
use rollcall_collector::{HostList, Options};
use rollcall_mapper::{Placement, Request};
use rollcall_schemas::model::{Cluster, Node};
use rollcall_schemas::{Section, nodeset};
use rollcall_support::text::{decode, excerpt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use self::http::Address;
use crate::aside::aside;
use crate::store::{Change, Claim, Lease, Listing, StoreError};
use crate::{Client, Error, this_machine};

/// Longer than a service waits for its store.
const PATIENCE: Duration = Duration::from_secs(50);
/// The least that a view is waited for, since the service may first have to ask for mounts or processes.
const VIEW_PATIENCE: Duration = Duration::from_secs(10);
/// A longer node set does not go into a URL.
const MAX_QUERY_BYTES: usize = 8192;
/// How often a scheduler's choice is made anew because another claim came first.
const CHOICES: usize = 5;

#[derive(Clone)]
pub(crate) struct Remote(Arc<Service>);

struct Service {
    url: String,
    address: Address,
    token: Option<String>,
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.url)
    }
}

fn token() -> Result<Option<String>, String> {
    let text = match std::env::var_os("ROLLCALL_TOKEN_FILE").filter(|path| !path.is_empty()) {
        Some(path) => decode(
            &crate::read_limited(path.as_ref())
                .map_err(|cause| format!("ROLLCALL_TOKEN_FILE: {cause}"))?,
        ),
        None => std::env::var("ROLLCALL_TOKEN").unwrap_or_default(),
    };
    let mut words = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(str::split_whitespace);
    Ok(words.next().map(str::to_owned))
}

/// As a node set in which a port, if it is known, tells the daemons of one host apart.
fn entries<'a>(named: impl Iterator<Item = (&'a str, Option<u32>)>) -> String {
    let mut by_port = std::collections::BTreeMap::<_, Vec<_>>::new();
    named.for_each(|(name, port)| by_port.entry(port).or_default().push(name));
    let set = |(port, names): (Option<u32>, Vec<&str>)| match port {
        None => nodeset::fold(names),
        Some(port) => {
            let spelt: Vec<_> = names
                .iter()
                .map(|name| {
                    if name.contains(':') {
                        format!("tcp://[{name}]")
                    } else {
                        format!("tcp://{name}")
                    }
                })
                .collect();
            spelt
                .iter()
                .map(|name| format!("{name}:{port}"))
                .collect::<Vec<_>>()
                .join(",")
        }
    };
    by_port.into_iter().map(set).collect::<Vec<_>>().join(",")
}

fn of_hosts(hosts: &HostList) -> String {
    entries(hosts.iter().map(|host| {
        (
            host.name(),
            (host.has_port() && !host.is_ssh()).then(|| host.port().into()),
        )
    }))
}

fn of_nodes(nodes: &[Node]) -> String {
    entries(nodes.iter().map(|node| {
        (
            &*node.name,
            node.port
                .filter(|port| *port != u32::from(rollcall_schemas::DEFAULT_PORT)),
        )
    }))
}

impl Remote {
    pub(crate) fn new(url: &str) -> Result<Self, String> {
        Ok(Self(Arc::new(Service {
            address: Address::parse(url.trim())?,
            url: excerpt(url.trim(), 200),
            token: token()?,
        })))
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Value,
        patience: Duration,
    ) -> Result<(StatusCode, Bytes), String> {
        let Service {
            url,
            address,
            token,
        } = &*self.0;
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        };
        match tokio::time::timeout(patience, address.call(method, path, token.as_deref(), body))
            .await
        {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(cause))
                if cause
                    .get_ref()
                    .is_some_and(|cause| cause.is::<crate::TlsError>()) =>
            {
                Err(format!("{url}: TLS: {cause}"))
            }
            Ok(Err(cause)) => {
                let cause = cause.to_string().to_lowercase();
                Err(format!(
                    "{url}: {}; is `rollcall serve` running there?",
                    cause.split(" (os error").next().unwrap_or_default()
                ))
            }
            Err(_) => Err(format!("{url}: no answer within {} s", patience.as_secs())),
        }
    }

    fn garbled(&self) -> String {
        format!(
            "{}: its answer is not that of a `rollcall serve`",
            self.0.url
        )
    }

    fn read<T: DeserializeOwned>(&self, (status, body): &(StatusCode, Bytes)) -> Result<T, String> {
        if status.is_success() {
            return serde_json::from_slice(body).map_err(|_| self.garbled());
        }
        let error: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = error["error"]["message"]
            .as_str()
            .map_or(status.to_string(), |message| excerpt(message, 600));
        Err(format!("{}: {message}", self.0.url))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T, StoreError> {
        self.call(method, path, body, PATIENCE)
            .await
            .and_then(|answer| self.read(&answer))
            .map_err(StoreError::Remote)
    }

    pub(crate) async fn nodes(
        &self,
        only: Option<&HostList>,
        options: &Options,
    ) -> Result<Cluster, Error> {
        let extras = [
            (Section::Pids, "processes"),
            (Section::Mounts, "mounts"),
            (Section::Time, "clocks"),
        ];
        let wanted: Vec<_> = extras
            .iter()
            .filter(|(section, _)| options.sections().contains(*section))
            .map(|(_, name)| *name)
            .collect();
        let hosts = only
            .map(of_hosts)
            .filter(|set| (1..MAX_QUERY_BYTES).contains(&set.len()))
            .map(|set| ("hosts", set));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(hosts)
            .append_pair("with", &wanted.join(","))
            .finish();
        let patience = options.deadline().max(VIEW_PATIENCE);
        let answer = self
            .call(
                Method::GET,
                &format!("/v1/nodes?{query}"),
                Value::Null,
                patience,
            )
            .await
            .map_err(Error::Source)?;
        let remote = self.clone();
        aside(Duration::MAX, move || remote.read(&answer))
            .await
            .unwrap_or_else(|| Err(self.garbled()))
            .map_err(Error::Source)
    }

    async fn body(client: &Client, request: &Request) -> Map<String, Value> {
        let mut body = client.with_user(request).await.to_json();
        let machine = client
            .caller
            .clone()
            .unwrap_or_else(|| Some(this_machine::identity()));
        let own =
            [
                ("hosts", json!(client.only.as_ref().map(of_hosts))),
                ("exclude", json!(of_hosts(&client.excluded))),
                (
                    "machine",
                    json!(machine.map(
                        |(boot_id, hostname)| json!({"boot_id": boot_id, "hostname": hostname})
                    )),
                ),
                ("reasons", json!(client.wants_reasons)),
                ("details", json!(true)),
            ];
        body.extend(own.map(|(key, value)| (key.into(), value)));
        body
    }

    /// With the id of the claim, if there is one.
    async fn place(
        &self,
        path: &str,
        body: Map<String, Value>,
    ) -> Result<(Placement, Option<String>), Error> {
        #[derive(serde::Deserialize)]
        struct Placed {
            #[serde(flatten)]
            placement: Placement,
            details: Value,
            claim: Option<String>,
        }
        let answer = self
            .call(Method::POST, path, body.into(), PATIENCE)
            .await
            .map_err(Error::Source)?;
        if answer.0 == StatusCode::CONFLICT {
            let changed =
                |_| Error::Scheduler("others kept claiming the nodes that it chose".into());
            return Err(serde_json::from_slice(&answer.1).map_or_else(changed, Error::NoFit));
        }
        let Placed {
            placement,
            details,
            claim,
        } = self.read(&answer).map_err(Error::Source)?;
        Ok((
            placement
                .with_details(details)
                .ok_or_else(|| Error::Source(self.garbled()))?,
            claim,
        ))
    }

    pub(crate) async fn map(&self, client: &Client, request: &Request) -> Result<Placement, Error> {
        self.place("/v1/map", Self::body(client, request).await)
            .await
            .map(|(placement, _)| placement)
    }

    /// A scheduler runs here, never in the service. That grants its choice only if there is still room for it.
    pub(crate) async fn claim(
        &self,
        client: &Client,
        request: &Request,
        lease: &Lease,
    ) -> Result<(Placement, Claim), Error> {
        let mut choices = 1..CHOICES;
        loop {
            let mut body = Self::body(client, request).await;
            let terms = [
                ("lasts_s", json!(lease.time.as_secs_f64())),
                ("job", json!(lease.is_for_a_job)),
                ("note", json!(lease.note)),
            ];
            body.extend(terms.map(|(key, value)| (key.into(), value)));
            if client.scheduler.is_some() {
                let chosen = client.map_here(request).await?;
                let nodes = chosen
                    .nodes
                    .iter()
                    .map(|it| json!({"name": it.name, "port": it.node.port, "slots": it.slots}));
                body.extend([
                    ("np".into(), json!(chosen.ranks())),
                    ("assign".into(), nodes.collect()),
                ]);
            }
            match self.place("/v1/claims", body).await {
                Err(Error::Scheduler(_)) if choices.next().is_some() => {}
                Err(error) => return Err(error),
                Ok((placement, id)) => {
                    let mut claim = Claim::new(&placement, lease.clone(), None, 0.0);
                    claim.id = id.ok_or_else(|| Error::Source(self.garbled()))?;
                    return Ok((placement, claim));
                }
            }
        }
    }

    pub(crate) async fn list(&self) -> Result<Listing, StoreError> {
        let listing: Listing = self.ask(Method::GET, "/v1/claims", Value::Null).await?;
        Ok(Listing {
            url: Some(self.0.url.clone()),
            ..listing
        })
    }

    pub(crate) async fn change(&self, id: &str, change: Change) -> Result<bool, StoreError> {
        let (method, path) = match change {
            Change::Renew => (Method::POST, format!("/v1/claims/{id}/renew")),
            Change::Release => (Method::DELETE, format!("/v1/claims/{id}")),
        };
        let answer = self
            .call(method, &path, Value::Null, VIEW_PATIENCE)
            .await
            .map_err(StoreError::Remote)?;
        let is_unknown = serde_json::from_slice::<Value>(&answer.1)
            .is_ok_and(|body| body["error"]["code"] == "no_claim");
        if is_unknown {
            Ok(false)
        } else {
            self.read::<Value>(&answer)
                .map(|_| true)
                .map_err(StoreError::Remote)
        }
    }

    pub(crate) async fn drain(&self, nodes: &[Node], reason: &str) -> Result<(), StoreError> {
        self.ask::<Value>(
            Method::POST,
            "/v1/drains",
            json!({"hosts": of_nodes(nodes), "reason": reason}),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn resume(&self, nodes: &[Node]) -> Result<Vec<String>, StoreError> {
        let answer: Value = self
            .ask(
                Method::POST,
                "/v1/resume",
                json!({"hosts": of_nodes(nodes)}),
            )
            .await?;
        serde_json::from_value(answer["nodes"].clone())
            .map_err(|_| StoreError::Remote(self.garbled()))
    }
}
