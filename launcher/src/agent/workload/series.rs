//! The commands that one slot of a sweep runs, one after another and under one claim.
//!
//! A command starts only when all processes of the one before are gone, and its end has been
//! reported. So the caller knows whose the output is.
//!
//! The caller sends short commands ahead, to save a round trip for each. They are handed back if
//! they would have to wait long, since another slot may be free.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;

use super::command::{attach_pipes, check_directory, command_for, find_program};
use super::family::Family;
use super::interface::{LINGER, LOOK_EVERY, LastOutput, Surroundings, Workload};
use super::lines::Lines;
use super::own_tree::OwnTree;
use super::pipes::Pipes;
use crate::base::clock::uptime;
use crate::base::outcome::{Ending, Refusal};
use crate::base::signals::Signal;
use crate::base::stop::StopSequence;
use crate::os::processes::Exit;
use crate::os::program::Program;
use crate::wire::task::{Breaks, CommandEnd, SeriesCommand, SeriesPlan, TaskNotice, TaskOrder};

/// A command that has run for this long is not a short one.
const SHORT_COMMAND: Duration = Duration::from_millis(100);

/// A series whose directory and program have been found.
pub(in crate::agent) struct CheckedSeries {
    plan: SeriesPlan,
    /// The program of all commands, if they have the same.
    program: Option<Program>,
    own_tree: Option<OwnTree>,
}

pub(super) struct Series {
    plan: SeriesPlan,
    program: Option<Program>,
    own_tree: Option<OwnTree>,
    family: Family,
    pipes: Pipes,
    queue: VecDeque<SeriesCommand>,
    current: Option<Current>,
    /// Sends the last output of a command that has ended, and then its end.
    reporting: JoinSet<()>,
    /// It is set if a command's results are still where the next one would overwrite them.
    is_blocked: Arc<AtomicBool>,
    /// The first command runs even if another job waits, so that two sweeps can take turns.
    has_run_any: bool,
    has_yielded: bool,
}

/// The command that runs, or that has left processes behind.
struct Current {
    number: u64,
    attempt: u32,
    started_at: Duration,
    /// It is `None` while the command's own process runs.
    end: Option<CommandEnd>,
    /// The stop at the time limit, or of what the command has left behind.
    stop: Option<StopSequence>,
}

impl CheckedSeries {
    /// This blocks for as long as a file system does.
    pub(super) fn check(mut plan: SeriesPlan) -> Result<Self, Refusal> {
        let own_tree = plan.snapshot.as_deref().map(OwnTree::create).transpose()?;
        if let Some(tree) = &own_tree {
            plan.setting.directory = tree.join(&plan.setting.directory).into();
        }
        check_directory(&plan.setting)?;
        let program = match &plan.program {
            Some(name) => Some(find_program(name, &plan.setting)?),
            None => None,
        };
        Ok(Self {
            plan,
            program,
            own_tree,
        })
    }
}

impl Series {
    pub(super) fn prepare(
        checked: CheckedSeries,
        surroundings: Surroundings,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            plan: checked.plan,
            program: checked.program,
            own_tree: checked.own_tree,
            pipes: Pipes::new(surroundings.replies.clone()),
            family: Family::new(surroundings)?,
            queue: VecDeque::new(),
            current: None,
            reporting: JoinSet::new(),
            is_blocked: Arc::default(),
            has_run_any: false,
            has_yielded: false,
        })
    }

    fn tell(&self, notice: TaskNotice) {
        self.family.surroundings.replies.of_task(notice);
    }

    fn hand_back_queue(&mut self) {
        if !self.queue.is_empty() {
            let numbers = self.queue.drain(..).map(|command| command.number).collect();
            self.tell(TaskNotice::Returned(numbers));
        }
    }

    /// Whether another job waits for the room, or the directory is blocked. The series is then over.
    fn must_yield(&mut self) -> bool {
        let waiters = &self.family.surroundings.waiters;
        let is_awaited = || {
            waiters
                .oldest_ticket(self.plan.allocation.as_deref())
                .is_some()
        };
        let is_blocked = self.is_blocked.load(Ordering::Relaxed);
        if self.has_run_any && !self.has_yielded && (is_blocked || is_awaited()) {
            self.has_yielded = true;
            self.tell(TaskNotice::Yielded);
        }
        self.has_yielded
    }

    fn start(&mut self, next: &SeriesCommand) -> Result<(), Refusal> {
        let setting = &self.plan.setting;
        let mut words = next.words.iter().map(|word| OsStr::from_bytes(word));
        let name = words.next().unwrap_or_default();
        let mut command = match &self.program {
            Some(program) => command_for(program, name, setting),
            None => command_for(&find_program(name, setting)?, name, setting),
        };
        command
            .args(words)
            .envs(setting.variables())
            .env("ROLLCALL_TASK", next.number.to_string())
            .env("ROLLCALL_ATTEMPT", next.attempt.to_string());
        attach_pipes(&mut command, Stdio::null());

        let lines = |_| {
            if self.plan.tags_output {
                Lines::new(Breaks::AtNewline, Some(format!("[{}] ", next.number)))
            } else {
                Lines::new(Breaks::Anywhere, None)
            }
        };
        let refusal = |error| Refusal::of_exec(name, &error);
        let mut child = self.family.spawn(&mut command, setting).map_err(refusal)?;
        self.pipes
            .forward_output(&mut child, lines)
            .map_err(refusal)
    }

    /// Reports the end of the current command, of which no process is left.
    fn conclude(&mut self) {
        let Some(Current {
            number,
            attempt,
            end: Some(end),
            ..
        }) = self.current.take()
        else {
            return;
        };
        self.family.forget_groups();
        // The fault may be the node's, and must then not take further commands with it.
        if end.ending != Ending::Exited(0) {
            self.hand_back_queue();
        }
        let last_output = self.pipes.finish();
        let replies = self.family.surroundings.replies.clone();
        let wake = Arc::clone(&self.family.surroundings.wake);
        let own_tree = self.own_tree.clone();
        let is_blocked = Arc::clone(&self.is_blocked);
        self.reporting.spawn(async move {
            if let Some(tree) = own_tree
                && !tree.put_results_aside(number, attempt).await
            {
                is_blocked.store(true, Ordering::Relaxed);
            }
            last_output.sent().await;
            replies.of_task(TaskNotice::CommandEnded(end));
            wake.notify_one();
        });
    }

    /// Stops the current command once its time is up, and says when to look again.
    fn stop_if_due(&mut self, now: Duration) -> Option<Duration> {
        let current = self.current.as_mut()?;
        let time_allowed = match &current.end {
            Some(end) => Some(end.duration + LINGER),
            None => self.plan.time_limit,
        };
        let stop_at = current.started_at + time_allowed?;
        if current.stop.is_none() && now < stop_at {
            let has_ended = current.end.is_some();
            return Some(if has_ended {
                stop_at.min(now + LOOK_EVERY)
            } else {
                stop_at
            });
        }

        let plan = self.family.surroundings.stop;
        let stop = current
            .stop
            .get_or_insert_with(|| plan.begin(Signal::TERM, now));
        stop.signal_if_due(now, |signal| self.family.signal_all(signal));
        Some(
            stop.next_at()
                .unwrap_or(Duration::MAX)
                .min(now + LOOK_EVERY),
        )
    }
}

impl Workload for Series {
    fn on_order(&mut self, order: TaskOrder) {
        match order {
            TaskOrder::Run(command) => self.queue.push_back(command),
            other => self.pipes.on_order(other),
        }
    }

    fn advance(&mut self, now: Duration) -> Option<Duration> {
        let current = self.current.as_ref()?;
        if current.end.is_some() && !self.family.has_processes() {
            self.conclude();
            return None;
        }
        let long_at = current.started_at + SHORT_COMMAND;
        let stop_due_at = self.stop_if_due(now);
        if now < long_at {
            return Some(stop_due_at.unwrap_or(long_at).min(long_at));
        }
        self.hand_back_queue();
        self.family.update_guard();
        stop_due_at
    }

    fn start_next(&mut self) -> bool {
        self.reporting.try_join_next();
        if self.current.is_some() || !self.reporting.is_empty() || self.queue.is_empty() {
            return false;
        }
        if self.must_yield() {
            self.hand_back_queue();
            return false;
        }
        let Some(next) = self.queue.pop_front() else {
            return false;
        };

        self.has_run_any = true;
        let started_at = uptime();
        let end = self.start(&next).err().map(|refusal| CommandEnd {
            ending: Ending::NotLaunched(refusal),
            duration: Duration::ZERO,
            was_stopped: false,
            has_timed_out: false,
        });
        self.current = Some(Current {
            number: next.number,
            attempt: next.attempt,
            started_at,
            end,
            stop: None,
        });
        true
    }

    fn on_exit(&mut self, exit: Exit, is_stopping: bool) {
        if self.family.on_exit(exit)
            && let Some(current) = &mut self.current
        {
            current.end.get_or_insert(CommandEnd {
                ending: exit.status.into(),
                duration: uptime() - current.started_at,
                was_stopped: is_stopping,
                has_timed_out: current.stop.is_some(),
            });
        }
    }

    fn orphan(&mut self) {
        self.pipes.orphan();
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.family.signal_groups(signal);
    }

    fn signal_all(&mut self, signal: Signal) {
        self.family.signal_all(signal);
    }

    fn has_processes(&mut self) -> bool {
        self.family.has_processes()
    }

    fn had_ranks(&self) -> bool {
        self.has_run_any
    }

    fn finish(&mut self) -> LastOutput {
        self.hand_back_queue();
        self.conclude();
        self.family.finish();

        let reports = LastOutput(vec![std::mem::take(&mut self.reporting)]);
        let Some(tree) = self.own_tree.take() else {
            return reports;
        };
        let mut clearing = JoinSet::new();
        clearing.spawn(async move {
            reports.sent().await;
            tree.clear().await;
        });
        LastOutput(vec![clearing])
    }
}
