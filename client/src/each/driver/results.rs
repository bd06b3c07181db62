//! Records how each attempt has ended, and decides whether its task runs again.

use std::time::{Duration, Instant};

use rollcall_launcher::{Cause, Outcome, ProcessResult, SlotId};

use super::state::Driver;
use crate::each::slot_table::SlotState;
use crate::each::suspicion::{AT_ONCE, Conviction, Finding};
use crate::each::task::{Place, Task};
use crate::sweep_event::{SetAside, SweepEvent, TaskAttempt};

/// A slot is given up after this long, and its room is found anew. Other work may have come to its
/// cores or cards meanwhile, and a slot cannot tell that from its own.
const LONGEST_SLOT: Duration = Duration::from_secs(600);
/// For this long the load of a task that has ended may still show.
const SETTLING_TIME: Duration = Duration::from_millis(2500);
/// The pause before a task that has failed by itself runs again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Driver<'_> {
    pub(super) fn on_end(&mut self, id: SlotId, result: ProcessResult, duration: Duration) {
        let now = Instant::now();
        let Some(slot) = self.table.get_mut(&id) else {
            return;
        };
        let has_succeeded = result.outcome == Outcome::Exited && result.code == Some(0);
        let Some(task) = slot.on_end(has_succeeded, duration, now) else {
            return;
        };
        if now > slot.opened_at + LONGEST_SLOT {
            slot.retire();
            if now > self.search.settled_at + SETTLING_TIME {
                self.search.settled_at = now + SETTLING_TIME;
            }
        }
        let place = slot.room.place.clone();
        if result.cause == Some(Cause::NoResources) && self.shed_slot(id, &place.node) {
            self.suspicion.on_no_result(&place);
            self.list.put_back(std::iter::once(task));
        } else {
            self.settle(task, &place, result, duration, now);
        }
        self.feed(id);
    }

    /// Gives up a slot for good, on a node that has too few processes or descriptors for all of
    /// them. It returns false if that would leave the node none.
    fn shed_slot(&mut self, id: SlotId, node: &str) -> bool {
        let slots = self.table.iter().filter(|(other_id, slot)| {
            **other_id != id && slot.room.place.node == node && slot.state == SlotState::Serving
        });
        let others = slots.count() as u32;
        if others == 0 {
            return false;
        }
        self.search.finder.limit_slots(node, others);
        if let Some(slot) = self.table.get_mut(&id) {
            slot.retire();
        }
        true
    }

    /// Of the tasks that were sent ahead, any may have run. So all wait until they must be gone.
    pub(super) fn on_loss(&mut self, id: SlotId, result: ProcessResult, gone_by: Instant) {
        let Some(mut slot) = self.table.remove(&id) else {
            return;
        };
        let mut tasks = slot.take_all();
        if let Some(task) = tasks.pop_front() {
            self.settle(
                task,
                &slot.room.place,
                result,
                slot.changed_at.elapsed(),
                gone_by,
            );
        }
        for task in tasks {
            self.list.put_back_at(gone_by, task);
        }
    }

    pub(super) fn on_returned(&mut self, id: SlotId, numbers: &[u64]) {
        let Some(slot) = self.table.get_mut(&id) else {
            return;
        };
        self.list.put_back(slot.take_back(numbers).into_iter());
        if slot.current_task().is_none() {
            self.suspicion.on_no_result(&slot.room.place);
        }
        self.feed_idle_slots();
        self.feed(id);
    }

    pub(super) fn on_closed(&mut self, id: SlotId) {
        let Some(mut slot) = self.table.remove(&id) else {
            return;
        };
        if slot.current_task().is_some() {
            self.suspicion.on_no_result(&slot.room.place);
            self.list.put_back(slot.take_all().into_iter());
        }
        self.search.is_due = true;
    }

    /// Records an attempt. Its processes are gone by `gone_by`.
    fn settle(
        &mut self,
        mut task: Task,
        place: &Place,
        result: ProcessResult,
        duration: Duration,
        gone_by: Instant,
    ) {
        task.attempts += 1;
        let attempt = TaskAttempt {
            task: task.number,
            values: task.values.clone(),
            attempt: task.attempts,
            node: place.node.clone(),
            outcome: result.outcome,
            code: result.code,
            reason: result.reason,
            duration,
        };
        let again_in = self.pause_before_retry(&attempt, place, gone_by);
        if attempt.has_succeeded() {
            self.report.progress.succeeded += 1;
        } else if again_in.is_none() && attempt.outcome != Outcome::Cancelled {
            self.report.on_failure(&attempt);
        }
        self.notify(SweepEvent::Ended {
            attempt: &attempt,
            again_in,
        });
        self.judge_place(place, &task, &attempt, again_in.is_none());

        if let Some(pause) = again_in {
            self.list.put_back_at(Instant::now() + pause, task);
        }
        if let Some(logs) = &self.logs {
            logs.record(attempt);
        }
    }

    /// `None` if no attempt follows.
    fn pause_before_retry(
        &self,
        attempt: &TaskAttempt,
        place: &Place,
        gone_by: Instant,
    ) -> Option<Duration> {
        let has_retry = attempt.attempt <= self.retry.retries;
        let is_asked_for = attempt
            .code
            .is_some_and(|code| self.retry.codes.contains(&code));
        match attempt.outcome {
            _ if attempt.has_succeeded() || self.list.is_given_up() => None,
            Outcome::Cancelled => None,
            Outcome::NodeLost => {
                has_retry.then(|| gone_by.saturating_duration_since(Instant::now()))
            }
            _ if has_failed_at_once(attempt) && self.is_set_aside(place) => Some(Duration::ZERO),
            _ => (has_retry && is_asked_for).then_some(RETRY_PAUSE),
        }
    }

    fn judge_place(&mut self, place: &Place, task: &Task, attempt: &TaskAttempt, is_final: bool) {
        if self.list.is_given_up() || self.is_set_aside(place) {
            return;
        }
        match attempt.outcome {
            Outcome::NodeLost | Outcome::Cancelled => self.suspicion.on_no_result(place),
            _ if attempt.has_succeeded() => {
                self.suspicion.on_success(place, task.number);
                // This may be the witness that a suspect has waited for.
                if self.suspicion.suspects().next().is_some() {
                    self.feed_idle_slots();
                }
            }
            _ if !has_failed_at_once(attempt) => self.suspicion.on_late_failure(place),
            _ => match self
                .suspicion
                .on_failure_at_once(place, task, is_final, Instant::now())
            {
                Finding::Nothing => {}
                Finding::NewSuspect => self.search.is_due = true,
                Finding::Convicted(conviction) => self.on_conviction(conviction),
            },
        }
    }

    pub(super) fn on_conviction(&mut self, conviction: Conviction) {
        let reason = format!(
            "{} tasks in a row failed at once there, while others succeeded elsewhere",
            conviction.failure_count
        );
        self.set_aside(conviction.place, reason, None);
        for task in &conviction.tasks {
            self.report.on_reprieve(task.number);
        }
        self.list.put_back(conviction.tasks.into_iter());
        self.feed_idle_slots();
    }

    pub(super) fn set_aside(&mut self, place: Place, reason: String, cause: Option<Cause>) {
        if self.is_set_aside(&place) {
            return;
        }
        for slot in self.table.values_mut() {
            if place.covers(&slot.room.place) {
                slot.retire();
            }
        }
        let set_aside = SetAside {
            node: place.node.clone(),
            gpus: place.gpus.clone(),
            reason,
            cause,
        };
        self.notify(SweepEvent::SetAside(&set_aside));
        self.report.set_aside.push(set_aside);
        self.closed_places.push(place);
        self.search.is_due = true;
    }
}

fn has_failed_at_once(attempt: &TaskAttempt) -> bool {
    attempt.outcome != Outcome::TimedOut && attempt.duration < AT_ONCE
}
