//! Runs one of Slurm's commands, with a deadline.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rollcall_support::os::error_text;
use rollcall_support::text::excerpt;
use tokio::io::{AsyncRead, AsyncReadExt};

/// As long as Slurm's own `MessageTimeout`, by default.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// Why Slurm has given no answer. Each message names the command.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SlurmError {
    /// The command is not installed.
    #[error("{0} is not on the PATH")]
    NotInstalled(String),
    /// The command could not be run, or has failed.
    #[error("{program}: {message}")]
    Failed {
        /// The command's name.
        program: String,
        /// What the command or the system said.
        message: String,
    },
    /// The command took too long, and was ended.
    #[error("{program} did not end within {} s", timeout.as_secs())]
    Timeout {
        /// The command's name.
        program: String,
        /// How long it was given.
        timeout: Duration,
    },
}

impl SlurmError {
    pub(crate) fn failed(program: &str, message: &str) -> Self {
        Self::Failed {
            program: program.into(),
            message: excerpt(message, 200),
        }
    }
}

/// The standard output of `command`, if it succeeds within `timeout`.
pub(crate) async fn output_of(command: Command, timeout: Duration) -> Result<String, SlurmError> {
    let program = command.get_program().to_string_lossy().into_owned();
    match tokio::time::timeout(timeout, run(command)).await {
        Ok(Ok(Ended::Well(output))) => Ok(output),
        Ok(Ok(Ended::Badly(message))) => {
            let message = message.trim_start_matches(&format!("{program}: "));
            Err(SlurmError::failed(&program, message))
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            Err(SlurmError::NotInstalled(program))
        }
        Ok(Err(error)) => Err(SlurmError::failed(&program, &error_text(&error))),
        Err(_) => Err(SlurmError::Timeout { program, timeout }),
    }
}

enum Ended {
    /// This holds the output.
    Well(String),
    /// This holds the last line of the errors.
    Badly(String),
}

async fn run(command: Command) -> io::Result<Ended> {
    let mut child = tokio::process::Command::from(command)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (output, errors) =
        tokio::try_join!(text_of(child.stdout.take()), text_of(child.stderr.take()))?;
    let status = child.wait().await?;
    if status.success() {
        return Ok(Ended::Well(output));
    }
    Ok(Ended::Badly(match errors.trim().lines().last() {
        Some(line) => line.to_owned(),
        None => status.to_string(),
    }))
}

async fn text_of(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let mut limited = pipe.take(MAX_OUTPUT_BYTES + 1);
        limited.read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        let limit = MAX_OUTPUT_BYTES >> 20;
        return Err(io::Error::other(format!("it printed over {limit} MiB")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure(program: &str, script: &str, timeout_s: u64) -> String {
        let mut command = Command::new(program);
        command.args(["-c", script]);
        let outcome = output_of(command, Duration::from_secs(timeout_s)).await;
        outcome.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn a_failure_names_the_command_and_the_cause() {
        let script = "echo noise >&2; echo 'sh: no controller' >&2; exit 1";
        assert_eq!(failure("sh", script, 60).await, "sh: no controller");
        assert_eq!(
            failure("sh", "exec sleep 600", 1).await,
            "sh did not end within 1 s"
        );
        assert_eq!(
            failure("no-sinfo", "", 60).await,
            "no-sinfo is not on the PATH"
        );
    }
}
