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
    /// `None` if there is nothing to say.
    pub fn message(&self) -> Option<String> {
        match self {
            // The reader, such as `head`, has all that it wants.
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => None,
            Self::Told(_) => None,
            Self::Io(error) => Some(error.to_string()),
            Self::Failed(message) | Self::Usage(message) => Some(message.clone()),
            Self::NoFit(no_fit) => Some(no_fit.to_string()),
        }
    }

    pub fn exit_code(&self, runs_a_job: bool) -> u8 {
        match self {
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => 0,
            Self::Told(code) => *code,
            _ if runs_a_job => NOT_THE_JOBS,
            Self::Io(_) | Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::NoFit(no_fit) => {
                if no_fit.is_never() {
                    4
                } else {
                    3
                }
            }
        }
    }

    pub fn report(self, runs_a_job: bool) -> ExitCode {
        self.message()
            .into_iter()
            .for_each(|message| tell(&[format!("rollcall: {message}")]));
        self.exit_code(runs_a_job).into()
    }
}
