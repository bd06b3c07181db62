//! How a job has ended.

use rollcall_launcher::{Attempt, RankReport, Verdict};
use rollcall_schemas::nodeset::fold;
use serde::Serialize;

use crate::Error;

/// The exit code for a failure that is not the job's.
const NOT_THE_JOBS: u8 = 125;

/// How a job has ended. As JSON, it is what `rollcall run --report` writes.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Those of the last attempt.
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
    /// `usage`, `not_now`, `never` or `node_lost`.
    pub code: &'static str,
    /// The same for a person.
    pub message: String,
}

impl Report {
    /// That of a job that was not tried, for a fault in the request or on this machine.
    pub fn of_usage(message: &str) -> Self {
        let error = Some(ReportError {
            code: "usage",
            message: message.into(),
        });
        Self {
            exit_code: NOT_THE_JOBS,
            error,
            ..Self::default()
        }
    }

    pub(super) fn on_attempt(&mut self, attempt: Attempt) {
        self.on_verdict(&attempt.verdict);
        let code = match attempt.verdict {
            Verdict::NodesLost(_) | Verdict::NodesRefused(..) => Some("node_lost"),
            Verdict::Hopeless(_) => Some("usage"),
            _ => None,
        };
        let failed = || {
            attempt
                .ranks
                .iter()
                .filter(|rank| rank.code == Some(NOT_THE_JOBS))
        };
        let reason = failed().next().map_or("", |rank| &rank.reason);
        let message = format!("{}: {reason}", fold(failed().map(|rank| &*rank.node)));
        self.error = code
            .filter(|_| self.exit_code == NOT_THE_JOBS)
            .map(|code| ReportError { code, message });
        self.ranks = attempt.ranks;
    }

    pub(super) fn on_verdict(&mut self, verdict: &Verdict) {
        (self.exit_code, self.error) = (verdict.exit_code(), None);
    }

    /// After an attempt, what has ended that one stays the cause.
    pub(super) fn on_unplaced(&mut self, error: Error) {
        if self.attempts == 0 {
            *self = Self::of_usage(&error.to_string());
            if let (Error::NoFit(no_fit), Some(own)) = (&error, &mut self.error)
                && !no_fit.rejected.is_empty()
            {
                own.code = no_fit.code();
            }
        }
        self.unplaced = Some(error);
    }
}
