//! Opens slots where there is room, gives up those that should go, and decides how long to wait.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rollcall_claims::on_node::FoundClaim;
use rollcall_launcher::{Cause, SlotId};
use rollcall_schemas::model::NodeState;
use rollcall_support::Backoff;

use super::state::{Driver, Setback, Stall};
use crate::each::room::why_hopeless;
use crate::each::slot_table::{HeldSlot, SlotState};
use crate::each::surveys::is_absent;
use crate::each::task::Place;
use crate::engine::Snapshot;
use crate::error::Error;
use crate::run::asking::{SweepAsker, new_ticket};
use crate::sweep_event::SweepEvent;

/// A node on which a bid was lost is left alone until the next survey can tell why.
const PAUSE_AFTER_LOST_BID: Duration = Duration::from_millis(500);
/// The pauses before a node that could not be reached is tried again.
const PAUSES_AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A node that answers surveys and has never let a slot open is set aside after so many tries.
const MAX_FAILURES: u32 = 4;
/// Without `--wait`, a sweep that has begun waits this long for its nodes or its store to come back.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(3600);
/// A slot moves only to room that is so much faster, since benchmarks are no more exact.
const CLEARLY_FASTER: f64 = 1.15;
/// The ticket of a sweep that runs already, which gives way to every job that waits.
const LAST_TICKET: u64 = u64::MAX;

impl Driver<'_> {
    pub(super) async fn on_survey(&mut self, outcome: Result<Snapshot, Error>) {
        let snapshot = match outcome {
            Ok(snapshot) => snapshot,
            Err(error) => {
                // Nothing is granted while the drains and claims are unknown.
                self.search.snapshot = None;
                if self.table.is_empty() && self.list.ready_count() > 0 {
                    let patience = if error.may_pass() {
                        self.outage_patience()
                    } else {
                        Duration::ZERO
                    };
                    self.wait_after(error, patience);
                }
                return;
            }
        };
        self.retire_slots_on_closed_nodes(&snapshot);
        if self.table.len() >= self.search.most_slots && self.list.ready_count() > 0 {
            self.move_to_faster_room(&snapshot).await;
        }
        self.search.snapshot = Some(snapshot);
        self.search.is_due = true;
    }

    /// A node that is only silent keeps its slots, since its connection decides on that.
    fn retire_slots_on_closed_nodes(&mut self, snapshot: &Snapshot) {
        let mut nodes = snapshot.nodes_with_drains();
        nodes.retain(|node| matches!(node.state, NodeState::Drained | NodeState::Unready));
        let names: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
        for slot in self.table.values_mut() {
            if names.contains(&*slot.room.place.node) {
                slot.retire();
            }
        }
    }

    /// Gives up the slowest slot after its task, if faster room is free.
    async fn move_to_faster_room(&mut self, snapshot: &Snapshot) {
        let mut slowest: Option<(f64, SlotId)> = None;
        for (id, slot) in &self.table {
            let (SlotState::Serving, Some(speed)) = (slot.state, slot.room.speed) else {
                return;
            };
            if slowest.is_none_or(|(lowest, _)| speed < lowest) {
                slowest = Some((speed, *id));
            }
        }
        let Some((speed, id)) = slowest else { return };

        let view = self
            .search
            .finder
            .view(snapshot, &self.table, &self.places_to_avoid());
        let Ok(found) = self.search.finder.find(view, 1, LAST_TICKET).await else {
            return;
        };
        let mut rooms = found.nodes.iter().flat_map(|node| &node.rooms);
        if rooms.any(|room| room.speed > Some(speed * CLEARLY_FASTER))
            && let Some(slot) = self.table.get_mut(&id)
        {
            slot.retire();
        }
    }

    /// How many more slots the tasks that are ready could use.
    pub(super) fn slots_wanted(&self) -> usize {
        let opening = self
            .table
            .values()
            .filter(|slot| slot.state == SlotState::Opening);
        let without_slot = self.list.ready_count().saturating_sub(opening.count());
        without_slot.min(self.search.most_slots.saturating_sub(self.table.len()))
    }

    fn places_to_avoid(&self) -> Vec<Place> {
        let now = Instant::now();
        let mut places = self.closed_places.clone();
        for place in self.suspicion.suspects() {
            // One slot is enough for a trial.
            let has_slot = || self.table.values().any(|slot| slot.room.place == *place);
            if !self.suspicion.allows(place, now) || (!self.suspicion.is_suspended && has_slot()) {
                places.push(place.clone());
            }
        }
        for (node, setback) in &self.search.setbacks {
            if now < setback.until {
                places.push(Place::whole_node(node));
            }
        }
        places
    }

    pub(super) async fn search_for_room(&mut self) {
        let Some(snapshot) = self.search.snapshot.take() else {
            return;
        };
        self.review_suspects(&snapshot).await;
        let count = self.slots_wanted();
        if count > 0 && snapshot.taken_at >= self.search.settled_at {
            self.open_slots(&snapshot, count as u32).await;
        } else if self.search.proven_nodes.is_empty() && self.table.is_empty() {
            // A request that can never fit is refused even before its first value has come.
            if let Some(no_fit) = why_hopeless(&snapshot, &[]).await
                && !snapshot.nodes().iter().any(is_absent)
            {
                self.abandon(no_fit.into());
            }
        }
        self.search.snapshot = Some(snapshot);
    }

    /// Lets the suspects have all tasks, if it is the tasks that fail or nothing can tell.
    async fn review_suspects(&mut self, snapshot: &Snapshot) {
        let mut places: Vec<Place> = self.suspicion.suspects().cloned().collect();
        if places.is_empty() {
            return;
        }
        let is_trusted = |slot: &HeldSlot| !self.suspicion.is_suspected(&slot.room.place);
        let mut is_pointless = false;
        if !self.table.values().any(is_trusted) {
            let are_on_several_nodes = places.iter().any(|place| place.node != places[0].node);
            places.extend_from_slice(&self.closed_places);
            is_pointless = are_on_several_nodes || why_hopeless(snapshot, &places).await.is_some();
        }
        self.suspicion.is_suspended = is_pointless;
        for place in self.suspicion.take_news(Instant::now()) {
            self.notify(SweepEvent::Suspected(&place.to_string()));
        }
        self.feed_idle_slots();
    }

    async fn open_slots(&mut self, snapshot: &Snapshot, count: u32) {
        let ticket = if self
            .table
            .values()
            .all(|slot| slot.state == SlotState::Opening)
        {
            self.stall().asker.ticket()
        } else {
            LAST_TICKET
        };
        let view = self
            .search
            .finder
            .view(snapshot, &self.table, &self.places_to_avoid());
        let found = match self.search.finder.find(view.clone(), count, ticket).await {
            Ok(found) => found,
            Err(error) if self.table.is_empty() => {
                return self.on_no_room(snapshot, &view, error).await;
            }
            Err(_) => return,
        };
        let now = Instant::now();
        if self.search.proven_nodes.is_empty()
            && self.table.is_empty()
            && self.search.setbacks.is_empty()
        {
            self.notify(SweepEvent::Placed(&found.placement));
        }
        for node in found.nodes {
            let ids = self.slots.open(&node.route, node.plans);
            for (id, room) in ids.into_iter().zip(node.rooms) {
                self.table.insert(id, HeldSlot::new(room, now));
            }
        }
        // A request may keep each map to one model of card, or to one rack.
        self.search.is_due = self.slots_wanted() > 0;
    }

    /// Is called while no task runs.
    async fn on_no_room(&mut self, snapshot: &Snapshot, view: &Snapshot, error: Error) {
        let Error::NoFit(no_fit) = error else {
            return self.abandon(error);
        };
        if let Some(never) = why_hopeless(snapshot, &self.closed_places).await {
            let may_return =
                |node| is_absent(node) && !self.is_set_aside(&Place::whole_node(&node.name));
            let has_hope = snapshot.nodes().iter().any(may_return);
            let patience = if has_hope {
                self.outage_patience()
            } else {
                Duration::ZERO
            };
            let error = match self.report.set_aside.first() {
                Some(_) if !has_hope => {
                    Error::Usage("no node is left that can run the tasks".into())
                }
                _ if has_hope => no_fit.into(),
                _ => never.into(),
            };
            return self.wait_after(error, patience);
        }

        self.stall()
            .asker
            .update(no_fit.meets_sweeps().then_some(view))
            .await;
        // The refusal blames the host list for a place that is only avoided for the moment.
        if self.places_to_avoid().len() == self.closed_places.len() || !no_fit.is_never() {
            let patience = if self.client.wait.is_zero() {
                Duration::MAX
            } else {
                self.client.wait
            };
            self.wait_after(no_fit.into(), patience);
        }
    }

    fn outage_patience(&self) -> Duration {
        if self.client.wait.is_zero() && !self.search.proven_nodes.is_empty() {
            OUTAGE_PATIENCE
        } else {
            self.client.wait
        }
    }

    fn stall(&mut self) -> &mut Stall {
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

    pub(super) fn on_ready(&mut self, id: SlotId) {
        let Some(slot) = self.table.get_mut(&id) else {
            return;
        };
        self.search.stall = None;
        self.search
            .proven_nodes
            .insert(slot.room.place.node.clone());
        self.search.setbacks.remove(&slot.room.place.node);
        if slot.state == SlotState::Opening {
            slot.state = SlotState::Serving;
            slot.changed_at = Instant::now();
        }
        self.feed(id);
    }

    pub(super) fn on_outbid(&mut self, id: SlotId, rivals: &[FoundClaim]) {
        let Some(slot) = self.table.remove(&id) else {
            return;
        };
        let node = &slot.room.place.node;
        self.search.finder.note_rivals(node, rivals);
        self.setback_of(node).until = Instant::now() + PAUSE_AFTER_LOST_BID;
        self.search.is_due = true;
    }

    pub(super) fn on_refusal(&mut self, id: SlotId, cause: Cause, reason: String) {
        let Some(slot) = self.table.remove(&id) else {
            return;
        };
        let node = &slot.room.place.node;
        let has_worked = self.search.proven_nodes.contains(node);
        self.search.is_due = true;

        let now = Instant::now();
        let setback = self.setback_of(node);
        // The slots that were opened together fail together, and count as one failure.
        if slot.opened_at >= setback.until {
            setback.failures += 1;
            setback.until = now + setback.pauses.next_delay();
        }
        let may_pass = matches!(
            cause,
            Cause::Unreachable | Cause::NoResources | Cause::NoClaim
        );
        if !may_pass || (setback.failures >= MAX_FAILURES && !has_worked) {
            self.set_aside(Place::whole_node(node), reason, Some(cause));
        }
    }

    fn setback_of(&mut self, node: &str) -> &mut Setback {
        let new = Setback {
            until: self.search.started_at,
            failures: 0,
            pauses: PAUSES_AFTER_FAILURE,
        };
        self.search.setbacks.entry(node.into()).or_insert(new)
    }
}
