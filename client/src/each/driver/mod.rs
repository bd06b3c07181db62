//! The loop of a sweep. It hears of slots, tasks, surveys and the clock, and acts on each.

mod feeding;
mod openings;
mod results;
mod searching;
mod state;
mod waiting;

use std::io;
use std::time::{Duration, Instant};

use rollcall_launcher::SlotEvent;
use tokio::time::{MissedTickBehavior, interval};

pub(super) use self::state::Driver;
use super::report::SweepReport;
use super::slot_table::SlotState;
use crate::error::Error;
use crate::sweep_event::SweepEvent;

const TICK: Duration = Duration::from_millis(250);

impl Driver<'_> {
    pub(super) async fn run(mut self) -> SweepReport {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !(self.list.is_exhausted() && self.table.is_empty()) {
            tokio::select! {
                event = self.slots.next() => self.on_event(event),
                received = self.list.receive(), if self.list.wants_more() => {
                    if let Err(error) = received {
                        self.report.on_error(Error::of_usage(error));
                    }
                    self.feed_idle_slots();
                    self.search.is_due |= self.slots_wanted() > 0;
                }
                outcome = self.search.surveys.next() => Box::pin(self.on_survey(outcome)).await,
                _ = ticks.tick() => self.on_tick(),
            }
            if std::mem::take(&mut self.search.is_due) {
                Box::pin(self.search_for_room()).await;
            }
            if self.list.is_exhausted() {
                self.wind_down();
            }
        }
        self.finish().await
    }

    /// Closes the slots that have no task, unless a last judgement of the suspects brings new ones.
    fn wind_down(&mut self) {
        if !self.list.is_given_up() && !self.has_running_tasks() {
            for conviction in self.suspicion.on_end_of_list() {
                self.on_conviction(conviction);
            }
        }
        if self.list.is_exhausted() {
            self.close_slots_without_tasks(Duration::ZERO);
        }
    }

    fn on_event(&mut self, event: SlotEvent) {
        match event {
            SlotEvent::Ready(id) => self.on_ready(id),
            SlotEvent::Outbid(id, rivals) => self.on_outbid(id, &rivals),
            SlotEvent::Refused {
                slot,
                cause,
                reason,
            } => self.on_refusal(slot, cause, reason),
            SlotEvent::Output(id, output) => {
                let task = self.table.get(&id).and_then(|slot| slot.current_task());
                if let (Some(logs), Some(task)) = (&self.logs, task) {
                    logs.write(task.number, output);
                }
            }
            SlotEvent::Ended {
                slot,
                result,
                duration,
            } => self.on_end(slot, result, duration),
            SlotEvent::Returned(id, numbers) => self.on_returned(id, &numbers),
            SlotEvent::Yielded(id) => {
                if let Some(slot) = self.table.get_mut(&id) {
                    slot.retire();
                }
                self.feed(id);
            }
            SlotEvent::Lost {
                slot,
                result,
                gone_by,
            } => self.on_loss(slot, result, gone_by),
            SlotEvent::Closed(id) => self.on_closed(id),
            SlotEvent::Interrupted(signal) => {
                self.report.exit_code = signal.exit_code();
                self.list.give_up();
                for slot in self.table.values_mut() {
                    slot.state = SlotState::Closing;
                }
            }
        }
    }

    fn on_tick(&mut self) {
        let now = Instant::now();
        if let Some(failure) = self.logs.as_ref().and_then(|logs| logs.failure()) {
            self.abandon(logs_error(&failure));
        }
        self.suspicion.on_tick(now);
        self.list.release_due(now);
        self.feed_idle_slots();
        self.close_idle_slots();
        if self.list.ready_count() == 0 {
            self.search.stall = None;
        }
        self.search.surveys.set_eager(self.slots_wanted() > 0);
        self.count_tasks();
        self.notify(SweepEvent::Progress(&self.report.progress));
    }

    fn count_tasks(&mut self) {
        let running = self
            .table
            .values()
            .filter(|slot| slot.current_task().is_some());
        let progress = &mut self.report.progress;
        progress.running = running.count() as u64;
        progress.skipped = self.list.skipped();
        progress.total = self.list.total();
    }

    async fn finish(mut self) -> SweepReport {
        self.count_tasks();
        if let Some(logs) = self.logs.take() {
            match self.slots.afterwards(logs.close()).await {
                Ok(None) => {}
                Ok(Some(failure)) => self.report.on_error(logs_error(&failure)),
                Err(signal) => {
                    self.report.exit_code = signal.exit_code();
                    self.report
                        .on_error(logs_error("their folder does not answer"));
                }
            }
        }
        self.report
    }
}

fn logs_error(cause: &str) -> Error {
    let message = format!("the logs cannot be written, so later tasks are not recorded: {cause}");
    Error::System(io::Error::other(message))
}
