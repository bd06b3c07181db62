//! The engine's three steps: survey, map and claim.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_collector::Options;
use rollcall_mapper::{Placement, Reasons, Request, Scheduler};
use rollcall_schemas::model::Cluster;

use super::caller::Caller;
use super::hints::ClaimHints;
use super::mapping::{Mapped, Mapping};
use super::snapshot::Snapshot;
use super::view::View;
use crate::allocation::Allocation;
use crate::claims::{HolderSurvey, Holders, Ledger};
use crate::error::Error;
use crate::event::{Event, Observer};
use crate::inventory::{Answers, Inventory, Source, UnlistedHosts};
use crate::os::thread::run_blocking;
use crate::slurm::{SlurmError, withhold_allocated};
use crate::store::{Claim, Lease, Store, StoreError};

/// How often a scheduler gets to choose, while other claims keep taking what it chose. Each such
/// loss is another caller's success, so this is also the size of a crowd in which all get through.
pub(crate) const MAX_CHOICES: usize = 100;
/// A scheduler that chooses again gets a new survey, if the last one is older than this.
const MAX_REUSED_VIEW_AGE: Duration = Duration::from_secs(5);

/// Nodes and a store of claims, and the steps that bring the two together in this process.
///
/// Each step is tried once. Clones share the source and the store, so a clone can be narrowed for
/// one request.
#[derive(Clone)]
pub struct Engine {
    /// The nodes.
    pub inventory: Inventory,
    /// How the nodes are asked.
    pub options: Options,
    /// What chooses among the nodes that fit, in place of the request's policy.
    pub scheduler: Option<Arc<dyn Scheduler>>,
    /// What the caller knows of claims. A map and a claim heed it, and a survey does not.
    pub hints: ClaimHints,
    /// Whether a remote caller may learn whose jobs hold claims on the nodes, and their names.
    pub shows_claim_owners: bool,
    /// Whether the caller reads a placement's `spare` and `rejected`. If not, they may stay empty.
    pub reasons: Reasons,
    pub(crate) store: Store,
    /// The batch job that every map keeps to.
    pub(crate) allocation: Option<Allocation>,
    pub(crate) observer: Observer,
}

/// Another claim has got a part of what a scheduler chose.
struct ChoiceTaken;

impl Engine {
    /// An engine over all nodes of `source`, with the store that goes with them.
    pub(crate) fn new(source: Source) -> Self {
        Self {
            store: source.usual_store(),
            inventory: Inventory::new(source),
            options: Options::default(),
            scheduler: None,
            hints: ClaimHints::default(),
            shows_claim_owners: false,
            reasons: Reasons::Wanted,
            allocation: None,
            observer: Arc::new(|_| {}),
        }
    }

    /// Makes maps quicker, by leaving a thread or two to wait for work until the process ends.
    pub fn reuse_threads(&mut self) {
        self.store.reuse_threads();
    }

    /// The store, as `caller` may see and change it.
    pub fn store_for(&self, caller: &Caller) -> Store {
        match caller {
            Caller::ThisProcess => self.store.clone(),
            Caller::Remote { actor, .. } => self.store.on_behalf_of(actor),
        }
    }

    /// The state of every node, with its claims and drains.
    pub async fn survey(&self, caller: &Caller) -> Result<Cluster, Error> {
        let (answers, ledger) = self.answers_and_ledger().await?;
        Ok(self.surveyed_view(caller, answers).apply_if_read(ledger))
    }

    /// As [`Engine::survey`], but another thread copies the nodes and gives them to `work`. So a
    /// large cluster does not hold up the runtime's other tasks.
    pub async fn survey_on_thread<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl FnOnce(Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (answers, ledger) = self.answers_and_ledger().await?;
        let engine = self.clone();
        let survey = move || work(engine.surveyed_view(&caller, answers).apply_if_read(ledger));
        run_blocking(survey).await.map_err(Error::of_thread)
    }

    /// As [`Engine::survey`], with who holds what of each node. Another thread copies the nodes.
    pub async fn survey_holders(&self, caller: &Caller) -> Result<HolderSurvey, Error> {
        let (answers, ledger) = self.answers_and_ledger().await?;
        let engine = self.clone();
        let caller = caller.clone();
        let copying = run_blocking(move || engine.surveyed_view(&caller, answers));
        let view = copying.await.map_err(Error::of_thread)?;

        let empty = Ledger::default();
        let known = ledger.as_ref().unwrap_or(&empty);
        let holders = Holders::of(&view.cluster.nodes, known, view.age().as_secs_f64()).await;
        Ok(HolderSurvey {
            holders,
            store_error: ledger.as_ref().err().map(ToString::to_string),
            cluster: view.apply_if_read(ledger),
        })
    }

    /// Asks the nodes, and then reads the store.
    async fn answers_and_ledger(&self) -> Result<(Answers, Result<Ledger, StoreError>), Error> {
        let asked = self.inventory.ask(&self.options).await;
        let answers = asked.map_err(Error::into_public)?;
        Ok((answers, self.store.read().await))
    }

    fn surveyed_view(&self, caller: &Caller, answers: Answers) -> View {
        // A remote caller's own client adds the hosts that it misses.
        let unlisted = match caller {
            Caller::ThisProcess => UnlistedHosts::Shown,
            Caller::Remote { .. } => UnlistedHosts::Omitted,
        };
        self.view(caller, answers, unlisted)
    }

    /// Surveys the nodes and places `request` on them. It respects claims, and makes none.
    pub async fn map(&self, caller: &Caller, request: &Request) -> Result<Placement, Error> {
        let preparing = self.prepare_with_few_copies(caller, request);
        let (mapping, ledger) = self.with_ledger(preparing).await?;
        if !mapping.is_quick() {
            return mapping.place_on_thread(ledger).await;
        }

        let Mapped { outcome, to_free } = mapping.place(&ledger);
        // The caller need not wait until the view has been freed.
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            drop(to_free);
        });
        outcome
    }

    /// Surveys the nodes for what `request` needs to know of them, and reads the store.
    pub(crate) async fn snapshot(&self, request: &Request) -> Result<Snapshot, Error> {
        let taken_at = Instant::now();
        let preparing = self.prepare(&Caller::ThisProcess, request);
        let (mapping, ledger) = Box::pin(self.with_ledger(preparing)).await?;
        Ok(Snapshot {
            mapping,
            ledger,
            taken_at,
        })
    }

    /// Like [`Engine::map`], and claims the placement before any other caller can.
    pub async fn claim(
        &self,
        caller: &Caller,
        request: &Request,
        lease: Lease,
    ) -> Result<(Placement, Claim), Error> {
        if self.inventory.selects_none() {
            // This fails with the true cause, where a service's store would only refuse the claim.
            self.map(caller, request).await?;
        }
        if self.scheduler.is_some() {
            return self.claim_by_scheduler(caller, request, lease).await;
        }
        let mapping = self.prepare_with_few_copies(caller, request).await?;
        let allocation_id = mapping.allocation_id.clone();
        let choose = move |ledger: &Ledger| mapping.place(ledger).outcome;
        let store = self.store_for(caller);
        store.claim(lease, allocation_id, choose).await?
    }

    /// A scheduler is the user's code and may take any time, so it must not hold up the store's
    /// other callers. It chooses outside the lock, and its choice is only checked under it.
    async fn claim_by_scheduler(
        &self,
        caller: &Caller,
        request: &Request,
        lease: Lease,
    ) -> Result<(Placement, Claim), Error> {
        let store = self.store_for(caller);
        let mut mapping = self.prepare(caller, request).await?;
        for _ in 0..MAX_CHOICES {
            let ledger = store.read().await?;
            let choice = mapping.clone().place_on_thread(ledger).await?;

            let checker = mapping.clone();
            let check = move |ledger: &Ledger| checker.repeat(choice, ledger).ok_or(ChoiceTaken);
            let allocation_id = mapping.allocation_id.clone();
            if let Ok(granted) = store.claim(lease.clone(), allocation_id, check).await? {
                return Ok(granted);
            }
            if mapping.view.age() > MAX_REUSED_VIEW_AGE {
                mapping = self.prepare(caller, request).await?;
            }
        }
        Err(Error::of_choices_taken())
    }

    /// The nodes as `caller` sees them, before the store's claims and drains.
    fn view(&self, caller: &Caller, answers: Answers, unlisted: UnlistedHosts) -> View {
        let made_at = answers.made_at;
        self.view_of(caller, self.inventory.nodes_in(answers, unlisted), made_at)
    }

    /// A map may pass only some nodes, so `weigh_if_unmarked` must know of all that this changes.
    fn view_of(&self, caller: &Caller, mut cluster: Cluster, made_at: Instant) -> View {
        let source = &*self.inventory.source;
        // This machine's sample is marked already, even where its boot id cannot be read.
        let is_marked = caller.is_this_process() && matches!(source, Source::ThisMachine(_));
        if !is_marked {
            caller.mark_local_node(&mut cluster);
        }

        let mut view = match source {
            // Inside a batch job only the job's own claims count, and a service has none of them.
            Source::Service(_) if self.allocation.is_none() => View::of_service(cluster, made_at),
            _ => View::new(cluster, made_at),
        };
        if !caller.is_this_process() && !self.shows_claim_owners {
            view.hide_holders();
        }
        view
    }

    /// Surveys the nodes for what `request` needs to know of them.
    async fn prepare(&self, caller: &Caller, request: &Request) -> Result<Mapping, Error> {
        if let Some(allocation) = &self.allocation {
            allocation.check()?;
        }
        let start = Instant::now();
        let mut options = self.options_for(request);
        // What a scheduler would make of fewer nodes cannot be known without running it.
        if matches!(*self.inventory.source, Source::Daemons(_)) && self.scheduler.is_none() {
            let engine = self.clone();
            let caller = caller.clone();
            let request = request.clone();
            options = options.stop_waiting_when(move |cluster| {
                engine
                    .clone()
                    .fits_in_full(caller.clone(), request.clone(), cluster)
            });
        }
        let answers = self.inventory.ask(&options).await?;
        let view = self.view(caller, answers, UnlistedHosts::Shown);
        Ok(self.mapping_of(caller, request, view, start).await)
    }

    /// As [`Engine::prepare`], for a single call of [`Mapping::place`]. Of a live source's nodes, it
    /// copies only those that the map must change.
    async fn prepare_with_few_copies(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Result<Mapping, Error> {
        let start = Instant::now();
        let reads_every_node = request.expression_steps() > 0 || self.scheduler.is_some();
        let changes_any_node = self.allocation.is_some() || !self.hints.is_empty();
        if !reads_every_node
            && !changes_any_node
            && let Some((mut copies, mut uncopied)) = self
                .inventory
                .few_copies(&self.options_for(request))
                .await?
        {
            if let Some(machine) = caller.machine() {
                let key = Some(machine.key());
                uncopied.copy_into(&mut copies, |node| node.machine_key() == key);
            }
            let view = self.view_of(caller, copies, Instant::now());
            let mut mapping = self.mapping_of(caller, request, view, start).await;
            mapping.uncopied = Some(uncopied);
            return Ok(mapping);
        }
        Box::pin(self.prepare(caller, request)).await
    }

    /// How to ask the nodes for what `request` needs to know of them.
    fn options_for(&self, request: &Request) -> Options {
        let options = self.options.clone().gpus(request.needs_gpus());
        options.mounts(request.needs_mounts())
    }

    /// Whether `request` gets all the ranks that it can use from the nodes of an unfinished survey.
    async fn fits_in_full(self, caller: Caller, request: Request, cluster: Cluster) -> bool {
        let now = Instant::now();
        let mut cluster = self.inventory.selected(cluster, UnlistedHosts::Omitted);
        if let Some(answer) = self.inventory.slurms_answer().await {
            answer.mark(&mut cluster.nodes);
        }
        let view = self.view_of(&caller, cluster, now);
        let mapping = self.mapping_of(&caller, &request, view, now).await;
        let Ok(ledger) = self.store.read().await else {
            return false;
        };
        match mapping.place_on_thread(ledger).await {
            Ok(placement) => Some(placement.ranks()) == request.most_ranks_in(u64::MAX),
            Err(_) => false,
        }
    }

    /// Readies `view`, whose survey began at `start`, for a map of `request`. The view may have
    /// only some nodes, so `weigh_if_unmarked` must know of all that this changes.
    async fn mapping_of(
        &self,
        caller: &Caller,
        request: &Request,
        mut view: View,
        start: Instant,
    ) -> Mapping {
        let cluster = &mut view.cluster;

        if self.allocation.is_some() {
            self.confine(cluster, request.needs_gpus()).await;
        } else {
            for node in &mut cluster.nodes {
                withhold_allocated(node);
            }
        }
        // This comes second, since a batch job's node has a report only now if it has no daemon.
        self.hints.update_reports(cluster, start.elapsed());
        let request = caller.with_user_for(request, cluster.nodes.iter()).await;
        Mapping {
            view,
            uncopied: None,
            reasons: self.reasons,
            request,
            scheduler: self.scheduler.clone(),
            allocation_id: self.allocation.as_ref().map(|job| job.id.clone()),
            replaced_id: self.hints.replaces.clone(),
        }
    }

    /// Cuts the nodes down to the batch job, if there is one.
    pub(crate) async fn confine(&self, cluster: &mut Cluster, with_gpus: bool) {
        let Some(allocation) = &self.allocation else {
            return;
        };
        match Box::pin(allocation.confine(cluster, with_gpus)).await {
            // In a container, a job often has Slurm's variables and none of its commands.
            None | Some(SlurmError::NotInstalled(_)) => {}
            Some(error) => (self.observer)(Event::SlurmSilent(&error.to_string())),
        }
    }

    /// Waits for `preparing`, and reads a ledger that is no older than its view of the nodes.
    async fn with_ledger(
        &self,
        preparing: impl Future<Output = Result<Mapping, Error>>,
    ) -> Result<(Mapping, Ledger), Error> {
        if self.inventory.live_view().is_some() {
            // A live view is there at once, so the store can be read beside it.
            let (ledger, mapping) = tokio::join!(biased; self.store.read(), preparing);
            return Ok((mapping?, ledger?));
        }
        let mapping = preparing.await?;
        let ledger = self.store.read().await?;
        Ok((mapping, ledger))
    }
}
