//! A set of nodes, and what can be asked of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_collector::{HostList, Options};
use rollcall_mapper::{MapError, NoFit, Placement, Request, Scheduler};
use rollcall_schemas::model::{Cluster, NodeState};

use crate::allocation::Allocation;
use crate::event::{Event, Observer};
use crate::store::{Claim, Lease, Ledger, Store, StoreError};
use crate::this_machine::{self, ThisMachine};
use crate::user;

/// Why there is no placement.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request does not fit.
    #[error(transparent)]
    NoFit(#[from] NoFit),
    /// The scheduler failed, or its answer was wrong.
    #[error("the scheduler: {0}")]
    Scheduler(String),
    /// The claims could not be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A set of nodes, and the way to ask them. Its methods need a tokio runtime.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    pub(crate) excluded: HostList,
    pub(crate) options: Options,
    pub(crate) store: Store,
    pub(crate) allocation: Option<Allocation>,
    pub(crate) wait: Duration,
    pub(crate) observer: Observer,
    scheduler: Option<Arc<dyn Scheduler>>,
}

enum Nodes {
    ThisMachine(Box<ThisMachine>),
    Daemons(HostList),
}

/// Each node keeps the place that it has among all `hosts`.
async fn survey_without(hosts: &HostList, excluded: &HostList, options: &Options) -> Cluster {
    if excluded.is_empty() {
        return rollcall_collector::survey(hosts, options).await;
    }
    let mut asked = hosts.clone();
    asked.exclude(excluded);
    let mut cluster = rollcall_collector::survey(&asked, options).await;
    let places: HashMap<_, _> = hosts.iter().map(|host| (host.name(), host.port())).zip(0..).collect();
    for node in &mut cluster.nodes {
        let host = node.place.and_then(|place| asked.iter().nth(place as usize));
        node.place = host.and_then(|host| places.get(&(host.name(), host.port())).copied());
    }
    cluster
}

impl Client {
    /// The daemons on `hosts`, with the usual store of claims.
    pub fn new(hosts: HostList, options: Options) -> Self {
        Self::of(Nodes::Daemons(hosts), options)
    }

    /// This machine alone, read in this process as its daemon's config says. It needs no daemon.
    pub fn this_machine() -> Self {
        Self::of(Nodes::ThisMachine(Box::new(ThisMachine::new())), Options::default())
    }

    fn of(nodes: Nodes, options: Options) -> Self {
        Self {
            nodes: Arc::new(nodes),
            wait: Duration::ZERO,
            observer: Arc::new(|_| {}),
            excluded: HostList::default(),
            options,
            store: Store::usual(),
            allocation: None,
            scheduler: None,
        }
    }

    /// Asks in another way.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Leaves these out, whether that is their name in the list or the one that they report.
    pub fn exclude(self, excluded: HostList) -> Self {
        Self { excluded, ..self }
    }

    /// Uses another store of claims and drains.
    pub fn store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    /// Keeps every map to a batch job's allocation; see [`Allocation::current`].
    pub fn within(self, allocation: Option<Allocation>) -> Self {
        Self { allocation, ..self }
    }

    /// Lets `scheduler` choose among the nodes that fit.
    pub fn scheduler(self, scheduler: Arc<dyn Scheduler>) -> Self {
        Self { scheduler: Some(scheduler), ..self }
    }

    /// If a request does not fit now but could, asks again for this long. The default is not to.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Tells `observer` what a person may want to hear of. It must not block.
    pub fn observe(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    async fn patiently<T, F: Future<Output = Result<T, Error>>>(
        &self,
        place: impl Fn() -> F,
    ) -> Result<T, Error> {
        let start = Instant::now();
        loop {
            let outcome = place().await;
            let left = self.wait.saturating_sub(start.elapsed());
            match &outcome {
                Err(Error::NoFit(no_fit))
                    if !(no_fit.is_never() || no_fit.rejected.is_empty() || left.is_zero()) =>
                {
                    (self.observer)(Event::Waiting(no_fit, left));
                }
                _ => return outcome,
            }
            // Slower as the wait grows, and not in step with others who wait.
            let pause = (start.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(5));
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64()).min(left)).await;
        }
    }

    async fn ask(&self, options: &Options) -> Cluster {
        let mut cluster = match &*self.nodes {
            Nodes::ThisMachine(machine) => Cluster::new(machine.sample(options).await),
            Nodes::Daemons(hosts) => {
                let mut cluster = survey_without(hosts, &self.excluded, options).await;
                this_machine::mark(&mut cluster);
                cluster
            }
        };
        let excluded: HashSet<_> = self
            .excluded
            .iter()
            .filter(|host| !host.has_port())
            .map(|host| host.name().to_lowercase())
            .collect();
        let is_in_process = matches!(*self.nodes, Nodes::ThisMachine(_));
        cluster.nodes.retain(|node| {
            let mut names =
                [Some(&*node.name), node.hostname.as_deref(), is_in_process.then_some("localhost")]
                    .into_iter()
                    .flatten();
            excluded.is_empty() || !names.any(|name| excluded.contains(&name.to_lowercase()))
        });
        cluster
    }

    /// The state of every node now, with its drains and claims. If those cannot be read, no node is `up`.
    pub async fn survey(&self) -> Cluster {
        let mut cluster = self.ask(&self.options).await;
        match self.store.read().await {
            Ok(ledger) => ledger.apply(&mut cluster, None),
            Err(error) => {
                let up = cluster.nodes.iter_mut().filter(|node| node.state == NodeState::Up);
                up.for_each(|node| {
                    (node.state, node.reason) =
                        (NodeState::Unknown, Some(format!("drains cannot be read: {error}")))
                });
            }
        }
        cluster
    }

    /// Surveys the nodes for `request`, and gives what maps it once the claims are known.
    async fn prepare(
        &self,
        request: &Request,
    ) -> impl FnOnce(&Ledger) -> Result<Placement, Error> + Send + use<> {
        let mut cluster =
            self.ask(&self.options.clone().gpus(request.needs_gpus()).mounts(request.needs_mounts())).await;
        if let Some(allocation) = &self.allocation {
            allocation.confine(&mut cluster, this_machine::threads_per_core());
        }
        let admits_some = cluster
            .nodes
            .iter()
            .any(|node| node.status.as_ref().is_some_and(|status| status.admit.is_some()));
        let user = if admits_some && !request.has_user() { user::current().await } else { None };
        let request = user.iter().fold(request.clone(), |request, (name, groups)| request.user(name, groups));
        let (scheduler, allocation) = (self.scheduler.clone(), self.allocation_id());
        let observer = Arc::clone(&self.observer);
        move |ledger| {
            if !ledger.unreadable.is_empty() {
                observer(Event::Unreadable(&ledger.unreadable));
            }
            ledger.apply(&mut cluster, allocation.as_deref());
            let Some(scheduler) = scheduler else { return Ok(rollcall_mapper::map(&cluster, &request)?) };
            rollcall_mapper::map_with(&cluster, &request, &*scheduler).map_err(|error| match error {
                MapError::NoFit(no_fit) => no_fit.into(),
                MapError::Scheduler(cause) => Error::Scheduler(cause),
                other => Error::Scheduler(other.to_string()),
            })
        }
    }

    fn allocation_id(&self) -> Option<String> {
        self.allocation.as_ref().map(|allocation| allocation.id.clone())
    }

    /// Surveys the nodes and places the request on them. It respects claims, and makes none. A request that names
    /// no user is that of this process's.
    pub async fn map(&self, request: &Request) -> Result<Placement, Error> {
        self.patiently(|| self.map_now(request)).await
    }

    async fn map_now(&self, request: &Request) -> Result<Placement, Error> {
        let (place, ledger) = (self.prepare(request).await, self.store.read().await?);
        let placed = crate::aside::aside(Duration::MAX, move || place(&ledger)).await;
        placed.unwrap_or_else(|| Err(Error::Scheduler("it crashed, or no thread could be started".into())))
    }

    /// As [`Client::map`], and claims the placement in the same step, so that no other caller gets any of it.
    pub async fn claim(&self, request: &Request, lease: Lease) -> Result<(Placement, Claim), Error> {
        let terms = (lease, self.allocation_id());
        self.patiently(|| async { self.store.claim(terms.clone(), self.prepare(request).await).await? }).await
    }
}
