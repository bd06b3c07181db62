//! Runs a job: maps, claims, starts it, and starts it again if a node fails.
//!
//! ```no_run
//! use rollcall_client::run::{Job, Launcher, NodeFailure, Recovery, Signals};
//! use rollcall_client::{Client, Options, Request};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("ssh://gpu[01-12]".parse()?, Options::default());
//! let mut launcher = Launcher::new(Job::new(["python", "train.py"]), Signals::of_process()?)?;
//! let recovery = Recovery::default().on_node_failure(NodeFailure::Replace);
//! let report = client.run(&Request::new(4).gpus(1), &mut launcher, &recovery).await;
//! std::process::exit(report.exit_code.into())
//! # }
//! ```

mod mpi;
mod parts;
mod rank_gpus;
mod recovery;
mod report;

use std::convert::Infallible;
use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

pub use mpi::MpiCommand;
pub use rank_gpus::{RankGpus, RankGpusError};
pub use recovery::{NodeFailure, Recovery};
pub use report::{Report, ReportError};
pub use rollcall_launcher::{
    Attempt, Cause, Job, Launcher, Outcome, RankReport, Signal, SignalError, Signals, Verdict,
};
use rollcall_launcher::{Part, Route};
use rollcall_mapper::{Assignment, Placement, Request};

use crate::store::{Claim, Lease};
use crate::{Client, Event};

/// How long a later attempt waits for room at least, since a node may still be tidying up after the last.
const WAIT_AGAIN: Duration = Duration::from_secs(3);

/// Makes the command for an attempt of this number.
type Prepare<'a> = &'a mut (dyn FnMut(&Placement, &Claim, u32) -> io::Result<Command> + Send);

impl Client {
    /// Starts a process for each rank, and returns when the job has ended for good. Ranks on this machine need no
    /// ssh, and inside a Slurm job the others are left to `srun`.
    pub async fn run(
        &self,
        request: &Request,
        launcher: &mut Launcher,
        recovery: &Recovery,
    ) -> Report {
        self.clone()
            .attempts(request, launcher, recovery, None)
            .await
    }

    /// As [`Client::run`], for a command on this machine that starts the ranks itself, such as mpirun. `command` makes
    /// it for each attempt. Nodes are watched, through ssh, only if `recovery` has a policy or retries.
    pub async fn alloc(
        &self,
        request: &Request,
        launcher: &mut Launcher,
        recovery: &Recovery,
        mut command: impl FnMut(&Placement, &Claim, u32) -> io::Result<Command> + Send,
    ) -> Report {
        self.clone()
            .attempts(request, launcher, recovery, Some(&mut command))
            .await
    }

    async fn holding<T>(&self, claim: &Claim, work: impl Future<Output = T>) -> T {
        let hold = async {
            self.claims().hold(claim).await;
            self.notify(Event::ClaimLost);
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            outcome = work => outcome,
            never = hold => match never {},
        }
    }

    async fn attempt(
        &self,
        (placement, claim, number): (&Placement, &Claim, u32),
        launcher: &mut Launcher,
        recovery: &Recovery,
        command: &mut Option<Prepare<'_>>,
    ) -> io::Result<Attempt> {
        let route = |node: &Assignment| parts::route(&node.node, self.allocation());
        self.notify(Event::Placed(number, placement));
        let Some(command) = command else {
            if placement
                .nodes
                .iter()
                .any(|node| matches!(route(node), Route::Srun(_)))
            {
                self.notify(Event::LeftToSrun);
            }
            let parts = parts::of(
                placement,
                number,
                launcher.job().has_node_gpus(),
                self.allocation(),
            );
            return Ok(launcher.launch(&parts).await);
        };
        let watched = placement.nodes.iter().filter(|_| recovery.minds_nodes());
        let watched: Vec<_> = watched
            .map(|node| Part::new(&node.name, route(node), Vec::new()))
            .collect();
        Ok(launcher
            .escort(command(placement, claim, number)?, &watched)
            .await)
    }

    /// Gives the next request, once no rank of `attempt` can be left.
    async fn recover(
        &mut self,
        (request, placement, attempt): (&Request, &Placement, Attempt),
        launcher: &mut Launcher,
        recovery: &Recovery,
        report: &mut Report,
    ) -> Option<Request> {
        let at_fault = match &attempt.verdict {
            Verdict::NodesLost(names) | Verdict::NodesRefused(names, _) => &names[..],
            _ => &[],
        };
        let (failed, spared): (Vec<_>, Vec<_>) = placement
            .nodes
            .iter()
            .partition(|node| at_fault.contains(&node.name));
        let spared = spared.iter().map(|node| node.slots).sum();
        let next = recovery.next(request, &attempt.verdict, placement.ranks(), spared);
        let fence = attempt.gone_by.map_or(Duration::ZERO, |by| {
            by.saturating_duration_since(Instant::now())
        });
        report.on_attempt(attempt);
        let (number, most) = (report.attempts + 1, recovery.most_attempts());
        let next = next.filter(|_| number <= most && launcher.may_start_again())?;

        let aliases = failed
            .iter()
            .flat_map(|node| &node.node.aliases)
            .flat_map(|aliases| aliases.iter());
        let names = failed.iter().map(|node| &*node.node.name).chain(aliases);
        *self = self
            .clone()
            .exclude(names.filter_map(|name| name.parse().ok()).collect());
        self.wait = self.wait.max(WAIT_AGAIN);
        let pause = recovery::PAUSES.delay(report.attempts.saturating_sub(1));
        self.notify(Event::Retrying {
            number,
            most,
            pause: pause.max(fence),
            awaits_ranks: fence > pause,
        });
        let waited = launcher
            .meanwhile(tokio::time::sleep(pause.max(fence)))
            .await;
        waited
            .inspect_err(|verdict| report.on_verdict(verdict))
            .ok()
            .map(|()| next)
    }

    async fn attempts(
        mut self,
        request: &Request,
        launcher: &mut Launcher,
        recovery: &Recovery,
        mut command: Option<Prepare<'_>>,
    ) -> Report {
        launcher.use_ssh(self.current_options().get_ssh().clone());
        if recovery.most_attempts() > 1 {
            launcher.keep_input();
        }
        // Only the program: its arguments may hold secrets, and everyone can read the claims.
        let program = launcher
            .job()
            .command()
            .first()
            .cloned()
            .unwrap_or_default();
        let lease = Lease::for_a_job().note(&program.to_string_lossy());
        let (mut report, mut next, holder) =
            (Report::default(), Some(request.clone()), self.clone());
        while let Some(request) = next.take() {
            let placed = launcher
                .meanwhile(self.claim(&request, lease.clone()))
                .await;
            let placed = placed.inspect_err(|verdict| report.on_verdict(verdict));
            let Ok(Ok((placement, claim))) =
                placed.map(|placed| placed.map_err(|error| report.on_unplaced(error)))
            else {
                break;
            };
            report.attempts += 1;
            let work = async {
                match self
                    .attempt(
                        (&placement, &claim, report.attempts),
                        launcher,
                        recovery,
                        &mut command,
                    )
                    .await
                {
                    Ok(attempt) => {
                        self.notify(Event::Ended(&attempt));
                        next = self
                            .recover(
                                (&request, &placement, attempt),
                                launcher,
                                recovery,
                                &mut report,
                            )
                            .await;
                    }
                    Err(error) => report = Report::of_usage(&error.to_string()),
                }
            };
            holder.holding(&claim, work).await;
            if let Err(error) = self.claims().release(&claim.id).await {
                self.notify(Event::ClaimLeft(&error));
            }
        }
        report
    }
}
