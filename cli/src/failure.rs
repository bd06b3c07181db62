//! How a command can end badly, and the exit code of each way.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use rollcall_client::NoFit;
use rollcall_client::config::ConfigError;
use rollcall_client::store::StoreError;

use crate::terminal::tell;

const FAILED: u8 = 1;
/// The exit code for a wrong flag, variable or config.
pub const BAD_USAGE: u8 = 2;
const DOES_NOT_FIT_NOW: u8 = 3;
const CAN_NEVER_FIT: u8 = 4;
/// A command that runs a job exits with this for any failure of its own, since the lower codes are
/// the job's.
pub const NOT_THE_JOBS: u8 = 125;

/// The end of a command that has not succeeded: what to tell the user, and which exit code to give.
pub enum Failure {
    /// Reading or writing failed on this machine.
    Io(io::Error),
    /// The command was right, and could not be carried out.
    Failed(String),
    /// A flag, a variable or the config is wrong.
    Usage(String),
    /// The job does not fit on the nodes.
    NoFit(Box<NoFit>),
    /// The user has been told everything, and only this exit code is left to give.
    Told(u8),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<ConfigError> for Failure {
    /// Names the flag of a wrong node set, which the library does not know.
    fn from(error: ConfigError) -> Self {
        if let ConfigError::Unreadable { cause, .. } = &error
            && cause.kind() == ErrorKind::TimedOut
        {
            return Self::Failed(error.to_string());
        }
        if let ConfigError::Slurm(_) = error {
            // The cause has been told.
            return Self::Failed("there are no hosts without Slurm's; -w names some".into());
        }
        Self::Usage(match error {
            ConfigError::Hosts(cause) => format!("--hosts: {cause}"),
            ConfigError::Excluded(cause) => format!("--exclude: {cause}"),
            other => other.to_string(),
        })
    }
}

impl Failure {
    /// What to tell the user, if anything.
    pub fn message(&self) -> Option<String> {
        match self {
            Self::Io(error) if is_closed_pipe(error) => None,
            Self::Told(_) => None,
            Self::Io(error) => Some(error.to_string()),
            Self::Failed(message) | Self::Usage(message) => Some(message.clone()),
            Self::NoFit(no_fit) => Some(no_fit.to_string()),
        }
    }

    pub fn exit_code(&self, runs_a_job: bool) -> u8 {
        match self {
            Self::Io(error) if is_closed_pipe(error) => 0,
            Self::Told(code) => *code,
            _ if runs_a_job => NOT_THE_JOBS,
            Self::Io(_) | Self::Failed(_) => FAILED,
            Self::Usage(_) => BAD_USAGE,
            Self::NoFit(no_fit) if no_fit.is_never() => CAN_NEVER_FIT,
            Self::NoFit(_) => DOES_NOT_FIT_NOW,
        }
    }

    /// Prints the message on standard error, and gives the exit code.
    pub fn report(self, runs_a_job: bool) -> ExitCode {
        if let Some(message) = self.message() {
            tell(&[format!("rollcall: {message}")]);
        }
        self.exit_code(runs_a_job).into()
    }
}

/// A closed pipe is no failure: its reader, such as `head`, has all that it wants.
fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe
}
