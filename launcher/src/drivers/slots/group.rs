//! All slots of a sweep, and the signals that concern them.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use rollcall_claims::on_node::Bid;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::events::{CommandOutput, SlotEvent, SlotId};
use super::slot::{Message, Slot, SlotDirectory, Stage, Subject};
use crate::base::clock::{Tick, Ticker, uptime};
use crate::base::outcome::{Cause, Ending, Refusal, Verdict};
use crate::base::process_result::ProcessResult;
use crate::base::signals::Signal;
use crate::drivers::job::KILL_MARGIN;
use crate::drivers::launcher::Launcher;
use crate::drivers::reservation::SUSPEND_TIMEOUT;
use crate::drivers::task_group::STOP_TIMEOUT;
use crate::pool::{Connection, HandleEvent, Loss, Pool, Route};
use crate::wire::Reply;
use crate::wire::task::{CommandEnd, SeriesCommand, SeriesPlan, Setting, TaskNotice, TaskOrder};

const TICK: Duration = Duration::from_millis(250);

/// What one slot is to be.
pub struct SlotPlan {
    /// What it claims.
    pub bid: Bid,
    /// The variables of its commands, beside the job's.
    pub variables: Vec<(String, String)>,
}

/// The slots of one sweep. To drop this stops their commands.
pub struct Slots<'a> {
    launcher: &'a mut Launcher,
    pool: Pool,
    setting: Setting,
    program: Option<OsString>,
    prints_output: bool,
    slots: HashMap<SlotId, Slot>,
    next_id: u64,
    logins: JoinSet<()>,
    sender: UnboundedSender<Message>,
    messages: UnboundedReceiver<Message>,
    events: VecDeque<SlotEvent>,
    ticker: Ticker,
    /// The signal that has asked the sweep to end.
    interrupt: Option<Signal>,
    /// Until when the nodes' answers are awaited, after Ctrl-Z.
    suspend_by: Option<Duration>,
}

impl<'a> Slots<'a> {
    /// Slots for the launcher's job, of which there is none yet. `program` is that of all commands,
    /// if they have the same. With `prints_output`, their output is tagged and printed.
    pub fn new(
        launcher: &'a mut Launcher,
        pool: Pool,
        program: Option<OsString>,
        prints_output: bool,
    ) -> io::Result<Self> {
        let (sender, messages) = unbounded_channel();
        Ok(Self {
            setting: launcher.job.setting()?,
            launcher,
            pool,
            program,
            prints_output,
            slots: HashMap::new(),
            next_id: 0,
            logins: JoinSet::new(),
            sender,
            messages,
            events: VecDeque::new(),
            ticker: Ticker::new(TICK),
            interrupt: None,
            suspend_by: None,
        })
    }

    /// The time from the last word of a lost node until the commands there must be gone.
    pub fn fence(&self) -> Duration {
        self.launcher.job.fence()
    }

    /// Begins to open slots on one node, and gives their ids in the same order. `directory` is
    /// awaited after the login, and may say why the node is of no use.
    pub fn open(
        &mut self,
        route: &Route,
        plans: Vec<SlotPlan>,
        directory: impl Future<Output = Result<SlotDirectory, (Cause, String)>> + Send + 'static,
    ) -> Vec<SlotId> {
        let mut ids = Vec::new();
        for SlotPlan { bid, variables } in plans {
            let series = SeriesPlan {
                program: self.program.clone(),
                setting: self.setting.with_defaults(&variables),
                time_limit: self.launcher.job.time_limit,
                tags_output: self.prints_output,
                allocation: bid.terms.allocation.clone(),
                snapshot: None,
            };
            let id = SlotId(self.next_id);
            self.next_id += 1;
            let slot = Slot::new(id, route.clone(), bid, series, self.sender.clone());
            self.slots.insert(id, slot);
            ids.push(id);
        }

        let pool = self.pool.clone();
        let route = route.clone();
        let sender = self.sender.clone();
        let of_login = ids.clone();
        self.logins.spawn(async move {
            let log_in = async {
                let connection = pool.connect(&route).await?;
                match directory.await {
                    Ok(directory) => Ok((connection, directory)),
                    Err((cause, reason)) => Err(Refusal::new(cause, reason)),
                }
            };
            let _ = sender.send(Message::LoggedIn(of_login, log_in.await));
        });
        ids
    }

    /// Adds a command to those of a slot that is ready.
    pub fn run(&self, slot: SlotId, number: u64, attempt: u32, words: Vec<OsString>) {
        let words = words.into_iter().map(|word| word.into_vec().into());
        let command = SeriesCommand {
            number,
            attempt,
            words: words.collect(),
        };
        if let Some(slot) = self.slots.get(&slot) {
            slot.tell(TaskOrder::Run(command));
        }
    }

    /// Gives a slot up, and stops its commands if it has any. An event tells when it is gone.
    pub fn close(&mut self, slot: SlotId) {
        self.stop(slot, Signal::TERM);
    }

    /// Does `work` once all slots are gone, unless a signal ends the sweep first. After an
    /// interrupt, it gives the work only a moment.
    pub async fn afterwards<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Signal> {
        let mut work = std::pin::pin!(work);
        while self.interrupt.is_none() {
            tokio::select! {
                biased;
                outcome = &mut work => return Ok(outcome),
                _ = self.next() => {}
            }
        }
        let outcome = tokio::time::timeout(KILL_MARGIN, work).await;
        outcome.map_err(|_| self.interrupt.unwrap_or(Signal::TERM))
    }

    /// The next event. It is safe to cancel this and call it again.
    pub async fn next(&mut self) -> SlotEvent {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            tokio::select! {
                signal = self.launcher.signals.next() => self.on_signal(signal),
                Some(message) = self.messages.recv() => self.on_message(message),
                tick = self.ticker.tick() => self.on_tick(tick),
            }
        }
    }

    fn stop(&mut self, id: SlotId, signal: Signal) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        match slot.stage {
            Stage::LoggingIn | Stage::Opening => self.remove(id, SlotEvent::Closed(id)),
            Stage::Serving => {
                slot.tell(TaskOrder::Stop(signal));
                slot.stage = Stage::Stopping;
                slot.due_at = Some(uptime() + self.launcher.job.stop.length() + STOP_TIMEOUT);
            }
            Stage::Stopping | Stage::Gone => {}
        }
    }

    fn remove(&mut self, id: SlotId, last_event: SlotEvent) {
        if self.slots.remove(&id).is_some() {
            self.events.push_back(last_event);
        }
    }

    fn refuse(&mut self, slot: SlotId, Refusal { cause, reason, .. }: Refusal) {
        self.remove(
            slot,
            SlotEvent::Refused {
                slot,
                cause,
                reason,
            },
        );
    }

    /// The connection to each node, once.
    fn connections(&self) -> impl Iterator<Item = &Connection> {
        let mut by_route = HashMap::new();
        for slot in self.slots.values() {
            by_route.extend(
                slot.connection()
                    .map(|connection| (&slot.route, connection)),
            );
        }
        by_route.into_values()
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::TSTP => {
                for connection in self.connections() {
                    connection.suspend();
                }
                self.suspend_by = Some(uptime() + SUSPEND_TIMEOUT);
            }
            Signal::CONT => self.resume(),
            _ if signal.asks_to_end() => self.interrupt(signal, signal),
            _ => {
                for slot in self.slots.values() {
                    slot.tell(TaskOrder::Signal(signal));
                }
            }
        }
    }

    fn resume(&mut self) {
        self.suspend_by = None;
        for connection in self.connections() {
            connection.resume();
        }
    }

    /// Stops all slots because of `cause`. Their commands get `signal`.
    fn interrupt(&mut self, cause: Signal, signal: Signal) {
        if self.interrupt.is_some() {
            // Only a key shows that a person insists. A hangup often comes twice, and with a TERM.
            if [Signal::INT, Signal::QUIT].contains(&cause) {
                self.hurry();
            }
            return;
        }
        self.interrupt = Some(cause);
        self.launcher.told_to_end = Some(Verdict::Interrupted(cause.exit_code()));
        self.events.push_back(SlotEvent::Interrupted(cause));
        self.resume();
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            self.stop(id, signal);
        }
    }

    /// Ends the sweep if its output cannot be printed any more.
    fn mind_console(&mut self) {
        if self.launcher.console.is_closed() {
            self.interrupt(Signal::PIPE, Signal::TERM);
        }
    }

    fn hurry(&mut self) {
        let latest = Some(uptime() + KILL_MARGIN * 2);
        for slot in self.slots.values_mut() {
            slot.tell(TaskOrder::Hurry);
            slot.due_at = slot.due_at.min(latest);
        }
    }

    fn on_tick(&mut self, tick: Tick) {
        while self.logins.try_join_next().is_some() {}
        let now = uptime();
        if let Some(by) = self.suspend_by {
            if now > by || self.connections().all(Connection::has_suspended) {
                self.suspend_by = None;
                self.launcher.console.show_status("");
                self.launcher.signals.suspend_process();
            }
            return;
        }
        self.mind_console();

        let mut overdue = Vec::new();
        for (id, slot) in &mut self.slots {
            match &mut slot.due_at {
                // Time in which we did not listen is not held against a node.
                Some(due_at) if tick == Tick::AfterAbsence => {
                    *due_at = (*due_at).max(now + STOP_TIMEOUT);
                }
                Some(due_at) if now > *due_at => overdue.push(*id),
                _ => {}
            }
        }
        for id in overdue {
            self.give_up(id);
        }
    }

    /// Drops a slot whose node is overdue. Its other slots go on.
    fn give_up(&mut self, id: SlotId) {
        match self.slots[&id].stage {
            Stage::LoggingIn | Stage::Opening => {
                let reason = "it is stuck; does a file system hang there?";
                self.refuse(id, Refusal::new(Cause::Unreachable, reason));
            }
            // Only its output is left, which nobody reads.
            Stage::Gone => {
                self.events.push_back(SlotEvent::Ended {
                    slot: id,
                    result: ProcessResult::cancelled("stopped, and its last output is lost".into()),
                    duration: Duration::ZERO,
                });
                self.remove(id, SlotEvent::Closed(id));
            }
            Stage::Serving | Stage::Stopping => {
                let reason = "it does not tell that its tasks have ended".into();
                let heard_at = uptime();
                self.on_loss(id, &Loss { reason, heard_at });
            }
        }
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::LoggedIn(ids, login) => {
                for id in ids {
                    match (&login, self.slots.get_mut(&id)) {
                        (Ok((connection, directory)), Some(slot)) => {
                            slot.start_in(directory);
                            slot.bid(connection, self.pool.answer_time())
                        }
                        (Err(refusal), _) => self.refuse(id, refusal.clone()),
                        (Ok(_), None) => {}
                    }
                }
            }
            Message::Of(id, subject, event) => self.on_event(id, subject, event),
        }
    }

    fn on_event(&mut self, id: SlotId, subject: Subject, event: HandleEvent) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        match event {
            HandleEvent::Reply(Reply::ClaimWon) => slot.prepare_series(self.launcher.job.stop),
            HandleEvent::Reply(Reply::ClaimLost) => slot.ask_for_rivals(),
            HandleEvent::Reply(Reply::Claims(rivals)) => {
                self.remove(id, SlotEvent::Outbid(id, rivals))
            }
            HandleEvent::Reply(Reply::Failed(reason)) => {
                self.refuse(id, Refusal::new(Cause::NoClaim, reason));
            }
            HandleEvent::Reply(Reply::Task(notice)) => self.on_notice(id, notice),
            HandleEvent::Reply(Reply::Closed) if subject == Subject::Series => {
                self.remove(id, SlotEvent::Closed(id));
            }
            HandleEvent::Leaving(loss) | HandleEvent::Lost(loss) if slot.stage < Stage::Serving => {
                self.refuse(id, Refusal::new(Cause::Unreachable, loss.reason));
            }
            HandleEvent::Leaving(loss) if subject == Subject::Series => {
                slot.agents_reason = Some(loss.reason);
                self.events.push_back(SlotEvent::Yielded(id));
            }
            HandleEvent::Lost(loss) => self.on_loss(id, &loss),
            HandleEvent::Reply(_) | HandleEvent::Leaving(_) | HandleEvent::Suspended => {}
        }
    }

    fn on_loss(&mut self, slot: SlotId, loss: &Loss) {
        let mut time_left = (loss.heard_at + self.launcher.job.fence()).saturating_sub(uptime());
        if self.slots[&slot].stage == Stage::Gone {
            time_left = Duration::ZERO;
        }
        let lost = SlotEvent::Lost {
            slot,
            result: ProcessResult::node_lost(&loss.reason),
            gone_by: Instant::now() + time_left,
        };
        self.remove(slot, lost);
    }

    fn on_notice(&mut self, id: SlotId, notice: TaskNotice) {
        self.mind_console();
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        let event = match notice {
            TaskNotice::Ready { .. } => {
                slot.stage = Stage::Serving;
                slot.due_at = None;
                SlotEvent::Ready(id)
            }
            TaskNotice::Refused(refusal) => return self.refuse(id, refusal),
            TaskNotice::Output(output, bytes) => {
                let Some(source) = slot.work.as_ref().map(|series| series.sender()) else {
                    return;
                };
                let bytes = bytes.into_vec();
                if self.prints_output {
                    return self.launcher.console.write(output, bytes, Some(source));
                }
                SlotEvent::Output(
                    id,
                    CommandOutput {
                        output,
                        bytes,
                        source,
                    },
                )
            }
            TaskNotice::CommandEnded(end) => SlotEvent::Ended {
                slot: id,
                result: result_of(&end, slot, self.interrupt),
                duration: end.duration,
            },
            TaskNotice::Returned(numbers) => SlotEvent::Returned(id, numbers),
            TaskNotice::Yielded => SlotEvent::Yielded(id),
            TaskNotice::Gone { .. } => {
                slot.stage = Stage::Gone;
                // After an interrupt, a reader that takes no output is not waited for.
                slot.due_at = self.interrupt.map(|_| uptime() + KILL_MARGIN);
                return;
            }
            TaskNotice::Ended(_) | TaskNotice::Mpi(_) | TaskNotice::InputTaken => return,
        };
        self.events.push_back(event);
    }
}

/// A command that exits with 0 when it is told to stop has not done its work.
fn result_of(end: &CommandEnd, slot: &Slot, interrupt: Option<Signal>) -> ProcessResult {
    if end.has_timed_out {
        return ProcessResult::timed_out();
    }
    let has_lost_reader =
        interrupt == Some(Signal::PIPE) && end.ending == Ending::Signalled(Signal::PIPE);
    match (interrupt, &slot.agents_reason) {
        _ if !end.was_stopped && !has_lost_reader => ProcessResult::of_ending(&end.ending),
        (Some(signal), _) => {
            ProcessResult::cancelled(format!("stopped, since rollcall got {signal}"))
        }
        (None, Some(reason)) => ProcessResult::node_lost(reason),
        (None, None) => ProcessResult::cancelled("stopped, since the sweep has ended".into()),
    }
}
