//! How a job has ended.

use rollcall_launcher::{Attempt, RankReport, Verdict};
use rollcall_schemas::nodeset::fold;
use serde::Serialize;

use crate::error::Error;

/// The exit code for a failure that is not the job's.
const NOT_THE_JOBS: u8 = 125;

/// How a job has ended. As JSON, it is what `rollcall run --report` writes.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What became of the ranks of the last attempt.
    pub ranks: Vec<RankReport>,
    /// What `rollcall run` exits with.
    pub exit_code: u8,
    /// How often the job was placed.
    pub attempts: u32,
    /// Why the exit code is 125, unless that is the job's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ReportError>,
    /// Why the job, or its next attempt, got no placement.
    #[serde(skip)]
    pub unplaced: Option<Error>,
}

/// A failure that is not the job's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReportError {
    /// `usage`, `not_now`, `never`, `node_lost` or `fetch`.
    pub code: &'static str,
    /// The cause, for a person.
    pub message: String,
}

impl Report {
    /// The report of a job that was not tried, for a fault in the request or on this machine.
    pub fn of_usage(message: &str) -> Self {
        Self::of_error("usage", message.into())
    }

    /// Notes that some results are not where they were asked for. A failure of the job comes first.
    #[doc(hidden)]
    pub fn on_failed_fetch(&mut self) {
        if self.exit_code == 0 {
            let message = "some results are not where they were asked for".into();
            self.exit_code = NOT_THE_JOBS;
            self.error = Some(ReportError {
                code: "fetch",
                message,
            });
        }
    }

    fn of_error(code: &'static str, message: String) -> Self {
        Self {
            exit_code: NOT_THE_JOBS,
            error: Some(ReportError { code, message }),
            ..Self::default()
        }
    }

    pub(super) fn on_attempt(&mut self, attempt: Attempt) {
        self.on_verdict(&attempt.verdict);
        self.ranks = attempt.ranks;
        let code = match attempt.verdict {
            _ if self.exit_code != NOT_THE_JOBS => return,
            Verdict::NodesLost(_) | Verdict::NodesRefused(..) => "node_lost",
            Verdict::Hopeless(_) => "usage",
            _ => return,
        };
        let mut failed = self
            .ranks
            .iter()
            .filter(|rank| rank.code == Some(NOT_THE_JOBS));
        let nodes = fold(failed.clone().map(|rank| &*rank.node));
        let reason = failed.next().map_or("", |rank| &rank.reason);
        let message = format!("{nodes}: {reason}");
        self.error = Some(ReportError { code, message });
    }

    pub(super) fn on_verdict(&mut self, verdict: &Verdict) {
        self.exit_code = verdict.exit_code();
        self.error = None;
    }

    /// If an attempt has run, what ended that one stays the cause of the exit code.
    pub(super) fn on_unplaced(&mut self, error: Error) {
        if self.attempts == 0 {
            let code = match &error {
                Error::NoFit(no_fit) if !no_fit.rejected.is_empty() => no_fit.code(),
                Error::Outbid(_) => "not_now",
                _ => "usage",
            };
            *self = Self::of_error(code, error.to_string());
        }
        self.unplaced = Some(error);
    }
}
