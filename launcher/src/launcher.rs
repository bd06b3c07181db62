//! What lasts from one attempt of a job to the next.

use std::io;
use std::time::Duration;

use rollcall_ssh::Ssh;

use crate::console::Console;
use crate::crew::{Crew, Event, Stage};
use crate::input::Input;
use crate::job::Job;
use crate::ladder::{until, uptime};
use crate::outcome::Verdict;
use crate::signals::{Signal, Signals, is_in_foreground};
use crate::tally::{Stop, Tally};

/// How long a reader that takes nothing is waited for, once the job has been told to end.
const READER_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the attempts of one job, with this process's standard input and output. Its methods need a tokio runtime.
#[derive(Debug)]
pub struct Launcher {
    pub(crate) job: Job,
    pub(crate) ssh: Ssh,
    pub(crate) console: Console,
    pub(crate) input: Input,
    pub(crate) signals: Signals,
    pub(crate) deadline: Option<Duration>,
    /// By a signal or the time limit.
    pub(crate) told_to_end: Option<Verdict>,
    reader_awaited_until: Option<Duration>,
}

impl Launcher {
    /// It starts nothing yet.
    pub fn new(job: Job, signals: Signals) -> io::Result<Self> {
        Ok(Self {
            job,
            ssh: Ssh::default(),
            console: Console::open()?,
            input: Input::default(),
            signals,
            deadline: None,
            told_to_end: None,
            reader_awaited_until: None,
        })
    }

    /// Its job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// If Ctrl-C has ended the job, ends this process by SIGINT. Only then does a shell leave its loop.
    #[allow(unsafe_code)]
    pub fn pass_on_interrupt(&self) {
        use nix::sys::signal::{SigHandler, Signal::SIGINT, raise, signal};
        let has_shell = nix::unistd::getsid(None) != Ok(nix::unistd::getpid());
        if self.told_to_end == Some(Verdict::Interrupted(Signal::INT.exit_code()))
            && has_shell
            && is_in_foreground()
        {
            // SAFETY: the default action runs no code of ours.
            let _ = unsafe { signal(SIGINT, SigHandler::SigDfl) }.and_then(|_| raise(SIGINT));
        }
    }

    /// Gives a function that prints a line on standard error, between the job's lines, and never blocks.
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
        // Our own last lines may go to another reader.
        let left = self
            .await_reader()
            .saturating_sub(uptime())
            .max(READER_PATIENCE / 8);
        tokio::time::timeout(left, console.flush()).await.is_ok()
    }

    /// Until when the reader is waited for, counted from the first call.
    pub(crate) fn await_reader(&mut self) -> Duration {
        *self
            .reader_awaited_until
            .get_or_insert_with(|| uptime() + READER_PATIENCE)
    }

    /// Waits until each node has said whether it could start. If all can, it tells them to, and says so.
    pub(crate) async fn start(&mut self, crew: &mut Crew, tally: &mut Tally) -> bool {
        let mut all_can = true;
        while !crew.have_reached(Stage::Ready) {
            tokio::select! {
                signal = self.signals.next() => match signal {
                    Signal::TSTP => crew.suspend(),
                    Signal::CONT => crew.resume(),
                    _ if signal.asks_to_end() => _ = tally.on_stop(Stop::Signal(signal, true)),
                    _ => {}
                },
                () = until(self.deadline) => drop(tally.on_stop(Stop::TimeLimit)),
                event = crew.next() => match event {
                    Event::Refused(node, refusal) => {
                        all_can = false;
                        tally.on_refusal(node, &refusal);
                    }
                    Event::Suspended => self.signals.suspend_process(),
                    _ => {}
                },
            }
            if tally.stop.is_some() {
                self.told_to_end = Some(tally.verdict());
                return false;
            }
        }
        if all_can {
            self.deadline = self
                .deadline
                .or(self.job.time_limit.map(|limit| uptime() + limit));
            crew.go();
        }
        all_can
    }
}

// `rollcall-client` calls these methods between the attempts of a job. Its loop over the attempts
// also maps and claims, which this crate knows nothing of, so the loop cannot move here.
#[doc(hidden)]
impl Launcher {
    /// Reaches other machines in this way from now on.
    pub fn use_ssh(&mut self, ssh: Ssh) {
        self.ssh = ssh;
    }

    /// Keeps what a pipe on standard input gives, up to 64 MiB, so that a later attempt can read it too.
    pub fn keep_input(&mut self) {
        self.input.keep();
    }

    /// Whether another attempt may follow: not after a signal or the time limit, nor if it could not get its input or
    /// write its output. It says so if the input is the cause.
    pub fn may_start_again(&self) -> bool {
        let is_wanted = self.told_to_end.is_none() && !self.console.is_closed();
        if is_wanted && self.input.is_spent() {
            self.console.say("rollcall: the job cannot start again, since what it has read from a pipe is gone; give it a file");
        }
        is_wanted && !self.input.is_spent()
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
        Err(self.told_to_end.insert(verdict).clone())
    }
}
