//! The slots that a sweep holds, and the tasks that each has been given. It does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rollcall_claims::on_node::Terms;
use rollcall_launcher::SlotId;
use rollcall_schemas::model::Availability;

use super::task::{Place, Task};

/// A slot is sent so much work ahead, which covers the round trip to its node.
const WORK_AHEAD: Duration = Duration::from_millis(40);
const MAX_TASKS_AHEAD: usize = 32;

pub(super) type SlotTable = BTreeMap<SlotId, HeldSlot>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotState {
    Opening,
    Serving,
    /// It gets no more tasks, and is closed once it has none.
    Retiring,
    Closing,
}

/// What a slot claims.
pub(super) struct SlotRoom {
    pub(super) place: Place,
    pub(super) terms: Terms,
    pub(super) speed: Option<f64>,
    /// The node's report when the slot was placed.
    pub(super) report_before: Option<Arc<Availability>>,
}

pub(super) struct HeldSlot {
    pub(super) room: SlotRoom,
    pub(super) state: SlotState,
    pub(super) opened_at: Instant,
    /// The task that runs, and those that follow it.
    tasks: VecDeque<Task>,
    /// When the slot last began a task, or came to have none.
    pub(super) changed_at: Instant,
    /// How many tasks it should have.
    depth: usize,
}

impl HeldSlot {
    pub(super) fn new(room: SlotRoom, now: Instant) -> Self {
        Self {
            room,
            state: SlotState::Opening,
            opened_at: now,
            tasks: VecDeque::new(),
            changed_at: now,
            depth: 1,
        }
    }

    pub(super) fn current_task(&self) -> Option<&Task> {
        self.tasks.front()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state == SlotState::Serving && self.tasks.is_empty()
    }

    /// How many tasks it should be given now. They are sent in batches, which saves packets.
    pub(super) fn tasks_wanted(&self) -> usize {
        if self.state == SlotState::Serving && self.tasks.len() <= self.depth / 2 {
            self.depth - self.tasks.len()
        } else {
            0
        }
    }

    pub(super) fn give(&mut self, task: Task, now: Instant) {
        if self.tasks.is_empty() {
            self.changed_at = now;
        }
        self.tasks.push_back(task);
    }

    /// Takes out the task that has ended. Only after quick successes are tasks sent ahead.
    pub(super) fn on_end(
        &mut self,
        has_succeeded: bool,
        duration: Duration,
        now: Instant,
    ) -> Option<Task> {
        let fitting = WORK_AHEAD.as_micros() / duration.as_micros().max(1);
        let most = if has_succeeded { self.depth * 2 } else { 1 };
        self.depth = (fitting as usize).clamp(1, most.min(MAX_TASKS_AHEAD));
        self.changed_at = now;
        self.tasks.pop_front()
    }

    pub(super) fn send_none_ahead(&mut self) {
        self.depth = 1;
    }

    /// Takes out the tasks that the node has handed back.
    pub(super) fn take_back(&mut self, numbers: &[u64]) -> VecDeque<Task> {
        self.send_none_ahead();
        let all_tasks = self.tasks.drain(..);
        let (returned, kept) = all_tasks.partition(|task| numbers.contains(&task.number));
        self.tasks = kept;
        returned
    }

    pub(super) fn take_all(&mut self) -> VecDeque<Task> {
        std::mem::take(&mut self.tasks)
    }

    pub(super) fn retire(&mut self) {
        if self.state == SlotState::Serving {
            self.state = SlotState::Retiring;
        }
    }
}
