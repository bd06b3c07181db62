//! Asks the nodes for the user's jobs, and words their states.

use rollcall_client::jobs::{ActionError, JobState, Jobs, NameError};
use rollcall_client::{Bytes, Client};
use rollcall_schemas::nodeset::fold_by;

use crate::failure::Failure;
use crate::terminal::tell;

/// How many reasons for unasked nodes are told.
const MAX_WARNINGS: usize = 20;

impl From<ActionError> for Failure {
    fn from(error: ActionError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The user's jobs. It warns of the machines that have not told theirs.
pub(super) async fn ask(client: &Client, counts_leftovers: bool) -> Result<Jobs, Failure> {
    let asked = client.jobs(counts_leftovers).await;
    let jobs = asked.map_err(|error| Failure::Failed(error.to_string()))?;
    let reasons = jobs
        .unasked
        .iter()
        .map(|machine| (&*machine.name, &machine.reason));
    for (names, reason) in fold_by(reasons).into_iter().take(MAX_WARNINGS) {
        tell(&[format!(
            "rollcall: jobs on {names} may be missing: {reason}"
        )]);
    }
    Ok(jobs)
}

/// Tells the state of the job with this id, and whether its log lacks anything.
pub(super) fn tell_state(id: &str, state: JobState) {
    let news = match state {
        JobState::Waiting => "waits".into(),
        JobState::Running => "runs".into(),
        JobState::Ended { exit_code, .. } => format!("has ended with exit code {exit_code}"),
        JobState::Lost => "is lost: its keeper was killed, or its machine has rebooted".into(),
        JobState::KeptElsewhere => "may go on: the machine that keeps it has not told".into(),
    };
    tell(&[format!("rollcall: job {id} {news}")]);
    if let JobState::Ended {
        unlogged_bytes: bytes @ 1..,
        ..
    } = state
    {
        tell(&[format!(
            "rollcall: {} of its output could not be written to its log",
            Bytes(bytes)
        )]);
    }
}
