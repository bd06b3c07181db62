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

pub(crate) mod asking;
mod attempts;
mod grant;
mod mpi;
mod mpi_logins;
mod mpi_steps;
pub(crate) mod parts;
pub(crate) mod placer;
mod rank_gpus;
mod recovery;
mod report;
pub(crate) mod samples;
mod starting;

use std::io;
use std::process::Command;

// `rollcall alloc` keeps its hostfiles in one.
#[doc(hidden)]
pub use rollcall_launcher::ScratchDirectory;
pub use rollcall_launcher::{
    Attempt, Cause, Job, Launcher, Outcome, RankReport, Signal, SignalError, Signals, Verdict,
};
use rollcall_mapper::{Placement, Request};

use self::attempts::{Attempts, Starter};
pub use self::mpi::MpiCommand;
pub use self::rank_gpus::{RankGpus, RankGpusError};
pub use self::recovery::{NodeFailure, Recovery};
pub use self::report::{Report, ReportError};
use crate::client::Client;
use crate::store::Claim;

impl Client {
    /// Starts a process for each rank, and returns when the job has ended for good.
    ///
    /// No rank starts before each node has granted the job's claim, among all of its users. Ranks
    /// on this machine need no ssh, and inside a Slurm job the others are left to `srun`.
    pub async fn run(
        &self,
        request: &Request,
        launcher: &mut Launcher,
        recovery: &Recovery,
    ) -> Report {
        let attempts = Attempts::new(self, launcher, recovery, Starter::Agents);
        Box::pin(attempts.run(request)).await
    }

    /// As [`Client::run`], for a command on this machine that starts the ranks itself, such as
    /// mpirun. `command` makes it for each attempt.
    ///
    /// The job is claimed on each node that lets this user log in, and in the store for the rest.
    /// Only if `recovery` has a policy or retries does the loss of a node stop the job.
    pub async fn alloc(
        &self,
        request: &Request,
        launcher: &mut Launcher,
        recovery: &Recovery,
        mut command: impl FnMut(&Placement, &Claim, u32) -> io::Result<Command> + Send,
    ) -> Report {
        let attempts = Attempts::new(self, launcher, recovery, Starter::Command(&mut command));
        Box::pin(attempts.run(request)).await
    }
}
