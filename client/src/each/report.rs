//! How a sweep has ended.

use rollcall_launcher::{Launcher, Verdict};

use crate::error::Error;
use crate::sweep_event::{Progress, SetAside, TaskAttempt};

const SOME_FAILED: u8 = 1;
/// The exit code for a failure that is not a task's.
const NOT_THE_TASKS: u8 = 125;
const MAX_LISTED_FAILURES: usize = 1000;

/// How a sweep has ended.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SweepReport {
    /// What `rollcall each` exits with: 0 if all tasks have succeeded, 1 if some have failed, 125 if
    /// there is an `error`, and 128 + N after signal N.
    pub exit_code: u8,
    /// The numbers of tasks.
    pub progress: Progress,
    /// The last attempts of the tasks that have failed, in the order of the list. At most 1,000 are
    /// listed.
    pub failures: Vec<TaskAttempt>,
    /// The nodes and cards that the sweep has stopped using.
    pub set_aside: Vec<SetAside>,
    /// Why the sweep could not start, or could not go through its whole list.
    pub error: Option<Error>,
}

impl SweepReport {
    pub(super) fn of_error(error: Error) -> Self {
        let mut report = Self::default();
        report.on_error(error);
        report
    }

    pub(super) fn of_verdict(verdict: &Verdict) -> Self {
        Self {
            exit_code: verdict.exit_code(),
            ..Self::default()
        }
    }

    /// The first error holds, and the exit code of a signal stays.
    pub(super) fn on_error(&mut self, error: Error) {
        self.error.get_or_insert(error.into_public());
        self.exit_code = self.exit_code.max(NOT_THE_TASKS);
    }

    pub(super) fn on_failure(&mut self, attempt: &TaskAttempt) {
        self.progress.failed += 1;
        if self.failures.len() < MAX_LISTED_FAILURES {
            self.failures.push(attempt.clone());
        }
    }

    /// Takes back the failure of a task that runs again after all.
    pub(super) fn on_reprieve(&mut self, task: u64) {
        self.progress.failed -= 1;
        self.failures.retain(|attempt| attempt.task != task);
    }

    /// Waits until the tasks' output has been printed, and settles the exit code.
    pub(super) async fn after_printing(mut self, launcher: &mut Launcher) -> Self {
        let is_all_printed = launcher.flush().await;
        if let Some(cause) = launcher.output_failure() {
            // A closed pipe ends the sweep in the same way, but is no error.
            self.exit_code = 0;
            let cause = format!("the tasks' output could not be written: {cause}");
            self.on_error(Error::System(std::io::Error::other(cause)));
        }
        if self.progress.failed > 0 || !is_all_printed {
            self.exit_code = self.exit_code.max(SOME_FAILED);
        }
        self.failures.sort_by_key(|attempt| attempt.task);
        self
    }
}
