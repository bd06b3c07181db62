//! One attempt of a job whose ranks the agents start.

use std::time::{Duration, Instant};

use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::timeout;

use super::launcher::Launcher;
use super::mpi_hub::MpiHub;
use super::part::Part;
use super::record::{AttemptRecord, StopCause};
use super::reservation::Reservation;
use super::task_group::{Event, NodeWork, Stage, TaskGroup};
use super::terminal::{RawTerminal, window_size};
use crate::base::clock::{until, uptime};
use crate::base::outcome::{Attempt, Cause, Ending, Refusal, Verdict};
use crate::base::signals::Signal;
use crate::wire::mpi::{MpiNotice, MpiPlan};
use crate::wire::task::{Breaks, RankEnd, RanksPlan, Setting, TaskOrder, Work};

/// How many pieces of input may be on their way.
const INPUT_WINDOW: u32 = 4;
/// The exit code of a job whose output could not be written.
const OUTPUT_LOST: u8 = 1;
/// A terminal's input cannot be closed, and Ctrl-D holds only for the program that reads it next.
/// So that key is pressed again and again.
const END_OF_INPUT_KEY: &[u8] = b"\x04";
const END_OF_INPUT_EVERY: Duration = Duration::from_millis(200);
/// After this long in `MPI_Init`, the user is told what the ranks wait for.
const SLOW_MPI_START: Duration = Duration::from_secs(15);
/// How long the terminal stays raw for output that it has not taken.
const SCREEN_TIMEOUT: Duration = Duration::from_secs(1);

impl Launcher {
    /// Starts a process for each rank of `parts`, and returns when all have ended or are lost.
    ///
    /// Ranks are numbered in the order of the parts. They also get `MASTER_PORT`, which is a port
    /// that was free on the first rank's node.
    pub async fn launch(&mut self, parts: &[Part]) -> Attempt {
        self.launch_reserved(parts, &Reservation::default()).await
    }

    /// As [`Launcher::launch`], under the claims of a reservation that is in the order of `parts`.
    #[doc(hidden)]
    pub async fn launch_reserved(&mut self, parts: &[Part], reservation: &Reservation) -> Attempt {
        let mut record = AttemptRecord::default();
        for part in parts {
            record.add_node(&part.name, part.ranks.len());
        }
        let gone_by = self.run_ranks(parts, reservation, &mut record).await;
        Attempt {
            ranks: record.reports(),
            verdict: self.finish_output(record.verdict()).await,
            gone_by,
        }
    }

    /// Returns the time by which ranks that are left on lost nodes must be gone.
    async fn run_ranks(
        &mut self,
        parts: &[Part],
        reservation: &Reservation,
        record: &mut AttemptRecord,
    ) -> Option<Instant> {
        let Ok(setting) = self.job.setting() else {
            let refusal =
                Refusal::new(Cause::NoDirectory, "the working directory no longer exists");
            for node in 0..parts.len() {
                record.on_refusal(node, &refusal);
            }
            return None;
        };
        if parts.iter().any(|part| part.refusal.is_some()) {
            for (node, part) in parts.iter().enumerate() {
                if let Some(refusal) = &part.refusal {
                    record.on_refusal(node, refusal);
                }
            }
            return None;
        }
        let has_terminal = self.job.has_terminal;
        let resizes = has_terminal.then(|| signal(SignalKind::window_change()).ok());
        let nodes = self.plan_ranks(parts, &setting);
        let pool = self.new_pool();
        let mut tasks =
            TaskGroup::prepare(nodes, reservation, &pool, &self.job, &self.console).await;
        if !self.start(&mut tasks, record).await {
            return None;
        }

        self.input.rewind();
        let running = RunningRanks {
            deadline: self.deadline,
            terminal: has_terminal
                .then(|| RawTerminal::enter(&self.console))
                .flatten(),
            resizes: resizes.flatten(),
            has_exited: false,
            slow_mpi_at: None,
            mpi: MpiHub::new(parts.iter().filter(|part| !part.ranks.is_empty()).count()),
            launcher: self,
            tasks: &mut tasks,
            record,
            has_input: !parts.is_empty(),
            end_input_at: None,
            pieces_in_flight: 0,
            interrupts: 0,
            give_up_at: None,
        };
        running.watch().await;
        tasks.gone_by()
    }

    fn plan_ranks(&self, parts: &[Part], setting: &Setting) -> Vec<NodeWork> {
        let job = &self.job;
        let ranks_by_node: Vec<_> = parts.iter().map(|part| part.ranks.len()).collect();
        let rank_count: usize = ranks_by_node.iter().sum();
        // A single rank is a whole job by itself, under any MPI.
        let mpi = (job.joins_mpi && rank_count > 1).then(|| MpiPlan::new(&ranks_by_node));
        let breaks = self.console.are_terminals.map(|is_terminal| {
            if rank_count == 1 && !job.tags_output {
                Breaks::Anywhere
            } else if is_terminal {
                Breaks::AlsoAtReturn
            } else {
                Breaks::AtNewline
            }
        });

        let mut nodes = Vec::new();
        let mut first_rank = 0;
        for part in parts {
            let plan = RanksPlan {
                command: job.command.clone(),
                setting: part.setting(setting),
                first_rank,
                ranks: part.ranks.clone(),
                cores: part.cores.clone(),
                mpi: mpi.clone(),
                tags_output: job.tags_output,
                breaks,
                terminal: job.has_terminal.then(window_size),
            };
            first_rank += part.ranks.len() as u32;
            nodes.push(NodeWork {
                route: part.route.clone(),
                work: Work::Start(plan),
            });
        }
        nodes
    }

    /// Waits for the output to be written, and gives the verdict with that taken into account.
    async fn finish_output(&mut self, verdict: Verdict) -> Verdict {
        let is_all_written = self.flush().await;
        if let Some(cause) = self.console.failure() {
            let message = format!("rollcall: the job's output could not be written: {cause}");
            self.console.say(&message);
            // The ranks' own codes only tell how they took their closed pipes.
            return match self.told_to_end {
                Some(_) => Verdict::Hopeless(verdict.exit_code().max(OUTPUT_LOST)),
                None => Verdict::Hopeless(OUTPUT_LOST),
            };
        }
        match &self.told_to_end {
            // Output that was cut short is no success.
            Some(cut_short) if !is_all_written && verdict.exit_code() == 0 => cut_short.clone(),
            _ => verdict,
        }
    }
}

/// An attempt between the order to go and the last of its output.
struct RunningRanks<'a> {
    launcher: &'a mut Launcher,
    tasks: &'a mut TaskGroup,
    record: &'a mut AttemptRecord,
    /// The time limit, until it is reached.
    deadline: Option<Duration>,
    /// This process's terminal, if rank 0 has the use of it.
    terminal: Option<RawTerminal>,
    /// The changes of that terminal's size.
    resizes: Option<unix::Signal>,
    /// Whether a rank has exited by itself, and so has had the chance to tidy the screen up.
    has_exited: bool,
    mpi: MpiHub,
    /// When to tell the user that some ranks still wait in `MPI_Init`.
    slow_mpi_at: Option<Duration>,
    /// Whether standard input may have more to give.
    has_input: bool,
    /// When the rank's terminal is next told that its input has ended.
    end_input_at: Option<Duration>,
    pieces_in_flight: u32,
    /// How many signals have asked the job to end.
    interrupts: u32,
    /// When to stop waiting for a reader that takes no output.
    give_up_at: Option<Duration>,
}

impl RunningRanks<'_> {
    async fn watch(mut self) {
        while !self.tasks.have_reached(Stage::Closed) {
            let may_send = self.pieces_in_flight < INPUT_WINDOW;
            tokio::select! {
                signal = self.launcher.signals.next() => self.on_signal(signal),
                () = until(self.deadline) => self.on_time_limit(),
                piece = self.launcher.input.next(), if self.has_input && may_send => self.on_input(piece),
                () = until(self.end_input_at), if may_send => self.on_input(Vec::new()),
                event = self.tasks.next() => self.on_event(event),
                () = until(self.slow_mpi_at) => self.explain_slow_mpi(),
                () = next_resize(&mut self.resizes) => self.resize(),
                () = until(self.give_up_at) => break,
            }
            if self.launcher.told_to_end.is_some() && self.tasks.have_reached(Stage::Gone) {
                self.give_up_at = Some(self.launcher.reader_deadline());
            }
        }
        if let Some(terminal) = &self.terminal {
            if !self.has_exited {
                terminal.reset_screen();
            }
            // What was printed for a raw terminal should reach it as one.
            let _ = timeout(SCREEN_TIMEOUT, self.launcher.console.flush()).await;
        }
    }

    fn resize(&self) {
        self.tasks.tell(0, TaskOrder::Resize(window_size()));
    }

    fn suspend_process(&self) {
        if let Some(terminal) = &self.terminal {
            terminal.restore();
        }
        self.launcher.signals.suspend_process();
        if let Some(terminal) = &self.terminal {
            terminal.make_raw();
            self.resize();
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::TSTP => self.tasks.suspend(),
            Signal::CONT => self.tasks.resume(),
            _ if signal.asks_to_end() => self.on_interrupt(signal),
            _ => self.tasks.tell_all(&TaskOrder::Signal(signal)),
        }
    }

    fn on_interrupt(&mut self, signal: Signal) {
        self.interrupts += 1;
        // Only a key shows that a person insists. A hangup often comes twice, and with a TERM.
        if self.interrupts > 1 && [Signal::INT, Signal::QUIT].contains(&signal) {
            self.tasks.hurry();
        }
        self.launcher.told_to_end = Some(Verdict::Interrupted(signal.exit_code()));
        self.stop(self.launcher.stop_by_signal(signal));
    }

    fn on_time_limit(&mut self) {
        self.deadline = None;
        self.launcher.told_to_end = Some(Verdict::TimedOut);
        self.stop(StopCause::TimeLimit);
    }

    fn on_input(&mut self, mut piece: Vec<u8>) {
        self.has_input = !piece.is_empty();
        if piece.is_empty() && self.launcher.job.has_terminal {
            piece = END_OF_INPUT_KEY.into();
            self.end_input_at = Some(uptime() + END_OF_INPUT_EVERY);
        }
        self.pieces_in_flight += 1;
        self.tasks.tell(0, TaskOrder::Input(piece.into()));
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Ended(node, end) => {
                self.has_exited |= matches!(end.ending, Ending::Exited(_)) && !end.was_stopped;
                self.mpi.on_end(end.rank, end.finalized);
                self.explain_second_mpi_program(&end);
                let may_go_on = self.launcher.job.keeps_going && !end.ending.ends_mpi_job();
                if self.record.on_end(node, end, uptime()) && !may_go_on {
                    self.stop(StopCause::Failure);
                }
                self.stop_if_mpi_lacks_a_rank();
            }
            Event::Mpi(notice) => {
                if matches!(notice, MpiNotice::Joined(_)) && !self.mpi.is_starting() {
                    self.slow_mpi_at = Some(uptime() + SLOW_MPI_START);
                }
                for order in self.mpi.on_notice(notice) {
                    self.tasks.tell_all(&TaskOrder::Mpi(order));
                }
                self.stop_if_mpi_lacks_a_rank();
            }
            Event::Lost(node, loss) => {
                if self.record.on_loss(node, &loss) {
                    self.stop(StopCause::Failure);
                } else if !self.record.is_stopping() {
                    self.launcher.console.say(&format!(
                        "rollcall: {}: {}; the end of its output may be missing",
                        self.record.name_of(node),
                        loss.reason
                    ));
                }
            }
            Event::InputTaken => self.pieces_in_flight = self.pieces_in_flight.saturating_sub(1),
            Event::Suspended => self.suspend_process(),
            Event::Refused(..) | Event::Progress => {}
        }
    }

    /// A rank that runs and never calls `MPI_Init` cannot be told from one that is slow.
    fn explain_slow_mpi(&mut self) {
        self.slow_mpi_at = None;
        if self.mpi.is_starting() && !self.record.is_stopping() {
            self.launcher.console.say(
                "rollcall: some ranks wait in MPI_Init for the others; if the ranks are not one MPI \
                 job, give --no-mpi",
            );
        }
    }

    /// MPICH 4 and Intel MPI shut their socket down when they finalize. A later program of the same rank then dies of
    /// SIGPIPE, which is otherwise no cause for a word.
    fn explain_second_mpi_program(&self, end: &RankEnd) {
        let console = &self.launcher.console;
        let has_broken_pipe = end.ending.exit_code() == Signal::PIPE.exit_code();
        if end.finalized > 0
            && has_broken_pipe
            && !console.is_closed()
            && !self.record.is_stopping()
        {
            console.say(
                "rollcall: a rank got SIGPIPE after MPI_Finalize; with this MPI a rank can run only one MPI program, \
                 so give each its own `rollcall run`, or use mpiexec under `rollcall alloc`",
            );
        }
    }

    /// The other ranks would wait for that one for ever.
    fn stop_if_mpi_lacks_a_rank(&mut self) {
        if let Some(rank) = self.mpi.missing_rank()
            && !self.record.is_stopping()
        {
            self.record.on_missing_from_mpi(rank, uptime());
            self.stop(StopCause::Failure);
        }
    }

    /// Begins a stop, unless one has begun.
    fn stop(&mut self, cause: StopCause) {
        if self.record.on_stop(cause) {
            self.tasks.stop(cause.signal());
        }
    }
}

async fn next_resize(resizes: &mut Option<unix::Signal>) {
    match resizes {
        Some(resizes) => {
            resizes.recv().await;
        }
        None => std::future::pending().await,
    }
}
