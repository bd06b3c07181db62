//! The flags for stopping and recovering a job.

use std::path::PathBuf;
use std::time::Duration;

use rollcall_client::extras::Forward;
use rollcall_client::run::{Job, NodeFailure, Recovery, Signal};
use rollcall_schemas::IdSet;
use rollcall_schemas::text::parse_duration;

use crate::choices::one_of;
use crate::durations;
use crate::placing::PlacingArgs;

pub const EXIT_CODES: &str = "Exit codes: the job's, or 128 + N after signal N; 124 its time ran \
    out, 125 bad usage, no placement or a lost node, 126 it cannot be run, 127 it was not found.";

const POLICIES: [(&str, NodeFailure); 3] = [
    ("abort", NodeFailure::Abort),
    ("shrink", NodeFailure::Shrink),
    ("replace", NodeFailure::Replace),
];

#[derive(clap::Args)]
pub struct StopArgs {
    /// Send this signal, such as USR1, and wait for the grace time before any stop
    #[arg(long, value_name = "SIGNAL")]
    checkpoint_signal: Option<Signal>,
    /// How long processes have after the first signal of a stop
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = durations::grace)]
    grace: Duration,
    /// How long processes outlive a silent link
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = durations::link_grace)]
    link_grace: Duration,
}

impl StopArgs {
    pub fn apply_to(&self, job: Job) -> Job {
        let job = job.grace(self.grace).link_grace(self.link_grace);
        match self.checkpoint_signal {
            Some(signal) => job.checkpoint_signal(signal),
            None => job,
        }
    }
}

#[derive(clap::Args)]
pub struct ForwardArgs {
    /// Lead this port on localhost to the job's node, as in 8888 or 9000:8888; may be repeated
    #[arg(short = 'L', long = "forward", value_name = "[HERE:]PORT")]
    pub forwards: Vec<Forward>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping and recovery")]
pub struct LaunchingArgs {
    /// Stop the job this long after its first start
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    #[command(flatten)]
    stop: StopArgs,
    /// End the job, or start it again smaller or at full size [default: abort; with --retries, replace]
    #[arg(long, value_name = "POLICY", value_parser = one_of(POLICIES.into()))]
    on_node_failure: Option<NodeFailure>,
    /// Start again at most N times after a node's fault [default: 3 if another flag asks for any]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000), allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Also start again if the job fails with one of these codes, such as 75,137-143
    #[arg(long, value_name = "CODES|any", value_parser = parse_exit_codes)]
    retry_on: Option<IdSet>,
    /// Write how each rank has ended, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
    #[command(flatten)]
    pub placing: PlacingArgs,
}

impl LaunchingArgs {
    /// Gives `job` the flags that say how it is stopped.
    pub(super) fn apply_to(&self, job: Job) -> Job {
        let job = self.stop.apply_to(job);
        match self.time_limit {
            Some(limit) => job.time_limit(limit),
            None => job,
        }
    }

    pub(super) fn recovery(&self) -> Recovery {
        let mut recovery = Recovery::default().fewest_ranks(self.placing.request.min());
        if let Some(policy) = self.on_node_failure {
            recovery = recovery.on_node_failure(policy);
        }
        if let Some(retries) = self.retries {
            recovery = recovery.retries(retries);
        }
        if let Some(codes) = &self.retry_on {
            recovery = recovery.retry_on(codes.iter().map(|code| code as u8));
        }
        recovery
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected exit codes from 1 to 255, such as 75,137-143, or 'any'")]
pub struct ExitCodesError;

pub fn parse_exit_codes(text: &str) -> Result<IdSet, ExitCodesError> {
    let failures = 1..=255;
    if text.eq_ignore_ascii_case("any") {
        return Ok(failures.collect());
    }
    let codes = IdSet::parse(text).ok_or(ExitCodesError)?;
    if codes.is_empty() || !codes.iter().all(|code| failures.contains(&code)) {
        return Err(ExitCodesError);
    }
    Ok(codes)
}
