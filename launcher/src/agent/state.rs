//! What the agent holds, and how it answers its caller, its signals and the clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rollcall_claims::on_node::{Bid, ClaimSockets, WaitMark};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::children::Children;
use super::claims::Claims;
use super::lease::Lease;
use super::link::Notices;
use super::ports::{free_port, is_port_free};
use super::streams::Streams;
use super::task::{Progress, Task};
use super::waiters::Waiters;
use super::workload::{self, CheckedWork, Surroundings, allow_descriptors};
use crate::base::clock::uptime;
use crate::base::outcome::{Cause, Refusal};
use crate::base::signals::Signal;
use crate::wire::task::{TaskNotice, TaskOrder, TaskPlan};
use crate::wire::{HandleId, Heartbeat, Notice, Order, Reply, Request};

/// An agent with nothing open exits after this long, since its caller may have vanished.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// While suspended, a rare beat lets TCP find out that the caller's machine is gone.
const SUSPENDED_BEAT: Duration = Duration::from_secs(30);
/// What a slot of a sweep takes: its claim's sockets, its guard's input, and its command's pipes.
const DESCRIPTORS_PER_CLAIM: usize = 10;

/// The end of work that ran beside the agent's loop.
pub(super) enum Event {
    Checked(HandleId, Box<Result<TaskPlan<CheckedWork>, Refusal>>),
    OutputSent(HandleId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// A signal has told the agent to end. The caller still hears how its tasks stop.
    Leaving,
    /// The link has closed, or the lease is over.
    Orphaned,
}

pub(super) struct Agent {
    phase: Phase,
    heartbeat: Heartbeat,
    /// It counts only while there are claims or tasks.
    lease: Lease,
    /// When the last round of upkeep was.
    tended_at: Duration,
    /// When the last beat was sent.
    beat_at: Duration,
    /// The last moment at which something was open.
    needed_at: Duration,
    claims: Claims,
    streams: Streams,
    /// The tasks whose directory and program are being checked.
    checking: HashSet<HandleId>,
    tasks: HashMap<HandleId, Task>,
    /// The marks by which the caller asks sweeps for room.
    wait_marks: HashMap<HandleId, WaitMark>,
    waiters: Waiters,
    /// A task notifies this when it has work to do.
    pub(super) wake: Arc<Notify>,
    children: Children,
    notices: Notices,
    events: UnboundedSender<Event>,
}

impl Agent {
    pub(super) fn new(
        heartbeat: Heartbeat,
        notices: Notices,
        events: UnboundedSender<Event>,
    ) -> Self {
        let children = Children::default();
        let now = uptime();
        Self {
            phase: Phase::Serving,
            heartbeat,
            lease: Lease::new(now, heartbeat.lease()),
            tended_at: now,
            beat_at: now,
            needed_at: now,
            claims: Claims::new(notices.clone(), children.clone()),
            streams: Streams::new(notices.clone(), children.clone()),
            checking: HashSet::new(),
            tasks: HashMap::new(),
            wait_marks: HashMap::new(),
            waiters: Waiters::default(),
            wake: Arc::default(),
            children,
            notices,
            events,
        }
    }

    pub(super) fn has_caller(&self) -> bool {
        self.phase != Phase::Orphaned
    }

    pub(super) fn is_finished(&self) -> bool {
        self.phase != Phase::Serving && self.tasks.is_empty()
    }

    fn needs_lease(&self) -> bool {
        !(self.claims.is_empty() && self.checking.is_empty() && self.tasks.is_empty())
    }

    pub(super) fn on_order(&mut self, order: Order) {
        match order {
            Order::Hello(_) => {}
            Order::Echo(beat) => {
                if self.lease.on_echo(beat) {
                    self.resume_tasks();
                }
            }
            Order::Suspend => self.suspend(),
            Order::Resume => {
                if self.lease.resume(uptime()) {
                    self.beat();
                } else if self.lease.is_running() {
                    self.resume_tasks();
                }
            }
            Order::For(id, request) => self.on_request(id, request),
        }
    }

    fn on_request(&mut self, id: HandleId, request: Request) {
        if !self.needs_lease() {
            self.tended_at = uptime();
            self.lease = Lease::new(self.tended_at, self.heartbeat.lease());
        }
        match request {
            Request::Task(order) => self.on_task_order(id, order),
            Request::Close => self.close(id),
            _ if self.phase != Phase::Serving => {}
            Request::OpenStream(service) => self.streams.open(id, service),
            Request::Stream(message) => self.streams.deliver(id, message),
            Request::ListClaims => self.claims.list(id),
            Request::CheckPort(port) => {
                let reply = Reply::PortIsFree(is_port_free(port));
                self.notices.about(id).finish_with(reply);
            }
            Request::Settle => self.claims.mark_started(id),
            Request::Claim(bid) => self.bid(id, *bid),
            Request::Wait(waiter) => {
                self.needed_at = uptime();
                if let Ok(mark) = waiter.publish() {
                    self.wait_marks.insert(id, mark);
                }
            }
            Request::ClaimForMark(mark) => self.claims.keep_for_mark(id, mark),
            Request::ClaimForCommand(command_id) => self.claims.keep_for_command(id, command_id),
            Request::Prepare(plan) => self.begin_check(id, *plan),
        }
    }

    /// A claim that would yield to a waiting job is not taken before that job has its room.
    fn bid(&mut self, id: HandleId, bid: Bid) {
        if bid.terms.yields
            && let Some(ticket) = self.waiters.oldest_ticket(bid.terms.allocation.as_deref())
            && ticket < bid.ticket
        {
            return self.notices.about(id).finish_with(Reply::ClaimLost);
        }
        allow_descriptors((self.claims.len() + 1) * DESCRIPTORS_PER_CLAIM);
        self.claims.publish(id, bid);
    }

    fn on_task_order(&mut self, id: HandleId, order: TaskOrder) {
        let Some(task) = self.tasks.get_mut(&id) else {
            return;
        };
        if let TaskOrder::Go { .. } | TaskOrder::Run(_) = order
            && let Some(claim) = task.claim
        {
            self.claims.mark_started(claim);
        }
        task.on_order(order, &self.lease);
    }

    fn close(&mut self, id: HandleId) {
        self.streams.close(id);
        self.claims.release(id);
        self.checking.remove(&id);
        self.wait_marks.remove(&id);
        if let Some(task) = self.tasks.get_mut(&id) {
            task.orphan(&self.lease);
        }
    }

    /// A stop that has begun is not suspended, since the caller counts on its end.
    fn suspend(&mut self) {
        let mut tasks = self.tasks.values_mut();
        if !tasks.any(|task| task.is_stopping() && task.workload.has_processes()) {
            for task in self.tasks.values_mut() {
                task.suspend();
            }
            self.lease.suspend();
        }
        self.notices.send(Notice::Suspended);
    }

    fn resume_tasks(&mut self) {
        for task in self.tasks.values_mut() {
            task.resume(&self.lease);
        }
    }

    /// Checks a task on a thread. If a file system hangs, its claim can thus still be given up.
    fn begin_check(&mut self, id: HandleId, plan: TaskPlan) {
        let events = self.events.clone();
        let check = move || {
            let _ = events.send(Event::Checked(id, Box::new(workload::check(plan))));
        };
        match std::thread::Builder::new().spawn(check) {
            Ok(_) => {
                self.checking.insert(id);
            }
            Err(error) => self.refuse(id, Refusal::of_exec("a thread".as_ref(), &error)),
        }
    }

    pub(super) fn on_event(&mut self, event: Event) {
        match event {
            Event::Checked(id, checked) => {
                if !self.checking.remove(&id) {
                    return;
                }
                if let Err(refusal) = checked.and_then(|plan| self.add_task(id, plan)) {
                    self.refuse(id, refusal);
                }
            }
            Event::OutputSent(id) => {
                self.tasks.remove(&id);
                self.notices.about(id).send(Reply::Closed);
            }
        }
    }

    fn add_task(&mut self, id: HandleId, plan: TaskPlan<CheckedWork>) -> Result<(), Refusal> {
        let claim = match plan.claim {
            Some(claim) => self.claims.sockets(claim),
            None => Some(ClaimSockets::default()),
        };
        if self.tasks.is_empty() {
            self.children.note_strangers();
        }
        let surroundings = Surroundings {
            claim: claim.ok_or_else(|| Refusal::new(Cause::NoClaim, "its claim has ended"))?,
            stop: plan.stop,
            children: self.children.clone(),
            replies: self.notices.about(id),
            waiters: self.waiters.clone(),
            wake: Arc::clone(&self.wake),
        };
        let mut task = Task::new(workload::prepare(plan.work, surroundings)?, plan.stop);
        task.claim = plan.claim;
        task.keeps_claim = plan.keeps_claim;
        self.tasks.insert(id, task);

        let port = free_port();
        self.notices.about(id).of_task(TaskNotice::Ready { port });
        Ok(())
    }

    fn refuse(&self, id: HandleId, refusal: Refusal) {
        let reply = Reply::Task(TaskNotice::Refused(refusal));
        self.notices.about(id).finish_with(reply);
    }

    pub(super) fn on_signal(&mut self, signal: Signal) {
        if [Signal::USR1, Signal::USR2].contains(&signal) {
            for task in self.tasks.values_mut() {
                task.workload.signal_ranks(signal);
            }
        }
        // A batch system signals every process of a job, also one that is stopping already.
        let is_stopping = !self.tasks.is_empty() && self.tasks.values().all(Task::is_stopping);
        if signal.asks_to_end() && self.phase == Phase::Serving && !is_stopping {
            let reason = format!("its agent got {signal}");
            self.notices.send(Notice::Leaving(reason));
            self.leave(Phase::Leaving);
            for task in self.tasks.values_mut() {
                task.begin_stop(Signal::TERM, &self.lease);
            }
        }
    }

    pub(super) fn lose_caller(&mut self) {
        self.leave(Phase::Orphaned);
        for task in self.tasks.values_mut() {
            task.orphan(&self.lease);
        }
    }

    /// Gives up all but the tasks. Each of those keeps its claim alive until it is gone.
    fn leave(&mut self, phase: Phase) {
        self.phase = phase;
        self.checking.clear();
        self.wait_marks.clear();
        self.streams.close_all();
        self.claims.release_all();
    }

    /// Does what is due, and says when to call again if nothing happens before.
    pub(super) fn advance(&mut self) -> Duration {
        let now = uptime();
        if self.has_caller() {
            self.mind_caller(now);
        }
        while let Some(exit) = self.children.reap() {
            self.claims.on_exit(exit);
            for task in self.tasks.values_mut() {
                task.on_exit(exit);
            }
        }

        let bid_due_at = self.claims.decide_bids(now);
        let task_due_at = self.advance_tasks(now);
        let mut due_at = now + IDLE_TIMEOUT / 2;
        if self.needs_lease() {
            if now >= self.tended_at + self.heartbeat.period() {
                self.tend(now);
            }
            due_at = self.tended_at + self.heartbeat.period();
            if self.has_caller() && self.lease.is_running() {
                due_at = due_at.min(self.lease.end());
            }
        }
        let due_times = [Some(due_at), bid_due_at, task_due_at];
        due_times.into_iter().flatten().min().unwrap_or(due_at)
    }

    /// Gives up a caller that has been silent for too long.
    fn mind_caller(&mut self, now: Duration) {
        if self.needs_lease() || self.streams.has_open() {
            self.needed_at = now;
        }
        let reason = if self.needs_lease() && self.lease.is_over(now) {
            "it heard nothing from us for the link's grace time"
        } else if now >= self.needed_at + IDLE_TIMEOUT {
            "it had nothing to do"
        } else {
            return;
        };
        self.notices.send(Notice::Leaving(reason.into()));
        self.lose_caller();
    }

    fn advance_tasks(&mut self, now: Duration) -> Option<Duration> {
        let mut due_times = Vec::new();
        for id in self.tasks.keys().copied().collect::<Vec<_>>() {
            let Some(task) = self.tasks.get_mut(&id) else {
                continue;
            };
            match task.advance(now, &self.lease) {
                Progress::Running(due_at) => due_times.extend(due_at),
                Progress::JustGone => self.finish_task(id),
                Progress::GivenUp => {
                    self.tasks.remove(&id);
                }
            }
        }
        due_times.into_iter().min()
    }

    /// The claim ends before the caller is told, so that a job which it starts next finds room.
    fn finish_task(&mut self, id: HandleId) {
        let Some(task) = self.tasks.get_mut(&id) else {
            return;
        };
        let had_ranks = task.workload.had_ranks();
        let last_output = task.workload.finish();
        if let Some(claim) = task.claim
            && !task.keeps_claim
        {
            self.claims.release(claim);
        }
        self.notices
            .about(id)
            .of_task(TaskNotice::Gone { had_ranks });

        let events = self.events.clone();
        tokio::spawn(async move {
            last_output.sent().await;
            let _ = events.send(Event::OutputSent(id));
        });
    }

    /// The upkeep of each beat's period.
    fn tend(&mut self, now: Duration) {
        self.tended_at = now;
        self.claims.clear_backlogs();
        for task in self.tasks.values_mut() {
            task.workload.tend();
        }
        let is_beat_due = !self.lease.is_suspended() || now > self.beat_at + SUSPENDED_BEAT;
        if self.has_caller() && is_beat_due {
            self.beat();
        }
    }

    fn beat(&mut self) {
        self.beat_at = uptime();
        self.notices.send(Notice::Beat(self.beat_at));
    }
}
