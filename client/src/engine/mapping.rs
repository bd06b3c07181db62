//! A request and the surveyed nodes, ready to be mapped once the claims are known.

use std::sync::Arc;

use rollcall_mapper::{Placement, Reasons, Request, Scheduler};

use super::view::View;
use crate::claims::Ledger;
use crate::error::Error;
use crate::inventory::Uncopied;
use crate::os::thread::run_blocking;

/// All that a map needs but the ledger.
///
/// Without a scheduler it does no I/O, so a store can run it while it holds its lock. A store that
/// loses a race runs a clone against the newer ledger.
#[derive(Clone)]
pub(super) struct Mapping {
    pub(super) view: View,
    /// All nodes, if `view` has copies of only some. Then `place` is all that can be
    /// called, for a quick map.
    pub(super) uncopied: Option<Uncopied>,
    pub(super) reasons: Reasons,
    pub(super) request: Request,
    pub(super) scheduler: Option<Arc<dyn Scheduler>>,
    /// The batch job that the caller is in. Only that job's claims count there.
    pub(super) allocation_id: Option<String>,
    /// The id of the caller's own claim, which does not count.
    pub(super) replaced_id: Option<String>,
}

/// The outcome of a map, beside the nodes that it was made on.
pub(super) struct Mapped {
    pub(super) outcome: Result<Placement, Error>,
    /// To free a large view takes a fifth of the time, so the caller chooses when that happens.
    pub(super) to_free: Box<dyn Send>,
}

impl Mapping {
    /// Whether the map takes milliseconds at most, as it does without expressions or a scheduler.
    pub(super) fn is_quick(&self) -> bool {
        self.request.expression_steps() == 0 && self.scheduler.is_none()
    }

    /// Counts the claims and drains of `ledger`, and places the request on what is left.
    pub(super) fn place(mut self, ledger: &Ledger) -> Mapped {
        if let Some(uncopied) = &mut self.uncopied {
            let names = ledger.node_names();
            uncopied.copy_into(&mut self.view.cluster, |node| node.may_be_among(&names));
        }
        let allocation = self.allocation_id.as_deref();
        let replaced = self.replaced_id.as_deref();
        let cluster = self.view.apply(ledger, allocation, replaced);

        if let Some(uncopied) = self.uncopied {
            let nodes = uncopied.merged_with(cluster);
            let outcome = rollcall_mapper::map_shared(&nodes, &self.request, self.reasons);
            return Mapped {
                outcome: outcome.map_err(Error::from),
                to_free: Box::new(nodes),
            };
        }
        let outcome = match self.scheduler.as_deref() {
            None => rollcall_mapper::map(&cluster, &self.request).map_err(Error::from),
            Some(scheduler) => rollcall_mapper::map_with(&cluster, &self.request, scheduler)
                .map_err(Error::of_mapping),
        };
        Mapped {
            outcome,
            to_free: Box::new(cluster),
        }
    }

    /// Like [`Mapping::place`], for a map that would hold up the runtime's other tasks.
    pub(super) async fn place_on_thread(self, ledger: Ledger) -> Result<Placement, Error> {
        match run_blocking(move || self.place(&ledger).outcome).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Error::Scheduler(
                "it crashed, or no thread could be started".into(),
            )),
        }
    }

    /// Gives the nodes of an earlier `choice` the same ranks, if `ledger` leaves room for them.
    pub(super) fn repeat(self, choice: Placement, ledger: &Ledger) -> Option<Placement> {
        debug_assert!(self.uncopied.is_none());
        let allocation = self.allocation_id.as_deref();
        let replaced = self.replaced_id.as_deref();
        let cluster = self.view.apply(ledger, allocation, replaced);
        rollcall_mapper::repeat(&cluster, &self.request, choice)
    }
}
