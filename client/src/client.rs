//! A set of nodes, and what can be asked of it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_collector::{HostList, LiveView, Options};
use rollcall_mapper::{MapError, NoFit, Placement, Request, Scheduler};
use rollcall_schemas::model::{Cluster, NodeState};
use rollcall_schemas::nodeset::fold_by;
use rollcall_support::text::printable;

use crate::allocation::Allocation;
use crate::event::{Event, Observer};
use crate::remote::Remote;
use crate::source::Source;
use crate::store::{Claim, Lease, Ledger, Store, StoreError};
use crate::this_machine::{self, ThisMachine};
use crate::user;

/// Why there is no view of the nodes, or no placement.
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
    /// The service or NATS could not be asked, or has refused.
    #[error("{0}")]
    Source(String),
    /// An argument, a variable or the config is wrong.
    #[error("{0}")]
    Usage(String),
    /// This process could not get a thread or a descriptor.
    #[error("{0}")]
    System(io::Error),
    /// See [`interruptible`](crate::blocking::Client::interruptible).
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// Its message; and for a request that does not fit, a line for each of the first few reasons.
    pub fn with_reasons(&self) -> String {
        let rejected = if let Self::NoFit(no_fit) = self {
            &no_fit.rejected[..]
        } else {
            &[]
        };
        let reasons = fold_by(rejected.iter().map(|node| (&*node.name, node.reason())));
        let lines = reasons
            .into_iter()
            .take(10)
            .map(|(names, reason)| format!("\n{names}: {}", printable(&reason)));
        [self.to_string()].into_iter().chain(lines).collect()
    }
}

/// A set of nodes, and the way to ask them. Its methods need a tokio runtime.
#[derive(Clone)]
pub struct Client {
    pub(crate) source: Arc<Source>,
    pub(crate) only: Option<HostList>,
    pub(crate) excluded: HostList,
    pub(crate) options: Options,
    pub(crate) store: Store,
    pub(crate) allocation: Option<Allocation>,
    pub(crate) wait: Duration,
    pub(crate) observer: Observer,
    pub(crate) scheduler: Option<Arc<dyn Scheduler>>,
    pub(crate) wants_reasons: bool,
    /// If it works for another process: that one's boot id and host name, if they are known.
    pub(crate) caller: Option<Option<(String, String)>>,
}

impl Client {
    /// The daemons on `hosts`, with the usual store of claims.
    pub fn new(hosts: HostList, options: Options) -> Self {
        Self::of(Source::Daemons(hosts), Store::usual()).options(options)
    }

    /// This machine alone, read in this process as its daemon's config says. It needs no daemon.
    pub fn this_machine() -> Self {
        Self::of(
            Source::ThisMachine(Box::new(ThisMachine::new())),
            Store::usual(),
        )
    }

    /// The nodes, claims and drains of a `rollcall serve` at `http://HOST:PORT`, `https://…` or `unix:PATH`, or of all that publish
    /// to `nats://HOST`. It connects when it is first used. A token is taken from `ROLLCALL_TOKEN`, or from the file
    /// that `ROLLCALL_TOKEN_FILE` names.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        Source::at(url)
            .map(|(source, store)| Self::of(source, store))
            .map_err(Error::Source)
    }

    fn of(source: Source, store: Store) -> Self {
        Self {
            source: Arc::new(source),
            only: None,
            excluded: HostList::default(),
            options: Options::default(),
            store,
            allocation: None,
            wait: Duration::ZERO,
            observer: Arc::new(|_| {}),
            scheduler: None,
            wants_reasons: true,
            caller: None,
        }
    }

    /// Keeps a view of its nodes current from now on, so that it answers at once. Its clones share that view.
    pub fn live(mut self) -> io::Result<Self> {
        match &*self.source {
            Source::Daemons(hosts) => {
                let (view, hosts) = (
                    LiveView::on_own_thread(self.options.clone())?,
                    hosts.clone(),
                );
                self.source = Arc::new(Source::Live(view));
                self.follow(hosts);
            }
            #[cfg(feature = "nats")]
            Source::Nats(board) => board.keep_fresh(self.options.pace()),
            _ => {}
        }
        Ok(self)
    }

    /// Changes the hosts of a client that [`Client::new`] and [`Client::live`] have made. Says whether it is one.
    #[doc(hidden)]
    pub fn follow(&self, mut hosts: HostList) -> bool {
        let Source::Live(view) = &*self.source else {
            return false;
        };
        hosts.exclude(&self.excluded);
        view.replace(&hosts);
        true
    }

    /// Its claims and drains.
    pub fn claims(&self) -> &Store {
        &self.store
    }

    /// Changes some of the ways in which it asks.
    pub fn adjust(self, change: impl FnOnce(Options) -> Options) -> Self {
        Self {
            options: change(self.options.clone()),
            ..self
        }
    }

    /// Keeps to these of its nodes. It asks no host that it did not have: such a one is `unknown`.
    pub fn only(self, hosts: HostList) -> Self {
        Self {
            only: Some(hosts),
            ..self
        }
    }

    /// Whether a placement from a service has the nodes that were not taken. The default is that it has.
    #[doc(hidden)]
    pub fn reasons(self, wants_reasons: bool) -> Self {
        Self {
            wants_reasons,
            ..self
        }
    }

    /// Works for another process, whose machine has this boot id and host name. That machine is then the local one,
    /// and a request is nobody's unless it names a user.
    #[doc(hidden)]
    pub fn for_caller(self, machine: Option<(String, String)>) -> Self {
        Self {
            caller: Some(machine),
            ..self
        }
    }

    /// Asks in another way.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Leaves these out too, whether that is their name in the list or the one that they report.
    pub fn exclude(self, more: HostList) -> Self {
        Self {
            excluded: self.excluded.iter().cloned().chain(more).collect(),
            ..self
        }
    }

    /// Uses another store of claims and drains.
    pub fn store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    /// Keeps every map to a batch job's allocation; see [`Allocation::current`]. Only the job's own claims count there,
    /// so they are not sent to a service.
    pub fn within(mut self, allocation: Option<Allocation>) -> Self {
        if allocation.is_some() && matches!(*self.source, Source::Service(_)) {
            self.store = Store::usual();
        }
        Self { allocation, ..self }
    }

    /// Lets `scheduler` choose among the nodes that fit.
    pub fn scheduler(self, scheduler: Arc<dyn Scheduler>) -> Self {
        Self {
            scheduler: Some(scheduler),
            ..self
        }
    }

    /// If a request does not fit now but could, asks again for this long. The default is not to.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Tells `observer` what a person may want to hear of. It must not block.
    pub fn observe(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self {
            observer: Arc::new(observer),
            ..self
        }
    }

    pub(crate) fn notify(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        self.allocation.as_ref()
    }

    pub(crate) fn current_options(&self) -> &Options {
        &self.options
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
            let pause =
                (start.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(5));
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64()).min(left)).await;
        }
    }

    /// The state of every node now, with its drains and claims. If those cannot be read, no node is `up`. It fails
    /// only if the nodes come from a service or NATS, and that cannot be asked.
    pub async fn survey(&self) -> Result<Cluster, Error> {
        let mut cluster = self.ask(&self.options, self.caller.is_none()).await?;
        match self.store.read().await {
            Ok(ledger) => ledger.apply(&mut cluster, None),
            Err(error) => {
                let up = cluster
                    .nodes
                    .iter_mut()
                    .filter(|node| node.state == NodeState::Up);
                up.for_each(|node| {
                    (node.state, node.reason) = (
                        NodeState::Unknown,
                        Some(format!("drains cannot be read: {error}")),
                    )
                });
            }
        }
        Ok(cluster)
    }

    /// The service that maps for it, unless an allocation keeps that here. To a service, no hosts would mean all.
    fn mapping_service(&self) -> Option<&Remote> {
        match &*self.source {
            Source::Service(remote) if self.allocation.is_none() && !self.selects_none() => {
                Some(remote)
            }
            _ => None,
        }
    }

    fn selects_none(&self) -> bool {
        self.only.as_ref().is_some_and(HostList::is_empty)
    }

    pub(crate) async fn with_user(&self, request: &Request) -> Request {
        let user = if request.has_user() || self.caller.is_some() {
            None
        } else {
            user::current().await
        };
        user.iter()
            .fold(request.clone(), |request, (name, groups)| {
                request.user(name, groups)
            })
    }

    /// Surveys the nodes for `request`, and gives what maps it once the claims are known.
    async fn prepare(
        &self,
        request: &Request,
    ) -> Result<impl FnMut(&Ledger) -> Result<Placement, Error> + Clone + Send + use<>, Error> {
        let mut cluster = self
            .ask(
                &self
                    .options
                    .clone()
                    .gpus(request.needs_gpus())
                    .mounts(request.needs_mounts()),
                true,
            )
            .await?;
        if let Some(allocation) = &self.allocation {
            cluster
                .nodes
                .iter_mut()
                .for_each(|node| node.claimed = None);
            allocation.confine(&mut cluster, this_machine::threads_per_core());
        }
        let admits_some = cluster.nodes.iter().any(|node| {
            node.status
                .as_ref()
                .is_some_and(|status| status.admit.is_some())
        });
        let request = if admits_some {
            self.with_user(request).await
        } else {
            request.clone()
        };
        let (scheduler, allocation) = (self.scheduler.clone(), self.allocation_id());
        let observer = Arc::clone(&self.observer);
        Ok(move |ledger: &Ledger| {
            if !ledger.unreadable.is_empty() {
                observer(Event::Unreadable(&ledger.unreadable));
            }
            ledger.apply(&mut cluster, allocation.as_deref());
            let Some(scheduler) = &scheduler else {
                return Ok(rollcall_mapper::map(&cluster, &request)?);
            };
            rollcall_mapper::map_with(&cluster, &request, &**scheduler).map_err(|error| match error
            {
                MapError::NoFit(no_fit) => no_fit.into(),
                MapError::Scheduler(cause) => Error::Scheduler(cause),
                other => Error::Scheduler(other.to_string()),
            })
        })
    }

    fn allocation_id(&self) -> Option<String> {
        self.allocation
            .as_ref()
            .map(|allocation| allocation.id.clone())
    }

    /// Surveys the nodes and places the request on them. It respects claims, and makes none. A request that names
    /// no user is that of this process's.
    pub async fn map(&self, request: &Request) -> Result<Placement, Error> {
        self.patiently(|| self.map_now(request)).await
    }

    async fn map_now(&self, request: &Request) -> Result<Placement, Error> {
        match self.mapping_service().filter(|_| self.scheduler.is_none()) {
            Some(remote) => remote.map(self, request).await,
            None => self.map_here(request).await,
        }
    }

    pub(crate) async fn map_here(&self, request: &Request) -> Result<Placement, Error> {
        // A live view is there at once, and the claims are read beside it. Else they must be as new as it is.
        let (mut place, ledger) = match &*self.source {
            Source::Live(_) => {
                let (ledger, place) =
                    tokio::join!(biased; self.store.read(), self.prepare(request));
                (place?, ledger?)
            }
            _ => (self.prepare(request).await?, self.store.read().await?),
        };
        // It takes milliseconds at most, and a thread would add to them.
        if request.steps() == 0 && self.scheduler.is_none() {
            let placed = place(&ledger);
            // To free a large view takes a fifth of the time, which the caller need not wait for.
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                drop(place);
            });
            return placed;
        }
        let placed = crate::aside::aside(Duration::MAX, move || place(&ledger)).await;
        placed.unwrap_or_else(|| {
            Err(Error::Scheduler(
                "it crashed, or no thread could be started".into(),
            ))
        })
    }

    /// As [`Client::map`], and claims the placement in the same step, so that no other caller gets any of it.
    pub async fn claim(
        &self,
        request: &Request,
        lease: Lease,
    ) -> Result<(Placement, Claim), Error> {
        self.patiently(|| async {
            match self.mapping_service() {
                Some(remote) => remote.claim(self, request, &lease).await,
                None => {
                    if self.selects_none() {
                        self.map_here(request).await?;
                    }
                    self.store
                        .claim(
                            (lease.clone(), self.allocation_id()),
                            self.prepare(request).await?,
                        )
                        .await?
                }
            }
        })
        .await
    }
}
