//! The caller's side of `rollcall serve`, with a method for each route that it uses.

mod error;
mod http;
pub(crate) mod node_set;

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Response, StatusCode};
use rollcall_collector::{HostList, Options};
use rollcall_mapper::{NoFit, Placement};
use rollcall_schemas::model::{Cluster, Node};
use rollcall_support::os::path_variable;
use rollcall_support::slow_file::{USUAL_TIMEOUT, read_named};
use rollcall_support::text::{decode, excerpt};
use rollcall_tls::TlsError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::error::Cause;
pub(crate) use self::error::{CallError, SetupError};
use self::http::Address;
use crate::api::{
    ClaimBody, ClaimIdReply, ClaimsReply, ConfirmBody, DrainBody, Extra, JsonObject, MapBody,
    NodeNamesReply, PlacementReply, Query, Refusal, RefusalCode, RefusalReply, ResumeBody, Route,
};
use crate::claims::listing::Listing;
use crate::claims::records::Claim;
use crate::claims::{Change, Lease};
use crate::os::thread::run_blocking;

/// The timeout of a call that may wait for the store's lock. A service gives up on that sooner.
const LONG_TIMEOUT: Duration = Duration::from_secs(50);
/// The timeout of a change to one claim. It is also the least for a view of the nodes, since the
/// service may first have to ask them for mounts or processes.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// A node set of this length or more does not go into a URL.
const MAX_QUERY_BYTES: usize = 8192;

/// A service, and the token that is shown to it. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Remote(Arc<Endpoint>);

struct Endpoint {
    /// The URL as messages show it.
    url: String,
    address: Address,
    token: Option<String>,
}

/// Shows only the URL, and never the token.
impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.url)
    }
}

/// What a service answers when it is asked to place a request.
pub(crate) enum Placed<T> {
    Granted(T),
    NoFit(NoFit),
    /// The nodes that the caller's scheduler chose have no room any more.
    ChoiceTaken,
}

impl Remote {
    /// Reads the URL and the user's token. No connection is made yet.
    pub(crate) fn new(url: &str) -> Result<Self, SetupError> {
        let url = url.trim();
        Ok(Self(Arc::new(Endpoint {
            address: Address::parse(url)?,
            url: excerpt(url, 200),
            token: read_token()?,
        })))
    }

    /// The service's nodes. The reply may have more than `only`, so the caller selects again.
    pub(crate) async fn nodes(
        &self,
        only: Option<&HostList>,
        options: &Options,
    ) -> Result<Cluster, CallError> {
        let hosts = only.map(node_set::of_hosts);
        let query = Query {
            hosts: hosts.filter(|set| (1..MAX_QUERY_BYTES).contains(&set.len())),
            with: Extra::asked_by(options),
            format: None,
        };
        let path = format!("{}?{}", Route::Nodes.template(), query.encode());
        let timeout = options.get_timeout().max(SHORT_TIMEOUT);
        let response = self.call(Route::Nodes, &path, Vec::new(), timeout).await?;

        // To parse a large view would hold up the runtime's other tasks.
        let remote = self.clone();
        run_blocking(move || remote.parse(&response))
            .await
            .map_err(|_| self.failure(Cause::Garbled))?
    }

    /// Has the service place a request.
    pub(crate) async fn map(&self, body: &MapBody) -> Result<Placed<Placement>, CallError> {
        let response = self.post(Route::Map, body).await?;
        if let Some(conflict) = conflict(&response) {
            return Ok(conflict);
        }
        let reply: PlacementReply = self.parse(&response)?;
        match reply.placement.into_placement() {
            Ok(placement) => Ok(Placed::Granted(placement)),
            Err(_) => Err(self.failure(Cause::Garbled)),
        }
    }

    /// Has the service place a request and claim the placement.
    pub(crate) async fn claim(
        &self,
        body: MapBody,
        lease: &Lease,
    ) -> Result<Placed<(Placement, Claim)>, CallError> {
        let body = ClaimBody::new(body, lease);
        let response = self.post(Route::Claim, &body).await?;
        if let Some(conflict) = conflict(&response) {
            return Ok(conflict);
        }
        let reply: PlacementReply = self.parse(&response)?;
        let (Ok(placement), Some(id)) = (reply.placement.into_placement(), reply.claim) else {
            return Err(self.failure(Cause::Garbled));
        };
        // The service keeps the real record. This copy only serves to renew and release it.
        let mut claim = Claim::new(&placement, lease.clone(), None, 0.0);
        claim.id = id;
        Ok(Placed::Granted((placement, claim)))
    }

    /// The service's claims and drains.
    pub(crate) async fn list(&self) -> Result<Listing, CallError> {
        let route = Route::Claims;
        let response = self
            .call(route, route.template(), Vec::new(), LONG_TIMEOUT)
            .await?;
        let reply: ClaimsReply = self.parse(&response)?;
        Ok(Listing {
            url: Some(self.0.url.clone()),
            claims: reply.claims,
            drains: reply.drains,
            unreadable: reply.unreadable,
            ..Listing::default()
        })
    }

    /// Renews or releases a claim, and says whether there was one.
    pub(crate) async fn change(&self, id: &str, change: Change) -> Result<bool, CallError> {
        let route = match change {
            Change::Renew => Route::Renew,
            Change::Release => Route::Release,
        };
        let response = self
            .call(route, &route.path_with(id), Vec::new(), SHORT_TIMEOUT)
            .await?;
        if refusal(&response).is_some_and(|refusal| refusal.code == RefusalCode::NoClaim) {
            return Ok(false);
        }
        self.parse::<ClaimIdReply>(&response)?;
        Ok(true)
    }

    /// Tells the service which nodes hold their parts of a claim themselves.
    pub(crate) async fn confirm(&self, id: &str, on_nodes: &[String]) -> Result<(), CallError> {
        let body = ConfirmBody {
            on_nodes: Some(on_nodes.to_vec()),
            unknown: JsonObject::new(),
        };
        let path = Route::Confirm.path_with(id);
        let response = self
            .call(Route::Confirm, &path, to_json(&body), SHORT_TIMEOUT)
            .await?;
        // Release 0.1.0 has no such route, and counts the claim in full until it ends.
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(());
        }
        self.parse::<ClaimIdReply>(&response)?;
        Ok(())
    }

    pub(crate) async fn drain(&self, nodes: &[Node], reason: &str) -> Result<(), CallError> {
        let body = DrainBody {
            hosts: Some(node_set::of_nodes(nodes)),
            reason: Some(reason.to_owned()),
            unknown: JsonObject::new(),
        };
        let response = self.post(Route::Drain, &body).await?;
        self.parse::<NodeNamesReply>(&response)?;
        Ok(())
    }

    /// Resumes `nodes`, and returns the names of those that were drained.
    pub(crate) async fn resume(&self, nodes: &[Node]) -> Result<Vec<String>, CallError> {
        let body = ResumeBody {
            hosts: Some(node_set::of_nodes(nodes)),
            unknown: JsonObject::new(),
        };
        let response = self.post(Route::Resume, &body).await?;
        let reply: NodeNamesReply = self.parse(&response)?;
        Ok(reply.nodes)
    }

    async fn post(
        &self,
        route: Route,
        body: &impl Serialize,
    ) -> Result<Response<Bytes>, CallError> {
        let body = to_json(body);
        self.call(route, route.template(), body, LONG_TIMEOUT).await
    }

    /// Makes one request. A reply that refuses is no error yet.
    async fn call(
        &self,
        route: Route,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, CallError> {
        let Endpoint { address, token, .. } = &*self.0;
        let calling = address.call(route.method(), path, token.as_deref(), body);
        let cause = match tokio::time::timeout(timeout, calling).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) if is_tls_error(&error) => Cause::Tls(error),
            Ok(Err(error)) => Cause::Unreachable(error),
            Err(_) => Cause::Timeout(timeout),
        };
        Err(self.failure(cause))
    }

    /// Reads the body of a successful reply, and turns any other reply into an error.
    fn parse<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T, CallError> {
        if response.status().is_success() {
            let parsed = serde_json::from_slice(response.body());
            return parsed.map_err(|_| self.failure(Cause::Garbled));
        }
        Err(self.failure(match refusal(response) {
            Some(refusal) => Cause::Refused(refusal),
            None => Cause::Status(response.status()),
        }))
    }

    fn failure(&self, cause: Cause) -> CallError {
        CallError {
            url: self.0.url.clone(),
            cause,
        }
    }
}

/// The first word outside comments of `$ROLLCALL_TOKEN_FILE`, or else of `$ROLLCALL_TOKEN`.
fn read_token() -> Result<Option<String>, SetupError> {
    let text = match path_variable("ROLLCALL_TOKEN_FILE") {
        Some(path) => decode(&read_named(&path, USUAL_TIMEOUT).map_err(SetupError::TokenFile)?),
        None => std::env::var("ROLLCALL_TOKEN").unwrap_or_default(),
    };
    let mut words = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(str::split_whitespace);
    Ok(words.next().map(str::to_owned))
}

fn to_json(body: &impl Serialize) -> Vec<u8> {
    // Every key of a body is a string, so this cannot fail.
    serde_json::to_vec(body).unwrap_or_default()
}

fn is_tls_error(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<TlsError>())
}

/// The service's refusal, if the reply is one.
fn refusal(response: &Response<Bytes>) -> Option<Refusal> {
    let reply: RefusalReply = serde_json::from_slice(response.body()).ok()?;
    Some(reply.error)
}

/// Why there was no room, if the reply says that there was none.
fn conflict<T>(response: &Response<Bytes>) -> Option<Placed<T>> {
    if response.status() != StatusCode::CONFLICT {
        return None;
    }
    match serde_json::from_slice(response.body()) {
        Ok(no_fit) => Some(Placed::NoFit(no_fit)),
        Err(_) => Some(Placed::ChoiceTaken),
    }
}
