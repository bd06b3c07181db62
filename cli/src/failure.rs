//! How a command can end badly, and the exit code of each way.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use rollcall_client::NoFit;
use rollcall_client::store::StoreError;

use crate::terminal::tell;

/// What a command that runs a job exits with for any failure of its own, since the lower codes are the job's.
pub const NOT_THE_JOBS: u8 = 125;

pub enum Failure {
    Io(io::Error),
    Failed(String),
    Usage(String),
    NoFit(Box<NoFit>),
    /// All has been said, and only this exit code is left.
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

impl Failure {
    pub fn report(self, runs_a_job: bool) -> ExitCode {
        let (code, message) = match self {
            // The reader, such as `head`, has all that it wants.
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Told(code) => return ExitCode::from(code),
            Self::Io(error) => (1, error.to_string()),
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::NoFit(no_fit) => (if no_fit.is_never() { 4 } else { 3 }, no_fit.to_string()),
        };
        tell(&[format!("rollcall: {message}")]);
        ExitCode::from(if runs_a_job { NOT_THE_JOBS } else { code })
    }
}
