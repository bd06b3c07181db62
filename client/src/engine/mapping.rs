//! A request and the surveyed nodes, ready to be mapped once the claims are known.

use std::sync::Arc;

use rollcall_mapper::{Placement, Request, Scheduler};
use rollcall_schemas::model::Cluster;

use crate::claims::Ledger;
use crate::error::Error;
use crate::event::{Event, Observer};

/// All that a map needs but the ledger.
///
/// It does no I/O of its own, so a store can run it while it holds its lock. A store that loses a
/// race runs a clone against the newer ledger.
#[derive(Clone)]
pub(super) struct Mapping {
    pub(super) cluster: Cluster,
    pub(super) request: Request,
    pub(super) scheduler: Option<Arc<dyn Scheduler>>,
    /// The batch job that the caller is in. Only that job's claims count there.
    pub(super) allocation_id: Option<String>,
    pub(super) observer: Observer,
}

impl Mapping {
    /// Whether the map takes milliseconds at most, as it does without expressions or a scheduler.
    pub(super) fn is_quick(&self) -> bool {
        self.request.expression_steps() == 0 && self.scheduler.is_none()
    }

    /// Counts the claims and drains of `ledger`, and places the request on what is left.
    pub(super) fn place(&mut self, ledger: &Ledger) -> Result<Placement, Error> {
        if !ledger.unreadable.is_empty() {
            (self.observer)(Event::Unreadable(&ledger.unreadable));
        }
        ledger.apply(&mut self.cluster, self.allocation_id.as_deref());

        match self.scheduler.as_deref() {
            None => Ok(rollcall_mapper::map(&self.cluster, &self.request)?),
            Some(scheduler) => rollcall_mapper::map_with(&self.cluster, &self.request, scheduler)
                .map_err(Error::of_mapping),
        }
    }
}
