//! Decides how long a sweep waits while it has no room at all.

use std::time::{Duration, Instant};

use rollcall_mapper::NoFit;

use super::state::{Driver, Stall};
use crate::each::room::why_hopeless;
use crate::each::surveys::is_absent;
use crate::each::task::Place;
use crate::engine::Snapshot;
use crate::error::Error;
use crate::run::asking::{SweepAsker, new_ticket};
use crate::sweep_event::SweepEvent;

/// Without `--wait`, a sweep that has begun waits this long for its nodes or its store to come back.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(3600);

impl Driver<'_> {
    /// This lets such a request be refused even before its first value has come.
    pub(super) async fn refuse_if_it_never_fits(&mut self, snapshot: &Snapshot) {
        if !self.search.has_placed
            && !snapshot.nodes().iter().any(is_absent)
            && let Some(never) = why_hopeless(snapshot, &[]).await
        {
            self.abandon(never.into());
        }
    }

    /// After kill -9 of a sweep, its tasks have their grace time, and may still write. So a sweep
    /// with the same logs waits for them, as long as it would for those on a lost node.
    pub(super) fn must_wait_for_earlier_sweep(&self, snapshot: &Snapshot) -> bool {
        !self.search.has_placed
            && self.search.started_at.elapsed() < self.slots.fence()
            && self.search.finder.sees_earlier_sweep(snapshot)
    }

    pub(super) fn on_failed_survey(&mut self, error: Error) {
        if !self.table.is_empty() || self.list.ready_count() == 0 {
            return;
        }
        if error.may_pass() {
            self.wait_after(error, self.outage_patience());
        } else {
            self.abandon(error);
        }
    }

    /// `no_fit` is the refusal in `view`, which is `snapshot` without the places that are avoided.
    pub(super) async fn on_no_room(
        &mut self,
        snapshot: &Snapshot,
        view: &Snapshot,
        no_fit: NoFit,
        avoids_any_for_now: bool,
    ) {
        if let Some(never) = why_hopeless(snapshot, &self.closed_places).await {
            return self.on_no_usable_node(snapshot, no_fit, never);
        }
        let with_sweeps = no_fit.meets_sweeps().then_some(view);
        self.stall().asker.update(with_sweeps).await;

        // Otherwise the refusal would give a wrong reason for the places that are avoided.
        if !avoids_any_for_now {
            let has_limit = !self.client.wait.is_zero();
            let patience = if has_limit {
                self.client.wait
            } else {
                Duration::MAX
            };
            self.wait_after(no_fit.into(), patience);
        }
    }

    /// `never` is the refusal by the nodes that answer.
    fn on_no_usable_node(&mut self, snapshot: &Snapshot, no_fit: NoFit, never: NoFit) {
        let mut absent_nodes = snapshot.nodes().iter().filter(|node| is_absent(node));
        if absent_nodes.any(|node| !self.is_set_aside(&Place::whole_node(&node.name))) {
            self.wait_after(no_fit.into(), self.outage_patience());
        } else if self.closed_places.is_empty() {
            self.abandon(never.into());
        } else {
            self.abandon(Error::Usage(
                "no node is left that can run the tasks".into(),
            ));
        }
    }

    fn outage_patience(&self) -> Duration {
        if self.client.wait.is_zero() && !self.search.proven_nodes.is_empty() {
            OUTAGE_PATIENCE
        } else {
            self.client.wait
        }
    }

    pub(super) fn stall(&mut self) -> &mut Stall {
        self.search.stall.get_or_insert_with(|| Stall {
            since: Instant::now(),
            asker: SweepAsker::new(&self.search.pool, self.client.allocation(), new_ticket()),
        })
    }

    fn wait_after(&mut self, error: Error, patience: Duration) {
        if self.stall().since.elapsed() >= patience {
            self.abandon(error);
        } else {
            self.notify(SweepEvent::Waiting(&error));
        }
    }
}
