//! The tasks of one attempt, one on each node. It takes them through their stages together, and
//! finds those that are lost or overdue.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::console::Console;
use super::job::{Job, KILL_MARGIN};
use super::reservation::{NodeClaim, Reservation, SUSPEND_TIMEOUT};
use crate::base::clock::{Tick, Ticker, uptime};
use crate::base::outcome::{Cause, Refusal};
use crate::base::signals::Signal;
use crate::pool::{Connection, Handle, HandleEvent, HandleKind, Loss, Pool, Route};
use crate::wire::mpi::MpiNotice;
use crate::wire::task::{RankEnd, TaskNotice, TaskOrder, TaskPlan, Work};
use crate::wire::{HandleId, Reply, Request};

/// How long a node may be overdue with the end of a stop.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// What a driver has to act on. A node is named by its index.
#[derive(Debug)]
pub(super) enum Event {
    Refused(usize, Refusal),
    Lost(usize, Loss),
    Ended(usize, RankEnd),
    Mpi(MpiNotice),
    InputTaken,
    /// The ranks are suspended, as far as their nodes answer.
    Suspended,
    /// A task has come to another [`Stage`].
    Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The agent looks for the directory and the program.
    Checking,
    Ready,
    Running,
    /// No process is left, but output may be.
    Gone,
    Closed,
}

/// What one node is to do.
pub(super) struct NodeWork {
    pub(super) route: Route,
    pub(super) work: Work,
}

struct Task {
    stage: Stage,
    /// It is `None` once the task is closed, or if its node could not be asked.
    handle: Option<Handle>,
    is_suspended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Suspension {
    None,
    /// The nodes' answers are awaited until this moment.
    Asked(Duration),
    Reported,
}

pub(super) struct TaskGroup {
    tasks: Vec<Task>,
    events: UnboundedReceiver<(usize, HandleEvent)>,
    console: Console,
    ticker: Ticker,
    /// The time from the last word of a lost node until its ranks must be gone.
    fence: Duration,
    stop_length: Duration,
    suspension: Suspension,
    ready_by: Duration,
    stop_by: Option<Duration>,
    /// When the ranks on lost nodes must be gone.
    gone_by: Duration,
    master_port: u16,
    had_ranks: bool,
}

impl TaskGroup {
    /// Has each node check its work. A node runs it under its claim in `reservation`, which is in
    /// the same order. Any further nodes are reached through `pool`.
    pub(super) async fn prepare(
        nodes: Vec<NodeWork>,
        reservation: &Reservation,
        pool: &Pool,
        job: &Job,
        console: &Console,
    ) -> Self {
        let (sender, events) = unbounded_channel();
        let mut tasks = Vec::new();
        for (index, NodeWork { route, work }) in nodes.into_iter().enumerate() {
            let sender = sender.clone();
            let on_event = move |event| {
                let _ = sender.send((index, event));
            };
            let handle = match reach(index, &route, reservation, pool).await {
                Ok((connection, claim)) => {
                    // A command may use a node for longer than the ranks that it has started there.
                    let keeps_claim = reservation.outlasts_tasks || matches!(work, Work::Watch(_));
                    let plan = TaskPlan {
                        work,
                        stop: job.stop,
                        claim,
                        keeps_claim,
                    };
                    let request = Request::Prepare(Box::new(plan));
                    Some(connection.open(HandleKind::Leased, request, on_event))
                }
                Err(refusal) => {
                    on_event(HandleEvent::Reply(Reply::Task(TaskNotice::Refused(
                        refusal,
                    ))));
                    None
                }
            };
            tasks.push(Task {
                stage: Stage::Checking,
                handle,
                is_suspended: false,
            });
        }

        Self {
            tasks,
            events,
            console: console.clone(),
            ticker: Ticker::new(job.heartbeat.period() / 2),
            fence: job.fence(),
            stop_length: job.stop.length(),
            suspension: Suspension::None,
            ready_by: uptime() + pool.answer_time(),
            stop_by: None,
            gone_by: Duration::ZERO,
            master_port: 0,
            had_ranks: false,
        }
    }

    pub(super) fn have_reached(&self, stage: Stage) -> bool {
        self.tasks.iter().all(|task| task.stage >= stage)
    }

    /// Whether any node has seen a rank.
    pub(super) fn had_ranks(&self) -> bool {
        self.had_ranks
    }

    /// When the ranks that may be left on lost nodes must have ended, if that is still to come.
    pub(super) fn gone_by(&self) -> Option<Instant> {
        let time_left = self.gone_by.checked_sub(uptime())?;
        Some(Instant::now() + time_left)
    }

    fn handles(&self) -> impl Iterator<Item = &Handle> {
        self.tasks.iter().filter_map(|task| task.handle.as_ref())
    }

    pub(super) fn tell(&self, node: usize, order: TaskOrder) {
        if let Some(handle) = &self.tasks[node].handle {
            handle.send(Request::Task(order));
        }
    }

    pub(super) fn tell_all(&self, order: &TaskOrder) {
        for handle in self.handles() {
            handle.send(Request::Task(order.clone()));
        }
    }

    pub(super) fn go(&mut self) {
        for task in &mut self.tasks {
            task.stage = Stage::Running;
        }
        let port = self.master_port;
        self.tell_all(&TaskOrder::Go { port });
    }

    pub(super) fn stop(&mut self, signal: Signal) {
        if self.suspension != Suspension::None {
            self.resume();
        }
        self.stop_by = Some(uptime() + self.stop_length + STOP_TIMEOUT);
        self.tell_all(&TaskOrder::Stop(signal));
    }

    /// Stops the tasks of a job that has ended well, without waiting long for any node.
    pub(super) async fn dismiss(&mut self) {
        self.stop(Signal::TERM);
        let all_gone = async {
            while !self.have_reached(Stage::Gone) {
                self.next().await;
            }
        };
        let _ = tokio::time::timeout(KILL_MARGIN, all_gone).await;
    }

    pub(super) fn hurry(&mut self) {
        self.stop_by = self.stop_by.min(Some(uptime() + KILL_MARGIN * 2));
        self.tell_all(&TaskOrder::Hurry);
    }

    pub(super) fn suspend(&mut self) {
        for task in &mut self.tasks {
            task.is_suspended = task.stage != Stage::Running;
        }
        self.suspension = Suspension::Asked(uptime() + SUSPEND_TIMEOUT);
        for handle in self.handles() {
            handle.connection().suspend();
        }
    }

    pub(super) fn resume(&mut self) {
        if self.suspension != Suspension::None {
            self.suspension = Suspension::None;
            self.extend_deadlines();
        }
        for handle in self.handles() {
            handle.connection().resume();
        }
    }

    /// Time in which we did not listen is not held against a node.
    fn extend_deadlines(&mut self) {
        let earliest = uptime() + STOP_TIMEOUT;
        self.ready_by = self.ready_by.max(earliest);
        self.stop_by = self.stop_by.map(|by| by.max(earliest));
    }

    /// The next event. It is safe to cancel this and call it again.
    pub(super) async fn next(&mut self) -> Event {
        loop {
            if let Suspension::Asked(by) = self.suspension
                && (uptime() > by || self.tasks.iter().all(|task| task.is_suspended))
            {
                self.suspension = Suspension::Reported;
                return Event::Suspended;
            }
            tokio::select! {
                Some((node, event)) = self.events.recv() => {
                    if let Some(event) = self.on_event(node, event) {
                        return event;
                    }
                }
                tick = self.ticker.tick() => match tick {
                    Tick::OnTime => self.abandon_overdue_nodes(),
                    Tick::AfterAbsence => self.extend_deadlines(),
                },
            }
        }
    }

    /// Each node that this abandons is reported as lost by an event.
    fn abandon_overdue_nodes(&self) {
        if self.suspension != Suspension::None {
            return;
        }
        let now = uptime();
        for task in &self.tasks {
            let complaint = match task.stage {
                Stage::Checking if now > self.ready_by => {
                    "it is stuck; does a file system hang there?"
                }
                Stage::Running if self.stop_by.is_some_and(|by| now > by) => "its ranks do not end",
                _ => continue,
            };
            if let Some(handle) = &task.handle {
                handle.connection().abandon(complaint);
            }
        }
    }

    fn on_event(&mut self, node: usize, event: HandleEvent) -> Option<Event> {
        let stage = self.tasks[node].stage;
        match event {
            _ if stage == Stage::Closed => None,
            HandleEvent::Reply(Reply::Task(notice)) => self.on_notice(node, notice),
            HandleEvent::Reply(Reply::Closed) => {
                self.close(node);
                Some(Event::Progress)
            }
            HandleEvent::Reply(_) => None,
            HandleEvent::Suspended => {
                self.tasks[node].is_suspended = true;
                None
            }
            HandleEvent::Leaving(loss) | HandleEvent::Lost(loss) if stage < Stage::Running => {
                self.close(node);
                let refusal = Refusal::new(Cause::Unreachable, loss.reason);
                Some(Event::Refused(node, refusal))
            }
            HandleEvent::Leaving(mut loss) => {
                // The node's ranks may have had the same signal, and have been reported first.
                loss.heard_at = loss.heard_at.saturating_sub(KILL_MARGIN);
                Some(Event::Lost(node, loss))
            }
            HandleEvent::Lost(loss) => {
                if stage == Stage::Running {
                    self.gone_by = self.gone_by.max(loss.heard_at + self.fence);
                }
                self.close(node);
                Some(Event::Lost(node, loss))
            }
        }
    }

    fn on_notice(&mut self, node: usize, notice: TaskNotice) -> Option<Event> {
        let task = &mut self.tasks[node];
        match notice {
            TaskNotice::Ready { port } => {
                task.stage = Stage::Ready;
                if node == 0 {
                    self.master_port = port;
                }
                Some(Event::Progress)
            }
            TaskNotice::Refused(refusal) => {
                self.close(node);
                Some(Event::Refused(node, refusal))
            }
            TaskNotice::Ended(end) => Some(Event::Ended(node, end)),
            TaskNotice::Output(output, bytes) => {
                let source = task.handle.as_ref().map(Handle::sender);
                self.console.write(output, bytes.into_vec(), source);
                None
            }
            TaskNotice::CommandEnded(_) | TaskNotice::Returned(_) | TaskNotice::Yielded => None,
            TaskNotice::Mpi(notice) => Some(Event::Mpi(notice)),
            TaskNotice::InputTaken => Some(Event::InputTaken),
            TaskNotice::Gone { had_ranks } => {
                task.stage = Stage::Gone;
                self.had_ranks |= had_ranks;
                Some(Event::Progress)
            }
        }
    }

    fn close(&mut self, node: usize) {
        let task = &mut self.tasks[node];
        task.stage = Stage::Closed;
        task.handle = None;
    }
}

/// The connection to the node with this index, and the job's claim on it.
async fn reach(
    index: usize,
    route: &Route,
    reservation: &Reservation,
    pool: &Pool,
) -> Result<(Connection, Option<HandleId>), Refusal> {
    match reservation.nodes.get(index).map(|node| &node.claim) {
        Some(NodeClaim::Held(claim)) => Ok((claim.connection().clone(), Some(claim.id()))),
        Some(NodeClaim::NoLogin(refusal) | NodeClaim::Failed(refusal)) => Err(refusal.clone()),
        None => Ok((pool.connect(route).await?, None)),
    }
}
