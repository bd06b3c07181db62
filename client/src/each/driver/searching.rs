//! Opens slots where there is room, and gives up those that should go.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use rollcall_launcher::{Cause, SlotDirectory, SlotId};
use rollcall_schemas::model::NodeState;

use super::state::Driver;
use crate::each::room::{FoundRoom, NodeSlots, why_hopeless};
use crate::each::slot_table::{HeldSlot, SlotState};
use crate::each::task::Place;
use crate::engine::Snapshot;
use crate::error::Error;
use crate::sweep_event::SweepEvent;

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
                return self.on_failed_survey(error);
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
        let count = self.slots_wanted() as u32;
        if count == 0 {
            self.refuse_if_it_never_fits(&snapshot).await;
        } else if self.must_wait_for_earlier_sweep(&snapshot) {
            self.notify(SweepEvent::AwaitingEarlierSweep);
        } else if snapshot.taken_at >= self.search.settled_at {
            self.open_slots(&snapshot, count).await;
        }
        self.search.snapshot = Some(snapshot);
    }

    async fn review_suspects(&mut self, snapshot: &Snapshot) {
        if self.suspicion.suspects().next().is_none() {
            return;
        }
        self.suspicion.is_suspended = !self.is_worth_holding_suspects_back(snapshot).await;
        for place in self.suspicion.take_news(Instant::now()) {
            self.notify(SweepEvent::Suspected(&place.to_string()));
        }
        self.feed_idle_slots();
    }

    /// It is, if the tasks may fare better at some other place.
    async fn is_worth_holding_suspects_back(&mut self, snapshot: &Snapshot) -> bool {
        let is_trusted = |slot: &HeldSlot| !self.suspicion.is_suspected(&slot.room.place);
        if self.table.values().any(is_trusted) {
            return true;
        }
        let mut places: Vec<Place> = self.suspicion.suspects().cloned().collect();
        if places.iter().any(|place| place.node != places[0].node) {
            return false;
        }
        places.extend_from_slice(&self.closed_places);

        // A place at which tasks have succeeded is worth waiting for. Any other must be free now.
        if self.suspicion.has_other_place_worked() {
            return why_hopeless(snapshot, &places).await.is_none();
        }
        let view = self.search.finder.view(snapshot, &self.table, &places);
        self.search.finder.find(view, 1, LAST_TICKET).await.is_ok()
    }

    async fn open_slots(&mut self, snapshot: &Snapshot, count: u32) {
        let is_opening = |slot: &HeldSlot| slot.state == SlotState::Opening;
        let ticket = if self.table.values().all(is_opening) {
            self.stall().asker.ticket()
        } else {
            LAST_TICKET
        };
        let avoided = self.places_to_avoid();
        let view = self.search.finder.view(snapshot, &self.table, &avoided);
        match self.search.finder.find(view.clone(), count, ticket).await {
            Ok(found) => self.take_room(found),
            Err(_) if !self.table.is_empty() => {}
            Err(Error::NoFit(no_fit)) => {
                let avoids_any_for_now = avoided.len() > self.closed_places.len();
                self.on_no_room(snapshot, &view, no_fit, avoids_any_for_now)
                    .await;
            }
            Err(error) => self.abandon(error),
        }
    }

    /// Where the tasks on a node start, once that has the sweep's files.
    fn directory_on(
        &self,
        node: &NodeSlots,
    ) -> impl Future<Output = Result<SlotDirectory, (Cause, String)>> + Send + use<> {
        let files = self.client.extras.files.clone();
        let name = node.name.clone();
        let route = node.route.clone();
        let pool = self.search.pool.clone();
        let observer = Arc::clone(&self.client.engine.observer);
        async move {
            let Some(files) = files else {
                return Ok(SlotDirectory::Usual);
            };
            let is_alone = false;
            let building = files
                .clone()
                .snapshot_on(name, route, pool, is_alone, observer);
            Ok(files.slot_directory_in(building.await?))
        }
    }

    fn take_room(&mut self, found: FoundRoom) {
        if !std::mem::replace(&mut self.search.has_placed, true) {
            self.notify(SweepEvent::Placed(&found.placement));
        }
        let now = Instant::now();
        for node in found.nodes {
            let directory = self.directory_on(&node);
            let ids = self.slots.open(&node.route, node.plans, directory);
            for (id, room) in ids.into_iter().zip(node.rooms) {
                self.table.insert(id, HeldSlot::new(room, now));
            }
        }
        // A request may keep each map to one model of card, or to one rack.
        self.search.is_due = self.slots_wanted() > 0;
    }
}
