//! What lasts from one attempt of a job to the next.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::signal::Signal::SIGINT;
use nix::sys::signal::{SigHandler, raise, signal};
use nix::unistd::{getpid, getsid};
use rollcall_ssh::Ssh;
use tokio::sync::watch;
use tokio::time::timeout;

use super::console::Console;
use super::input::Input;
use super::job::Job;
use super::record::{AttemptRecord, StopCause};
use super::task_group::{Event, Stage, TaskGroup};
use crate::base::clock::{until, uptime};
use crate::base::outcome::Verdict;
use crate::base::signals::{Signal, Signals, is_in_foreground};
use crate::pool::Pool;

/// How long a reader that takes nothing is waited for, once the job has been told to end.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
/// The time that our own last lines get in any case, since they may go to another reader.
const LAST_LINES_TIMEOUT: Duration = Duration::from_millis(250);

/// Runs the attempts of one job, with this process's standard input and output. Its methods need a
/// tokio runtime.
#[derive(Debug)]
pub struct Launcher {
    pub(super) job: Job,
    ssh: Ssh,
    pub(super) console: Console,
    pub(super) input: Input,
    pub(super) signals: Signals,
    /// When the time limit is reached. It is `None` until the job first starts.
    pub(super) deadline: Option<Duration>,
    /// The verdict of a signal or of the time limit, after which no attempt follows.
    pub(super) told_to_end: Option<Verdict>,
    reader_deadline: Option<Duration>,
    /// Counts the attempts whose ranks have been told to start.
    starts: watch::Sender<u32>,
}

impl Launcher {
    /// A launcher for `job`. It starts nothing yet.
    pub fn new(job: Job, signals: Signals) -> io::Result<Self> {
        let console = Console::open(io::stdout(), io::stderr())?;
        Ok(Self::with(job, signals, console, Input::default()))
    }

    fn with(job: Job, signals: Signals, console: Console, input: Input) -> Self {
        Self {
            job,
            ssh: Ssh::default(),
            console,
            input,
            signals,
            deadline: None,
            told_to_end: None,
            reader_deadline: None,
            starts: watch::Sender::new(0),
        }
    }

    /// The launcher's job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// If Ctrl-C has ended the job, ends this process by SIGINT. Only then does a shell leave its
    /// loop.
    #[allow(unsafe_code)]
    pub fn pass_on_interrupt(&self) {
        let was_interrupted =
            self.told_to_end == Some(Verdict::Interrupted(Signal::INT.exit_code()));
        let has_shell = getsid(None) != Ok(getpid());
        if was_interrupted && has_shell && is_in_foreground() {
            // SAFETY: the default action runs no code of ours.
            if unsafe { signal(SIGINT, SigHandler::SigDfl) }.is_ok() {
                let _ = raise(SIGINT);
            }
        }
    }

    /// Gives a function that prints a line on standard error, between the job's lines. It never
    /// blocks.
    pub fn voice(&self) -> impl Fn(&str) + Send + Sync + Clone + 'static {
        let console = self.console.clone();
        move |line| console.say(line)
    }

    /// Waits until the job's output, and each line given to [`Launcher::voice`], has been printed.
    /// Call it before the process exits, or the last lines may be lost.
    ///
    /// After an interrupt or the time limit, it waits only briefly for a reader that takes nothing.
    /// It returns whether everything was printed.
    pub async fn flush(&mut self) -> bool {
        let console = self.console.clone();
        if self.told_to_end.is_none() && self.meanwhile(console.flush()).await.is_ok() {
            return true;
        }
        let time_left = self.reader_deadline().saturating_sub(uptime());
        let flushed = timeout(time_left.max(LAST_LINES_TIMEOUT), console.flush()).await;
        flushed.is_ok()
    }

    /// Until when a reader is waited for. The first call sets it.
    pub(super) fn reader_deadline(&mut self) -> Duration {
        *self
            .reader_deadline
            .get_or_insert_with(|| uptime() + READER_TIMEOUT)
    }

    /// Waits until each node has said whether it could start. If all can, it tells them to. It
    /// returns whether it did.
    pub(super) async fn start(
        &mut self,
        tasks: &mut TaskGroup,
        record: &mut AttemptRecord,
    ) -> bool {
        let mut can_all_start = true;
        while !tasks.have_reached(Stage::Ready) {
            tokio::select! {
                signal = self.signals.next() => match signal {
                    Signal::TSTP => tasks.suspend(),
                    Signal::CONT => tasks.resume(),
                    _ if signal.asks_to_end() => {
                        record.on_stop(StopCause::Signal { signal, is_jobs_to_answer: false });
                    }
                    _ => {}
                },
                () = until(self.deadline) => {
                    record.on_stop(StopCause::TimeLimit);
                }
                event = tasks.next() => match event {
                    Event::Refused(node, refusal) => {
                        can_all_start = false;
                        record.on_refusal(node, &refusal);
                    }
                    Event::Suspended => self.signals.suspend_process(),
                    _ => {}
                },
            }
            if record.is_stopping() {
                self.told_to_end = Some(record.verdict());
                return false;
            }
        }
        if !can_all_start {
            return false;
        }
        if let Some(limit) = self.job.time_limit {
            self.deadline.get_or_insert(uptime() + limit);
        }
        tasks.go();
        self.starts.send_modify(|count| *count += 1);
        true
    }

    /// The cause of a stop that begins because we got `signal` while the job runs.
    pub(super) fn stop_by_signal(&self, signal: Signal) -> StopCause {
        StopCause::Signal {
            signal,
            is_jobs_to_answer: self.job.stop.checkpoint.is_none(),
        }
    }
}

// `rollcall-client` calls these methods around the attempts of a job. Its loop over the attempts
// also maps, which this crate knows nothing of, so the loop cannot move here.
#[doc(hidden)]
impl Launcher {
    /// A launcher for a job that nobody watches. That has no input, and all its output goes to `log`.
    pub fn unattended(job: Job, signals: Signals, log: impl AsFd) -> io::Result<Self> {
        let console = Console::open(&log, &log)?;
        Ok(Self::with(job, signals, console, Input::none()))
    }

    /// Gives a future that is ready once the ranks of the next attempt have been told to start.
    pub fn next_start(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut starts = self.starts.subscribe();
        async move {
            if starts.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Does `work` once the job is over, however that has ended, unless a signal says not to.
    pub async fn afterwards<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Signal> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Ok(outcome),
                signal = self.signals.next() => match signal {
                    Signal::TSTP => self.signals.suspend_process(),
                    _ if signal.asks_to_end() => return Err(signal),
                    _ => {}
                },
            }
        }
    }

    /// Reaches other machines in this way from now on.
    pub fn use_ssh(&mut self, ssh: Ssh) {
        self.ssh = ssh;
    }

    /// Gives a function that keeps a line below the output of a sweep, if standard error is a
    /// terminal. The line must fit the terminal's width. An empty one removes it.
    pub fn status_line(&self) -> impl Fn(&str) + Send + Sync + Clone + 'static {
        let console = self.console.clone();
        move |line| console.show_status(line)
    }

    /// Why the job's output could not be printed, unless that was only a closed pipe.
    pub fn output_failure(&self) -> Option<String> {
        self.console.failure().map(ToString::to_string)
    }

    /// An empty pool, whose connections have the job's link grace.
    pub fn new_pool(&self) -> Pool {
        Pool::new(self.ssh.clone(), self.job.heartbeat)
    }

    /// Keeps what a pipe on standard input gives, up to 64 MiB, for a later attempt to read too.
    pub fn keep_input(&mut self) {
        self.input.keep();
    }

    /// Whether another attempt may follow. None may after a signal or the time limit, or if it could
    /// not get its input or write its output. If the input is the cause, the user is told.
    pub fn may_start_again(&self) -> bool {
        if self.told_to_end.is_some() || self.console.is_closed() {
            return false;
        }
        if self.input.is_spent() {
            self.console.say(
                "rollcall: the job cannot start again, since what it has read from a pipe is \
                 gone; give it a file",
            );
            return false;
        }
        true
    }

    /// Does `work` while no rank runs, unless a signal or the time limit ends the job first.
    pub async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Verdict> {
        let mut work = std::pin::pin!(work);
        let verdict = loop {
            tokio::select! {
                biased;
                signal = self.signals.next() => match signal {
                    Signal::TSTP => self.signals.suspend_process(),
                    _ if signal.asks_to_end() => break Verdict::Interrupted(signal.exit_code()),
                    _ => {}
                },
                () = until(self.deadline) => break Verdict::TimedOut,
                outcome = &mut work => return Ok(outcome),
            }
        };
        self.told_to_end = Some(verdict.clone());
        Err(verdict)
    }
}
