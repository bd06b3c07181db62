//! What a report says of how a rank or a sweep's command has ended.

use rollcall_support::text::excerpt;

use super::outcome::{Cause, Ending, Outcome};

/// How much of a node's own words a report quotes.
const MAX_REASON_CHARS: usize = 600;

/// How a process has ended. The fields are those of a [`RankReport`](super::outcome::RankReport).
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ProcessResult {
    pub outcome: Outcome,
    pub code: Option<u8>,
    pub reason: String,
    pub cause: Option<Cause>,
    pub signal: Option<i32>,
}

impl ProcessResult {
    fn new(outcome: Outcome, code: Option<u8>, reason: String) -> Self {
        Self {
            outcome,
            code,
            reason,
            cause: None,
            signal: None,
        }
    }

    pub(crate) fn of_ending(ending: &Ending) -> Self {
        let code = Some(ending.exit_code());
        match ending {
            Ending::Exited(own_code) => {
                let reason = format!("ran and exited with code {own_code}");
                Self::new(Outcome::Exited, code, reason)
            }
            Ending::Aborted(own_code) => {
                let reason = format!("called MPI_Abort with code {own_code}");
                Self::new(Outcome::Exited, code, reason)
            }
            Ending::BrokeMpi(reason) => {
                Self::new(Outcome::Exited, code, excerpt(reason, MAX_REASON_CHARS))
            }
            Ending::Signalled(signal) => Self {
                signal: Some(signal.0),
                ..Self::new(Outcome::Signalled, code, format!("killed by {signal}"))
            },
            Ending::NotLaunched(refusal) => {
                let reason = format!(
                    "never started: {}",
                    excerpt(&refusal.reason, MAX_REASON_CHARS)
                );
                Self {
                    cause: Some(refusal.cause),
                    ..Self::new(Outcome::NotLaunched, code, reason)
                }
            }
        }
    }

    pub(crate) fn node_lost(reason: &str) -> Self {
        let reason = format!("node lost: {}", excerpt(reason, MAX_REASON_CHARS));
        Self::new(Outcome::NodeLost, Some(125), reason)
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(
            Outcome::TimedOut,
            Some(124),
            "stopped at the time limit".into(),
        )
    }

    pub(crate) fn cancelled(reason: String) -> Self {
        Self::new(Outcome::Cancelled, None, reason)
    }
}
