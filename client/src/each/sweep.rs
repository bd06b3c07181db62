//! A sweep's list of values, and how it is worked off.

use std::path::PathBuf;

use super::values::Values;

const USUAL_RETRIES: u32 = 3;

/// The tasks of a sweep, and how they are worked off.
#[derive(Debug)]
pub struct Sweep {
    pub(super) values: Values,
    pub(super) most_running: Option<u32>,
    pub(super) logs: Option<PathBuf>,
    pub(super) resumes: bool,
    pub(super) retry: RetryRule,
}

/// Which attempts are followed by another.
#[derive(Debug)]
pub(super) struct RetryRule {
    pub(super) retries: u32,
    pub(super) codes: Vec<u8>,
}

impl Sweep {
    /// A sweep with a task for each entry of `values`.
    pub fn new(values: Values) -> Self {
        Self {
            values,
            most_running: None,
            logs: None,
            resumes: false,
            retry: RetryRule {
                retries: USUAL_RETRIES,
                codes: Vec::new(),
            },
        }
    }

    /// Runs at most this many tasks at a time. The default is as many as there is room for.
    pub fn jobs(mut self, most_running: u32) -> Self {
        self.most_running = Some(most_running.max(1));
        self
    }

    /// Writes the tasks' output and `tasks.jsonl` into this folder. The default is to print each
    /// line after its task's number.
    pub fn logs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.logs = Some(folder.into());
        self
    }

    /// Sets whether to skip the tasks that the folder of logs records as succeeded. Otherwise that
    /// folder must hold no logs.
    pub fn resume(mut self, resumes: bool) -> Self {
        self.resumes = resumes;
        self
    }

    /// Limits how often a task starts again after a lost node, or after a code of
    /// [`Sweep::retry_on`]. The default is 3.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retry.retries = retries;
        self
    }

    /// Also starts a task again that has failed with one of these exit codes.
    pub fn retry_on(mut self, codes: impl IntoIterator<Item = u8>) -> Self {
        self.retry.codes = codes.into_iter().collect();
        self
    }
}
