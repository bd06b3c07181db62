//! What a child process printed, and the code that it exited with.

use std::fmt;

use rollcall_support::text::excerpt;

/// The outcome of a child that ended by itself.
#[derive(Debug)]
pub struct Exit {
    /// The exit code.
    pub code: i32,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
}

/// A child exited with a code that stands for a failure.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExitError {
    /// The exit code.
    pub code: i32,
    /// The child's own explanation, shortened and printable. It may be empty.
    pub message: String,
}

impl Exit {
    /// A child that printed `stdout`, and succeeded.
    #[cfg(test)]
    pub(crate) fn success(stdout: String) -> Self {
        Self {
            code: 0,
            stdout,
            stderr: String::new(),
        }
    }

    /// The first line of standard output, or else of standard error, to quote in a message.
    pub fn first_line(&self) -> String {
        excerpt(first_line_of([&self.stdout, &self.stderr]), 300)
    }

    /// The exit as a failure. The first line of standard error explains it, or else that of
    /// standard output.
    pub fn to_error(&self) -> ExitError {
        ExitError::new(self.code, first_line_of([&self.stderr, &self.stdout]))
    }
}

impl ExitError {
    /// A failure that this line of the child's output explains.
    pub fn new(code: i32, line: &str) -> Self {
        Self {
            code,
            message: excerpt(line, 200),
        }
    }
}

/// The first line that is not blank.
fn first_line_of(texts: [&str; 2]) -> &str {
    texts
        .into_iter()
        .flat_map(str::lines)
        .map(str::trim)
        .find(|line| !line.is_empty())
        .unwrap_or_default()
}

impl fmt::Display for ExitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it exited with code {}", self.code)?;
        if !self.message.is_empty() {
            write!(f, ": {}", self.message)?;
        }
        Ok(())
    }
}

impl std::error::Error for ExitError {}
