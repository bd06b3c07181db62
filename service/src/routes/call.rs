//! One request that has found its route.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::request::Parts;
use rollcall_client::api::{Parameter, Query, Refusal, RefusalCode};
use rollcall_client::engine::{Actor, Caller, Engine, Machine};
use rollcall_client::store::Store;
use rollcall_schemas::model::Cluster;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::{body, node_set};
use crate::access::{Peer, header};
use crate::reply::Answer;
use crate::state::State;

pub(super) struct Call {
    pub(super) state: Arc<State>,
    pub(super) peer: Peer,
    /// Who asks, if they are known and it matters to the route.
    pub(super) user: Option<Actor>,
    /// The parameter in the path, decoded. It is empty for a route that has none.
    pub(super) parameter: String,
    pub(super) head: Parts,
    /// `None` once it has been read.
    pub(super) body: Option<Incoming>,
    /// A large body's turn, which lasts as long as what was read from it may be in memory.
    pub(super) body_permit: Option<OwnedSemaphorePermit>,
}

impl Call {
    /// The caller for whom the engine works. `machine` is where they say that they are.
    pub(super) fn caller(&self, machine: Option<Machine>) -> Caller {
        Caller::Remote {
            actor: self.user.clone().unwrap_or_default(),
            machine,
        }
    }

    /// Whether the caller may learn who runs what on the nodes. A daemon tells its own machine more
    /// than it tells others, and so does the service.
    pub(super) fn may_see_users(&self) -> bool {
        self.peer.is_on_this_machine() || self.user.is_some()
    }

    /// The URL by which the caller has reached the service.
    pub(super) fn own_url(&self) -> String {
        let scheme = match self.state.settings.tls {
            Some(_) => "https",
            None => "http",
        };
        let host = header(&self.head, HOST).unwrap_or("localhost");
        format!("{scheme}://{host}")
    }

    /// The store, as the caller may see and change it.
    pub(super) fn store(&self) -> Store {
        self.state.engine.store_for(&self.caller(None))
    }

    /// Reads the query string, which may have only the `allowed` parameters.
    pub(super) fn query(&self, allowed: &'static [Parameter]) -> Result<Query, Refusal> {
        let text = self.head.uri.query().unwrap_or_default();
        Ok(Query::parse(text, allowed)?)
    }

    /// Reads the JSON body. A route that has one takes no query.
    pub(super) async fn body<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        self.query(&[])?;
        let Some(incoming) = self.body.take() else {
            return Err(Refusal::failed("the body was read twice"));
        };
        body::check_announced_size(&incoming)?;
        if body::may_be_large(&incoming) {
            let queue = match self.user {
                Some(_) => &self.state.limits.authenticated_bodies,
                None => &self.state.limits.anonymous_bodies,
            };
            self.body_permit = Some(queue.enter().await?);
        }
        body::parse(body::read_object(incoming).await?)
    }

    /// The service's engine, narrowed to the nodes and the extras that `query` asks for.
    pub(super) async fn engine_for(&self, query: Query) -> Result<Engine, Refusal> {
        let mut engine = self.state.engine.clone();
        engine.shows_claim_owners = self.may_see_users();
        for extra in query.with {
            if extra.is_private() && !self.may_see_users() {
                let message = "from another machine, processes need a token";
                return Err(Refusal::new(RefusalCode::Withheld, message));
            }
            engine.options = extra.add_to(engine.options);
        }
        if let Some(set) = query.hosts {
            let _turn = self.state.limits.views.enter().await?;
            let hosts = node_set::parse("hosts", set).await?;
            engine.inventory.select(hosts);
        }
        Ok(engine)
    }

    /// Waits for a turn, surveys the nodes of `engine`, and gives them to `render` on a thread.
    pub(super) async fn view(
        &self,
        engine: &Engine,
        render: impl FnOnce(Cluster) -> Answer + Send + 'static,
    ) -> Answer {
        let _turn = self.state.limits.views.enter().await?;
        engine.survey_on_thread(self.caller(None), render).await?
    }
}
