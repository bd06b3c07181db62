//! Gives tasks to the slots, and closes the slots that get none.

use std::time::{Duration, Instant};

use rollcall_launcher::SlotId;

use super::state::Driver;
use crate::each::slot_table::SlotState;

/// A slot for which there is no task is given up after this long.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// Gives a slot the tasks that it should have, or closes it if it is done.
    pub(super) fn feed(&mut self, id: SlotId) {
        let Some(slot) = self.table.get_mut(&id) else {
            return;
        };
        if slot.state == SlotState::Retiring && slot.current_task().is_none() {
            slot.state = SlotState::Closing;
            return self.slots.close(id);
        }
        if self.logs.as_ref().is_some_and(|logs| logs.is_behind()) {
            return;
        }
        let now = Instant::now();
        for _ in 0..slot.tasks_wanted() {
            if !self.suspicion.allows(&slot.room.place, now) {
                return;
            }
            let Some(task) = self.list.take() else { return };
            self.suspicion.on_start(&slot.room.place, task.number, now);
            self.slots.run(
                id,
                task.number,
                task.attempts + 1,
                self.template.fill(&task),
            );
            slot.give(task, now);
        }
    }

    /// The fastest slots come first, in case there are too few tasks for all.
    pub(super) fn feed_idle_slots(&mut self) {
        if self.list.ready_count() == 0 {
            return;
        }
        let mut idle: Vec<(f64, SlotId)> = Vec::new();
        for (id, slot) in &mut self.table {
            if slot.is_idle() {
                slot.send_none_ahead();
                idle.push((slot.room.speed.unwrap_or(0.0), *id));
            }
        }
        idle.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (_, id) in idle {
            self.feed(id);
        }
    }

    pub(super) fn close_idle_slots(&mut self) {
        self.close_slots_without_tasks(LONGEST_IDLE);
    }

    /// Closes the slots that have had no task for `time`. With a time of zero, that includes those
    /// that are still opening.
    pub(super) fn close_slots_without_tasks(&mut self, time: Duration) {
        for (id, slot) in &mut self.table {
            let is_needless = match slot.state {
                SlotState::Opening => time.is_zero(),
                SlotState::Serving | SlotState::Retiring => {
                    slot.current_task().is_none() && slot.changed_at.elapsed() >= time
                }
                SlotState::Closing => false,
            };
            if is_needless {
                slot.state = SlotState::Closing;
                self.slots.close(*id);
            }
        }
    }
}
