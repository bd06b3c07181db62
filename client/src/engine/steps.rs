//! The engine's three steps: survey, map and claim.

use std::sync::Arc;

use rollcall_collector::Options;
use rollcall_mapper::{Placement, Request, Scheduler};
use rollcall_schemas::model::{Cluster, Node, NodeState};

use super::caller::Caller;
use super::mapping::Mapping;
use crate::allocation::Allocation;
use crate::claims::Ledger;
use crate::error::Error;
use crate::event::Observer;
use crate::inventory::{Inventory, Source, UnlistedHosts};
use crate::os::machine::threads_per_core;
use crate::os::thread::run_blocking;
use crate::store::{Claim, Lease, Store, StoreError};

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
    pub(crate) store: Store,
    /// The batch job that every map keeps to.
    pub(crate) allocation: Option<Allocation>,
    pub(crate) observer: Observer,
}

impl Engine {
    /// An engine over all nodes of `source`, with the store that goes with them.
    pub(crate) fn new(source: Source) -> Self {
        Self {
            store: source.usual_store(),
            inventory: Inventory::new(source),
            options: Options::default(),
            scheduler: None,
            allocation: None,
            observer: Arc::new(|_| {}),
        }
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
        // A remote caller's own client adds the hosts that it misses.
        let unlisted = match caller {
            Caller::ThisProcess => UnlistedHosts::Shown,
            Caller::Remote { .. } => UnlistedHosts::Omitted,
        };
        let mut cluster = self.nodes(caller, &self.options, unlisted).await?;
        match self.store.read().await {
            Ok(ledger) => ledger.apply(&mut cluster, None),
            Err(error) => mark_unknown(&mut cluster, &error),
        }
        Ok(cluster)
    }

    /// Surveys the nodes and places `request` on them. It respects claims, and makes none.
    pub async fn map(&self, caller: &Caller, request: &Request) -> Result<Placement, Error> {
        let (mut mapping, ledger) = self.prepare_with_ledger(caller, request).await?;
        if !mapping.is_quick() {
            let placed = run_blocking(move || mapping.place(&ledger)).await;
            return placed.map_err(|_| {
                Error::Scheduler("it crashed, or no thread could be started".into())
            })?;
        }

        let placed = mapping.place(&ledger);
        // To free a large view takes a fifth of the time, and the caller need not wait for that.
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            drop(mapping);
        });
        placed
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
        let mut mapping = self.prepare(caller, request).await?;
        let allocation_id = mapping.allocation_id.clone();
        let choose = move |ledger: &Ledger| mapping.place(ledger);
        let store = self.store_for(caller);
        store.claim(lease, allocation_id, choose).await?
    }

    /// The nodes as `caller` sees them, before claims and drains.
    async fn nodes(
        &self,
        caller: &Caller,
        options: &Options,
        unlisted: UnlistedHosts,
    ) -> Result<Cluster, Error> {
        let mut cluster = self.inventory.nodes(options, unlisted).await?;
        // This machine's sample is marked already, even where its boot id cannot be read.
        let is_marked =
            caller.is_this_process() && matches!(*self.inventory.source, Source::ThisMachine(_));
        if !is_marked {
            caller.mark_local_node(&mut cluster);
        }
        Ok(cluster)
    }

    /// Surveys the nodes for what `request` needs to know of them.
    async fn prepare(&self, caller: &Caller, request: &Request) -> Result<Mapping, Error> {
        let options = self.options.clone();
        let options = options
            .gpus(request.needs_gpus())
            .mounts(request.needs_mounts());
        let mut cluster = self.nodes(caller, &options, UnlistedHosts::Shown).await?;

        if let Some(allocation) = &self.allocation {
            // A service has counted everyone's claims, but in a batch job only its own count.
            for node in &mut cluster.nodes {
                node.claimed = None;
            }
            allocation.confine(&mut cluster, threads_per_core());
        }
        // To look up the user can be slow, so it is only done if some node cares.
        let request = if cluster.nodes.iter().any(admits_only_some_users) {
            caller.with_user(request).await
        } else {
            request.clone()
        };
        Ok(Mapping {
            cluster,
            request,
            scheduler: self.scheduler.clone(),
            allocation_id: self.allocation.as_ref().map(|job| job.id.clone()),
            observer: Arc::clone(&self.observer),
        })
    }

    /// Like [`Engine::prepare`], and reads a ledger that is no older than the view of the nodes.
    async fn prepare_with_ledger(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Result<(Mapping, Ledger), Error> {
        if self.inventory.live_view().is_some() {
            // A live view is there at once, so the store can be read beside it.
            let (ledger, mapping) =
                tokio::join!(biased; self.store.read(), self.prepare(caller, request));
            return Ok((mapping?, ledger?));
        }
        let mapping = self.prepare(caller, request).await?;
        let ledger = self.store.read().await?;
        Ok((mapping, ledger))
    }
}

fn admits_only_some_users(node: &Node) -> bool {
    let status = node.status.as_ref();
    status.is_some_and(|status| status.admit.is_some())
}

/// Any node may be drained while the store cannot be read, so none counts as up.
fn mark_unknown(cluster: &mut Cluster, error: &StoreError) {
    for node in &mut cluster.nodes {
        if node.state == NodeState::Up {
            node.state = NodeState::Unknown;
            node.reason = Some(format!("drains cannot be read: {error}"));
        }
    }
}
