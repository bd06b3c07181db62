//! Hears how the opening of each slot has gone, and keeps off the nodes that have refused one.

use std::time::{Duration, Instant};

use rollcall_claims::on_node::FoundClaim;
use rollcall_launcher::{Cause, SlotId};
use rollcall_support::Backoff;

use super::state::{Driver, Setback};
use crate::each::slot_table::SlotState;
use crate::each::task::Place;
use crate::event::Event;

/// A node on which a bid was lost is left alone until the next survey can tell why.
const PAUSE_AFTER_LOST_BID: Duration = Duration::from_millis(500);
/// The pauses before a node that could not be reached is tried again.
const PAUSES_AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A node that answers surveys and has never let a slot open is set aside after so many tries.
const MAX_FAILURES: u32 = 4;

impl Driver<'_> {
    pub(super) fn on_ready(&mut self, id: SlotId) {
        let Some(slot) = self.table.get_mut(&id) else {
            return;
        };
        self.search.stall = None;
        let proven_nodes = &mut self.search.proven_nodes;
        if proven_nodes.insert(slot.room.place.node.clone()) {
            let nodes: Vec<_> = proven_nodes.iter().cloned().collect();
            self.client.notify(Event::Started(&nodes));
        }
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
