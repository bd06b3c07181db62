//! One attempt of a job whose ranks we start.

use std::ffi::OsString;
use std::path::Path;

use procfs::process::Process;

use crate::crew::{Crew, Event, Stage};
use crate::job::Part;
use crate::ladder::{until, uptime};
use crate::launcher::Launcher;
use crate::outcome::{Attempt, Cause, Refusal, Verdict};
use crate::signals::Signal;
use crate::tally::{Stop, Tally};
use crate::wire::{Breaks, Order, RanksPlan, Work};

/// How many pieces of input may be on their way.
const INPUT_WINDOW: u32 = 4;

/// Asking the kernel would change it for a moment, under other threads.
fn umask() -> Option<u32> {
    Process::myself().ok()?.status().ok()?.umask
}

impl Launcher {
    fn assemble(&self, parts: &[Part], directory: &Path, tally: &Tally) -> Crew {
        let (job, umask) = (&self.job, umask());
        let is_alone =
            parts.iter().map(|part| part.ranks.len()).sum::<usize>() == 1 && !job.tags_output;
        let breaks = self
            .console
            .are_terminals
            .map(|is_terminal| match (is_alone, is_terminal) {
                (true, _) => Breaks::Anywhere,
                (false, true) => Breaks::AlsoAtReturn,
                (false, false) => Breaks::AtNewline,
            });
        let plan = |(node, part): (usize, &Part)| {
            let shared = part
                .variables
                .iter()
                .map(|(name, value)| (OsString::from(name), OsString::from(value)));
            let plan = RanksPlan {
                command: job.command.clone(),
                directory: directory.into(),
                environment: shared.chain(job.environment.clone()).collect(),
                umask,
                first_rank: tally.first_rank(node),
                ranks: part.ranks.clone(),
                tags_output: job.tags_output,
                breaks,
            };
            (part.route.clone(), Work::Start(plan))
        };
        Crew::assemble(
            &self.ssh,
            job,
            &self.console,
            parts.iter().enumerate().map(plan),
        )
    }

    async fn watch(&mut self, parts: &[Part], crew: &mut Crew, tally: &mut Tally) {
        let (mut unfed, mut has_input, mut deadline) = (0, !parts.is_empty(), self.deadline);
        let (mut interrupts, mut give_up_at) = (0, None);
        self.input.rewind();
        while !crew.have_reached(Stage::Closed) {
            let mut stop = None;
            tokio::select! {
                signal = self.signals.next() => match signal {
                    Signal::TSTP => crew.suspend(),
                    Signal::CONT => crew.resume(),
                    _ if signal.asks_to_end() => {
                        interrupts += 1;
                        // A person who insists. A hangup often comes twice, and with a TERM.
                        if interrupts > 1 && [Signal::INT, Signal::QUIT].contains(&signal) {
                            crew.hurry();
                        }
                        stop = Some(Stop::Signal(signal, self.job.stop.checkpoint.is_some()));
                    }
                    _ => crew.tell_all(|| Order::Signal(signal)),
                },
                () = until(deadline) => (deadline, stop) = (None, Some(Stop::TimeLimit)),
                () = until(give_up_at) => return,
                piece = self.input.next(), if has_input && unfed < INPUT_WINDOW => {
                    (unfed, has_input) = (unfed + 1, !piece.is_empty());
                    crew.tell(0, Order::Input(piece.into()));
                }
                event = crew.next() => match event {
                    Event::Ended { node, rank, ending, was_stopped } => {
                        let has_failed = tally.on_end(node, rank as usize, ending, was_stopped, uptime());
                        stop = (has_failed && !self.job.keeps_going).then_some(Stop::Failure);
                    }
                    Event::Lost(node, reason, heard_at) if tally.on_loss(node, &reason, heard_at) => stop = Some(Stop::Failure),
                    Event::Lost(node, reason, _) if tally.stop.is_none() => {
                        self.console.say(&format!("rollcall: {}: {reason}; the end of its output may be missing", parts[node].name));
                    }
                    Event::Fed => unfed = unfed.saturating_sub(1),
                    Event::Suspended => self.signals.suspend_process(),
                    _ => {}
                },
            }
            match stop {
                Some(Stop::Signal(signal, _)) => {
                    self.told_to_end = Some(Verdict::Interrupted(signal.exit_code()))
                }
                Some(Stop::TimeLimit) => self.told_to_end = Some(Verdict::TimedOut),
                _ => {}
            }
            stop.filter(|stop| tally.on_stop(*stop))
                .into_iter()
                .for_each(|stop| crew.stop(stop.signal()));
            if self.told_to_end.is_some() && give_up_at.is_none() && crew.have_reached(Stage::Gone)
            {
                give_up_at = Some(self.await_reader());
            }
        }
    }

    /// Starts a process for each rank of `parts`, and returns when all have ended or are lost. Ranks are numbered in
    /// the order of the parts, and also get `MASTER_PORT`: a port that was free on the first one's node.
    pub async fn launch(&mut self, parts: &[Part]) -> Attempt {
        let (mut tally, mut gone_by) = (
            Tally::new(parts.iter().map(|part| (&*part.name, part.ranks.len()))),
            None,
        );
        match self.job.working_directory() {
            Ok(directory) => {
                let mut crew = self.assemble(parts, &directory, &tally);
                if self.start(&mut crew, &mut tally).await {
                    self.watch(parts, &mut crew, &mut tally).await;
                    gone_by = crew.gone_by();
                }
            }
            Err(_) => {
                let refusal =
                    Refusal::new(Cause::NoDirectory, "the working directory no longer exists");
                (0..parts.len()).for_each(|node| tally.on_refusal(node, &refusal));
            }
        }
        let mut verdict = tally.verdict();
        // Output that was cut short is no success.
        if !self.flush().await && verdict.exit_code() == 0 {
            verdict = self.told_to_end.clone().unwrap_or(verdict);
        }
        if let Some(cause) = self.console.failure() {
            self.console.say(&format!(
                "rollcall: the job's output could not be written: {cause}"
            ));
            verdict = Verdict::Hopeless(verdict.exit_code().max(1));
        }
        Attempt {
            ranks: tally.reports(),
            verdict,
            gone_by,
        }
    }
}
