//! How a command can end badly, and the exit code of each way.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use rollcall_client::NoFit;
use rollcall_schemas::text::printable;

pub enum Failure {
    Io(io::Error),
    Usage(String),
    NoFit(NoFit),
    /// All has been said, and only this exit code is left.
    Told(u8),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (code, message) = match self {
            // The reader, such as `head`, has all that it wants.
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Told(code) => return ExitCode::from(code),
            Self::Io(error) => (1, error.to_string()),
            Self::Usage(message) => (2, message),
            Self::NoFit(no_fit) => (if no_fit.is_never() { 4 } else { 3 }, no_fit.to_string()),
        };
        let _ = writeln!(io::stderr(), "rollcall: {}", printable(&message));
        ExitCode::from(code)
    }
}
