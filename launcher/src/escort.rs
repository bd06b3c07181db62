//! One attempt of a job whose ranks another launcher starts, such as mpirun.

use std::process::Command;

use tokio::process::Child;

use crate::crew::{Crew, Event, Stage};
use crate::family::Family;
use crate::job::{Part, Route};
use crate::ladder::{until, uptime};
use crate::launcher::Launcher;
use crate::outcome::{Attempt, Ending, Outcome, Refusal, Verdict};
use crate::signals::{Signal, is_in_foreground};
use crate::supervisor::program;
use crate::tally::{Stop, Tally};
use crate::wire::Work;

/// Open MPI passes on only its own variables, so this is named as one.
const MARK: &str = "OMPI_MCA_rollcall_job";

fn spawn(command: Command) -> Result<Child, Refusal> {
    let name = command.get_program().to_owned();
    let diagnose = |error| {
        let path = std::env::var_os("PATH");
        program::find(&name, path.as_deref())
            .err()
            .unwrap_or_else(|| Refusal::of_exec(&name, &error))
    };
    tokio::process::Command::from(command)
        .spawn()
        .map_err(diagnose)
}

impl Launcher {
    /// In `tally`, each watched node has one rank, and the command is the node after them.
    async fn attend(
        &mut self,
        mut child: Child,
        (own, mark): (usize, &str),
        crew: &mut Crew,
        tally: &mut Tally,
    ) {
        let (mut id, mut deadline) = (child.id().map(|id| id as i32), self.deadline);
        let (mut stopping, mut family) = (None, None::<Family<'_>>);
        while id.is_some()
            || !crew.have_reached(Stage::Gone)
            || family.as_ref().is_some_and(|it| it.look_at.is_some())
        {
            let mut stop = None;
            tokio::select! {
                status = child.wait(), if id.is_some() => {
                    id = None;
                    let ending = status.map_or(Ending::Exited(125), Ending::from);
                    let has_failed = tally.on_end(own, own, ending, stopping.is_some(), uptime());
                    // After a success, no node's silence matters.
                    if stopping.is_none() && (!has_failed || own == 0) {
                        (0..own).for_each(|node| _ = tally.on_end(node, node, Ending::Exited(0), false, uptime()));
                        return crew.dismiss().await;
                    }
                    stop = Some(Stop::Failure);
                }
                signal = self.signals.next() => {
                    // The terminal has sent it to the command too, which may be a shell that goes on.
                    let is_from_keys = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::CONT].contains(&signal) && is_in_foreground();
                    if signal.asks_to_end() {
                        self.told_to_end = Some(Verdict::Interrupted(signal.exit_code()));
                        stop = (!is_from_keys).then_some(Stop::Signal(signal, self.job.stop.checkpoint.is_some()));
                    } else if !is_from_keys {
                        id.into_iter().for_each(|id| signal.send(id));
                    }
                    match signal {
                        Signal::TSTP => crew.suspend(),
                        Signal::CONT => crew.resume(),
                        _ => {}
                    }
                }
                () = until(deadline) => (deadline, stop) = (None, Some(Stop::TimeLimit)),
                () = until(family.as_ref().and_then(|it| it.look_at)) => family.iter_mut().for_each(|it| it.look(id)),
                event = crew.next() => match event {
                    Event::Lost(node, reason, heard_at) if tally.on_loss(node, &reason, heard_at) => stop = Some(Stop::Failure),
                    Event::Suspended => self.signals.suspend_process(),
                    _ => {}
                },
            }
            if let Some(stop) = stop.filter(|stop| tally.on_stop(*stop)) {
                crew.stop(*stopping.insert(stop.signal()));
            }
            // The ranks come first, since mpirun would kill them within a second.
            if let Some(signal) =
                stopping.filter(|_| family.is_none() && crew.have_reached(Stage::Gone))
            {
                let plan = if crew.had_ranks {
                    self.job.stop.brief()
                } else {
                    self.job.stop
                };
                family = Some(Family::new(mark, plan.ladder(signal, uptime())));
            }
        }
    }

    /// Runs `command` on this machine, with this process's terminal. On each of the `watched` nodes, a supervisor
    /// tells that the node is there, and ends the command's MPI ranks on it if the job stops or its link is lost.
    pub async fn escort(&mut self, mut command: Command, watched: &[Part]) -> Attempt {
        let (mark, mut watched) = (
            format!("rollcall-{:032x}", fastrand::u128(..)),
            watched.to_vec(),
        );
        command.env(MARK, &mark);
        if !watched.is_empty() && watched.iter().all(|part| part.route != Route::Here) {
            watched.push(Part::new("this machine", Route::Here, Vec::new()));
        }
        let own = watched.len();
        let mut tally = Tally::new(
            watched
                .iter()
                .map(|part| &*part.name)
                .chain(["localhost"])
                .map(|name| (name, 1)),
        );
        let nodes = watched
            .iter()
            .map(|part| (part.route.clone(), Work::Watch(mark.clone())));
        let (mut crew, mut hopeless) = (
            Crew::assemble(&self.ssh, &self.job, &self.console, nodes),
            None,
        );
        if self.start(&mut crew, &mut tally).await {
            match spawn(command) {
                Ok(child) => {
                    self.attend(child, (own, &mark), &mut crew, &mut tally)
                        .await
                }
                Err(refusal) => {
                    hopeless = Some(Verdict::Hopeless(refusal.cause.exit_code()));
                    tally.on_refusal(own, &refusal);
                }
            }
        }
        let mut ranks = tally.reports();
        ranks.retain(|it| {
            it.rank as usize == own
                || matches!(it.outcome, Outcome::NodeLost | Outcome::NotLaunched)
        });
        Attempt {
            ranks,
            verdict: hopeless.unwrap_or_else(|| tally.verdict()),
            gone_by: crew.gone_by(),
        }
    }
}
