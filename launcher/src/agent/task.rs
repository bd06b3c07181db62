//! One task on the agent: when its processes are started and stopped, and when it is over.

use std::time::Duration;

use super::lease::Lease;
use super::workload::{LINGER, LOOK_EVERY, Workload};
use crate::base::clock::uptime;
use crate::base::signals::Signal;
use crate::base::stop::{StopPlan, StopSequence};
use crate::os::processes::Exit;
use crate::wire::HandleId;
use crate::wire::task::TaskOrder;

/// How long processes that a kill does not end are waited for, when there is nobody to tell.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Task {
    pub(super) workload: Box<dyn Workload>,
    /// The claim that the task runs under.
    pub(super) claim: Option<HandleId>,
    /// Whether that claim outlasts the task.
    pub(super) keeps_claim: bool,
    stop_plan: StopPlan,
    /// It is `None` until a stop begins.
    stop: Option<StopSequence>,
    /// An order to stop that waits for a suspended lease to be confirmed.
    deferred_stop: Option<Signal>,
    ranks_ended_at: Option<Duration>,
    killed_at: Option<Duration>,
    is_orphaned: bool,
    is_gone: bool,
}

/// What the agent must do for a task.
pub(super) enum Progress {
    /// It calls again at this moment, or when something happens.
    Running(Option<Duration>),
    /// The task's last process has just ended.
    JustGone,
    /// The task's processes do not end, and nobody is left to tell. The guard takes over.
    GivenUp,
}

impl Task {
    pub(super) fn new(workload: Box<dyn Workload>, stop_plan: StopPlan) -> Self {
        Self {
            workload,
            claim: None,
            keeps_claim: false,
            stop_plan,
            stop: None,
            deferred_stop: None,
            ranks_ended_at: None,
            killed_at: None,
            is_orphaned: false,
            is_gone: false,
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// Begins a stop, unless one has begun. If the lease has ended, the caller has been counting
    /// the stop's time since then, so the stop has only what is left of it.
    pub(super) fn begin_stop(&mut self, signal: Signal, lease: &Lease) {
        if self.stop.is_none() {
            let start = uptime().min(lease.end());
            self.stop = Some(self.stop_plan.begin(signal, start));
        }
    }

    /// Stops a task of which the caller will hear no more.
    pub(super) fn orphan(&mut self, lease: &Lease) {
        self.is_orphaned = true;
        self.workload.orphan();
        self.begin_stop(Signal::TERM, lease);
    }

    pub(super) fn suspend(&mut self) {
        // The second round is for what was forked during the first.
        self.workload.signal_all(Signal::STOP);
        self.workload.signal_all(Signal::STOP);
    }

    pub(super) fn resume(&mut self, lease: &Lease) {
        self.workload.signal_all(Signal::CONT);
        if let Some(signal) = self.deferred_stop.take() {
            self.begin_stop(signal, lease);
        }
    }

    pub(super) fn on_order(&mut self, order: TaskOrder, lease: &Lease) {
        match order {
            TaskOrder::Signal(signal) => self.workload.signal_ranks(signal),
            TaskOrder::Stop(signal) if lease.is_running() => self.begin_stop(signal, lease),
            TaskOrder::Stop(signal) => self.deferred_stop = Some(signal),
            TaskOrder::Hurry => {
                if let Some(stop) = &mut self.stop {
                    stop.hurry(uptime());
                }
            }
            other => self.workload.on_order(other),
        }
    }

    pub(super) fn on_exit(&mut self, exit: Exit) {
        let is_stopping = self.is_stopping();
        self.workload.on_exit(exit, is_stopping);
    }

    /// Does what is due.
    pub(super) fn advance(&mut self, now: Duration, lease: &Lease) -> Progress {
        if self.is_gone {
            return Progress::Running(None);
        }
        let mut due_at = None;
        if !self.is_stopping() && lease.is_running() {
            due_at = self.workload.advance(now);
            // Ranks start one at a time, so that an order to stop need not wait for them all.
            if self.workload.start_next() {
                return Progress::Running(Some(now));
            }
        }
        if self.workload.have_ranks_ended() {
            let ended_at = *self.ranks_ended_at.get_or_insert(now);
            if now >= ended_at + LINGER {
                self.begin_stop(Signal::TERM, lease);
            }
        } else if !self.is_stopping() {
            return Progress::Running(due_at);
        }

        self.send_due_signal(now);
        if !self.workload.has_processes() {
            self.is_gone = true;
            return Progress::JustGone;
        }
        if self.is_orphaned && self.killed_at.is_some_and(|at| now > at + KILL_TIMEOUT) {
            return Progress::GivenUp;
        }
        let next_signal_at = self.stop.as_ref().and_then(StopSequence::next_at);
        let look_at = next_signal_at
            .unwrap_or(Duration::MAX)
            .min(now + LOOK_EVERY);
        Progress::Running(Some(look_at))
    }

    fn send_due_signal(&mut self, now: Duration) {
        let Some(stop) = &mut self.stop else {
            return;
        };
        stop.signal_if_due(now, |signal| self.workload.signal_all(signal));
        if stop.next_at().is_none() {
            self.killed_at.get_or_insert(now);
        }
    }
}
