//! The user's handle on a set of nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rollcall_collector::{HostList, Options};
use rollcall_mapper::{Placement, Request, Scheduler};
use rollcall_schemas::model::Cluster;

use crate::allocation::Allocation;
use crate::engine::{Caller, ClaimHints, Engine};
use crate::error::Error;
use crate::event::Event;
use crate::extras::JobExtras;
use crate::inventory::Source;
use crate::slurm::Slurm;
use crate::store::{Claim, Lease, Store};
use crate::via_service::ViaService;
use crate::waiting::Waiter;

/// Nodes report to a live view or a service once a second, unless that is set otherwise.
const LONGEST_VIEW_LAG: Duration = Duration::from_millis(1200);

/// A set of nodes, and the way to ask them. Its methods need a tokio runtime.
#[derive(Clone)]
pub struct Client {
    pub(crate) engine: Engine,
    /// How long a request that does not fit is tried again.
    pub(crate) wait: Duration,
    /// Whether a service should list the nodes that it did not take.
    pub(crate) wants_reasons: bool,
    pub(crate) extras: JobExtras,
}

impl Client {
    /// A client of the daemons on `hosts`, with the [usual store](Store::usual) of claims.
    pub fn new(hosts: HostList, options: Options) -> Self {
        Self::of(Source::Daemons(hosts)).options(options)
    }

    /// A client of this machine alone. It needs no daemon: the machine is read in this process, as
    /// its daemon's config says.
    pub fn this_machine() -> Self {
        Self::of(Source::this_machine())
    }

    /// A client of the nodes, claims and drains of a `rollcall serve` at `http://HOST:PORT`,
    /// `https://HOST:PORT` or `unix:PATH`, or of all collectors that publish to `nats://HOST`.
    ///
    /// It connects when it is first used. A token is taken from `ROLLCALL_TOKEN`, or from the file
    /// that `ROLLCALL_TOKEN_FILE` names.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let source = Source::at(url).map_err(Error::of_source)?;
        Ok(Self::of(source))
    }

    fn of(source: Source) -> Self {
        Self {
            engine: Engine::new(source),
            wait: Duration::ZERO,
            wants_reasons: true,
            extras: JobExtras::default(),
        }
    }

    /// Keeps a view of the nodes current from now on, so that the client answers at once. Its
    /// clones share that view.
    pub fn live(mut self) -> io::Result<Self> {
        self.engine.inventory.go_live(&self.engine.options)?;
        Ok(self)
    }

    /// Replaces the options by which the nodes are asked.
    pub fn options(mut self, options: Options) -> Self {
        self.engine.options = options;
        self
    }

    /// Changes some of the options, as in `client.adjust(|options| options.mounts(true))`.
    pub fn adjust(mut self, change: impl FnOnce(Options) -> Options) -> Self {
        self.engine.options = change(self.engine.options);
        self
    }

    /// Sets whether a placement that a service makes lists the nodes that were not taken, with
    /// their reasons. The default is that it does. On a large cluster they are most of the reply.
    pub fn reasons(mut self, wants_reasons: bool) -> Self {
        self.wants_reasons = wants_reasons;
        self
    }

    /// Keeps to these of the client's nodes. A host that the client did not have is not asked, and
    /// shows as `unknown`.
    pub fn only(mut self, hosts: HostList) -> Self {
        self.engine.inventory.select(hosts);
        self
    }

    /// Leaves these hosts out too, whether by their names in the list or by those that they report.
    pub fn exclude(mut self, more: HostList) -> Self {
        self.engine.inventory.exclude(more);
        self
    }

    /// Asks these hosts too, if the client was opened with hosts. If it is live, so do its clones.
    pub fn add_hosts(&mut self, more: &HostList) -> Result<(), Error> {
        self.engine.inventory.change_hosts(|hosts| {
            *hosts = hosts.iter().chain(more.iter()).cloned().collect();
        })
    }

    /// Stops asking these hosts, whether they were added or the client began with them. An entry
    /// without a port stands for every port.
    pub fn remove_hosts(&mut self, fewer: &HostList) -> Result<(), Error> {
        let inventory = &mut self.engine.inventory;
        inventory.change_hosts(|hosts| hosts.exclude(fewer))
    }

    /// Uses another store of claims and drains.
    pub fn store(mut self, store: Store) -> Self {
        self.engine.store = store.observed_by(&self.engine.observer);
        self
    }

    /// Keeps every map to a batch job's allocation; see [`Allocation::current`]. Only the job's own
    /// claims count there, so they are not sent to a service.
    pub fn within(mut self, allocation: Option<Allocation>) -> Self {
        if allocation.is_some() && matches!(*self.engine.inventory.source, Source::Service(_)) {
            self = self.store(Store::usual());
        }
        self.engine.allocation = allocation;
        self
    }

    /// Asks Slurm too, and puts its word into each node's `slurm`. A node on which Slurm starts no
    /// job is `drained`, and outside a job a map keeps off what Slurm's jobs hold.
    ///
    /// If Slurm does not answer, its last answer stands, and each node's `slurm` has the error.
    pub fn slurm(mut self, slurm: Slurm) -> Self {
        self.engine.inventory.slurm = Some(slurm);
        self
    }

    /// Lets `scheduler` choose among the nodes that fit.
    pub fn scheduler(mut self, scheduler: Arc<dyn Scheduler>) -> Self {
        self.engine.scheduler = Some(scheduler);
        self
    }

    /// Tries a request again for this long, if it does not fit now but could, or if the store, the
    /// service or NATS fails in a way that may pass. The default is to try once.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// Reports progress and warnings to `observer`, which must not block.
    pub fn observe(mut self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.engine.observer = Arc::new(observer);
        self.engine.store = self.engine.store.observed_by(&self.engine.observer);
        self
    }

    /// Gives the one job that this client runs its files, its keeper and its ports.
    #[doc(hidden)]
    pub fn extras(mut self, extras: JobExtras) -> Self {
        self.extras = extras;
        self
    }

    /// The store that has the client's claims and drains.
    pub fn claims(&self) -> &Store {
        &self.engine.store
    }

    /// The state of every node now, with its drains and claims. If those cannot be read, no node is
    /// `up`.
    ///
    /// A survey fails only if the nodes come from a service or NATS, and that cannot be asked.
    pub async fn survey(&self) -> Result<Cluster, Error> {
        self.engine.survey(&Caller::ThisProcess).await
    }

    /// Surveys the nodes and places the request on them. It respects claims, and makes none.
    ///
    /// A request that names no user is that of the user who runs this process.
    pub async fn map(&self, request: &Request) -> Result<Placement, Error> {
        self.keep_trying(|| async {
            match ViaService::of(&self.engine, self.wants_reasons) {
                Some(service) => service.map(request).await,
                None => self.engine.map(&Caller::ThisProcess, request).await,
            }
        })
        .await
    }

    /// Like [`Client::map`], and claims the placement in the same step, so that no other caller
    /// gets any of it.
    pub async fn claim(
        &self,
        request: &Request,
        lease: Lease,
    ) -> Result<(Placement, Claim), Error> {
        let hints = ClaimHints::default();
        self.keep_trying(|| self.claim_once(request, lease.clone(), &hints))
            .await
    }

    /// One try of [`Client::claim`]. Its error must pass through a [`Waiter`] on its way to a
    /// caller of the library.
    pub(crate) async fn claim_once(
        &self,
        request: &Request,
        lease: Lease,
        hints: &ClaimHints,
    ) -> Result<(Placement, Claim), Error> {
        let mut engine = self.engine.clone();
        engine.hints = hints.clone();
        match ViaService::of(&engine, self.wants_reasons) {
            Some(service) => Box::pin(service.claim(request, &lease)).await,
            None => Box::pin(engine.claim(&Caller::ThisProcess, request, lease)).await,
        }
    }

    /// Calls `place` until it succeeds, can never succeed, or has been tried for as long as it may.
    async fn keep_trying<T, F>(&self, place: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut waiter = Waiter::new(self.wait);
        loop {
            // Without the box, callers' futures nest deeper than the compiler's recursion limit.
            match Box::pin(place()).await {
                Ok(placed) => return Ok(placed),
                Err(error) => {
                    waiter
                        .pause_after(error, |event| self.notify(event))
                        .await?
                }
            }
        }
    }

    /// How far the view of the nodes may lag behind them, if they are not asked for each map.
    pub(crate) fn view_lag(&self) -> Option<Duration> {
        let inventory = &self.engine.inventory;
        let is_relayed = inventory.source.is_served() || inventory.live_view().is_some();
        is_relayed.then_some(LONGEST_VIEW_LAG)
    }

    pub(crate) fn notify(&self, event: Event<'_>) {
        (self.engine.observer)(event);
    }

    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        self.engine.allocation.as_ref()
    }

    pub(crate) fn current_options(&self) -> &Options {
        &self.engine.options
    }
}

/// The command line names a service's nodes as it names any client's. The service then takes the
/// engine, and drives it for its own callers.
#[doc(hidden)]
impl From<Client> for Engine {
    fn from(client: Client) -> Self {
        client.engine
    }
}
