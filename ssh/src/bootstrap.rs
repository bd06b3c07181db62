//! The caller's side of the dialogue with `bootstrap.sh`.
//!
//! A node that has a Rollcall which fits says `ready`, and the agent takes over the channel. Any
//! other node says `bare`, is told the program's size, says `send`, gets the program, and then says
//! `ready`. While another node copies to a home that both share, it says `waiting`.
//!
//! To test a program doubles the cost of starting it. So a script that may trust an earlier copy
//! says `trying` and starts the copy untested, and the agent itself says `ready`.

use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use crate::agent::{PROTOCOL, Role};
use crate::binary::Binary;
use crate::channel::Channel;
use crate::diagnosis::{cause_in, quote};
use crate::error::{ConnectionError, LocalError, SoftwareError, SshError};
use crate::settings::{Copying, Ssh};

/// The script's own lines start with this, which sets them off from what login scripts print.
const MARK: &str = "@rollcall@ ";
const MAX_LINE_BYTES: u64 = 4096;
/// How long a copy, or the script after it, may stand still.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the script has to say why it has stopped taking the copy.
const EXCUSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the script starts an earlier copy without testing that it runs.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Trust {
    Trusting,
    Testing,
}

/// A line of the script's.
#[derive(Debug, PartialEq)]
pub(crate) enum Message {
    /// The agent starts.
    Ready,
    /// The script starts an earlier copy untested.
    Trying,
    /// Another node is copying the program to a home that this one shares.
    Waiting,
    /// The node has no Rollcall that fits. `system` is the output of `uname -sm`.
    Bare { system: String },
    /// The script reads the program into this directory.
    Send { directory: String },
    /// The script has given up.
    Failed(SoftwareError),
}

impl Message {
    /// Reads what follows the mark.
    fn parse(line: &str) -> Self {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match word {
            "ready" => Self::Ready,
            "trying" => Self::Trying,
            "waiting" => Self::Waiting,
            "bare" => Self::Bare {
                system: rest.into(),
            },
            "send" => Self::Send {
                directory: quote(rest),
            },
            "unwritable" => Self::Failed(SoftwareError::CacheUnwritable(cause_in(rest))),
            "unchecked" => Self::Failed(SoftwareError::NoSha256sum),
            "damaged" => Self::Failed(SoftwareError::WrongHash),
            "unfit" => Self::Failed(why_unfit(rest)),
            _ => Self::Failed(SoftwareError::DoesNotRun(cause_in(rest))),
        }
    }
}

/// Why the copy does not run, from what the node's shell or loader printed when it was tried.
fn why_unfit(output: &str) -> SoftwareError {
    let cause = cause_in(output);
    if output.contains("GLIBC_") {
        SoftwareError::OldGlibc
    } else if cause == "permission denied" {
        SoftwareError::CacheNoexec
    } else if cause.contains("not found") || cause.contains("no such file") {
        SoftwareError::MissingLibraries
    } else {
        SoftwareError::DoesNotRun(cause)
    }
}

/// The script on one line and without its comments, since tcsh takes no newline between quotes.
pub(crate) fn script() -> String {
    let mut script = String::new();
    for line in include_str!("bootstrap.sh").lines().map(str::trim) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        script.push_str(line);
        script.push_str(if line.ends_with(" do") { " " } else { "; " });
    }
    script
}

/// The script's `$0` and its arguments, none of which needs quotes.
pub(crate) async fn arguments(
    ssh: &Ssh,
    role: Role,
    trust: Trust,
) -> Result<Vec<String>, LocalError> {
    if let Some(cache) = &ssh.remote_cache
        && !is_plain_absolute_path(cache)
    {
        return Err(LocalError::BadRemoteCache);
    }
    // Failing to read our program is no error yet, since a node that has its own does not need it.
    let hash = ssh.binary().await.map_or("none", |binary| &binary.sha256);
    let trust = match trust {
        Trust::Trusting => "trusting",
        Trust::Testing => "testing",
    };
    let mut arguments = vec![
        "rollcall".to_owned(),
        trust.to_owned(),
        PROTOCOL.to_string(),
        role.subcommand().to_owned(),
        hash.to_owned(),
    ];
    arguments.extend(ssh.remote_cache.clone());
    Ok(arguments)
}

fn is_plain_absolute_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@".contains(c);
    path.starts_with('/') && path.chars().all(is_plain)
}

/// Waits for the script's first message, which shows that the login has worked.
///
/// That is [`Message::Trying`] only if the copy that was tried has ended without a word.
pub(crate) async fn greeting(channel: &mut Channel) -> Result<Message, SshError> {
    let mut last_output = String::new();
    match receive(&mut channel.reader, &mut last_output).await {
        Some(Message::Trying) => {
            let from_the_copy = receive(&mut channel.reader, &mut last_output).await;
            Ok(from_the_copy.unwrap_or(Message::Trying))
        }
        Some(message) => Ok(message),
        None => Err(channel.failure(&last_output).await),
    }
}

/// Answers the script, from its `greeting` on, until the agent runs.
pub(crate) async fn finish(
    ssh: &Ssh,
    host: &str,
    channel: &mut Channel,
    greeting: Message,
) -> Result<(), SshError> {
    let mut message = greeting;
    let mut last_output = String::new();
    loop {
        let to_copy = match message {
            Message::Ready => return Ok(()),
            Message::Failed(error) => return Err(error.into()),
            Message::Trying | Message::Waiting => None,
            Message::Bare { system } => {
                let size = format!("{}\n", binary_for(ssh, &system).await?.bytes);
                // A failed write shows at the next read, along with its cause.
                let _ = channel.writer.write_all(size.as_bytes()).await;
                None
            }
            Message::Send { directory } => Some(announce_copy(ssh, host, &directory).await?),
        };
        // The script may give up in mid-copy and read no more, so we listen while we send.
        let next = tokio::select! {
            next = receive(&mut channel.reader, &mut last_output) => next,
            () = copy_and_time_out(to_copy, &mut channel.writer) => {
                return Err(SshError::Unreachable(ConnectionError::CopyStalled));
            }
        };
        message = match next {
            Some(message) => message,
            None => return Err(channel.failure(&last_output).await),
        };
    }
}

/// The program to offer a node whose `uname -sm` says `system`, if it may have it and can run it.
async fn binary_for<'a>(ssh: &'a Ssh, system: &str) -> Result<&'a Binary, SshError> {
    let (kernel, architecture) = system.split_once(' ').unwrap_or((system, ""));
    if kernel != "Linux" {
        return Err(SoftwareError::NotLinux(quote(kernel)).into());
    }
    if !ssh.may_copy {
        return Err(SoftwareError::CopyForbidden.into());
    }
    let binary = ssh.binary().await?;
    if let Some(ours) = binary.architecture
        && !architecture.starts_with(ours)
    {
        let theirs = quote(architecture);
        return Err(SoftwareError::OtherArchitecture { theirs, ours }.into());
    }
    Ok(binary)
}

/// Tells the caller of the copy that a node has asked for, and gives the program to send.
async fn announce_copy<'a>(
    ssh: &'a Ssh,
    host: &str,
    directory: &str,
) -> Result<&'a Binary, SshError> {
    // A node could ask without having been offered a copy.
    if !ssh.may_copy {
        return Err(SoftwareError::CopyForbidden.into());
    }
    let binary = ssh.binary().await?;
    if let Some(announce) = &ssh.on_copy {
        announce(&Copying {
            host,
            directory,
            bytes: binary.bytes,
        });
    }
    Ok(binary)
}

/// Sends the program, if there is one to send, and returns when the script's answer is overdue.
async fn copy_and_time_out(binary: Option<&Binary>, node: impl AsyncWrite + Unpin) {
    let sent = match binary {
        Some(binary) => binary.send(node, STALL_TIMEOUT).await,
        None => Ok(()),
    };
    match sent {
        Ok(()) => sleep(STALL_TIMEOUT).await,
        Err(_) => sleep(EXCUSE_TIMEOUT).await,
    }
}

/// The script's next message, or `None` when the channel has ended.
///
/// It skips what login scripts print, and keeps the last such line in `last_output`, since that may
/// say why the login ends.
async fn receive(
    node: &mut (impl AsyncBufRead + Unpin),
    last_output: &mut String,
) -> Option<Message> {
    loop {
        let mut line = Vec::new();
        let read = node.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await;
        if let Ok(0) | Err(_) = read {
            return None;
        }
        let line = String::from_utf8_lossy(&line);
        if let Some(message) = line.trim_end().strip_prefix(MARK) {
            return Some(Message::parse(message));
        }
        if !line.trim().is_empty() {
            *last_output = line.into_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_holds_nothing_that_shells_read_differently() {
        assert!(!script().contains(['\'', '\\', '!', '\n']));
    }

    #[tokio::test]
    async fn an_agents_greeting_is_the_message_that_it_is_ready() {
        let mut input = crate::agent::GREETING.as_bytes();
        let message = receive(&mut input, &mut String::new()).await;
        assert_eq!(message, Some(Message::Ready));
    }

    #[tokio::test]
    async fn output_of_any_kind_is_skipped_and_nothing_after_the_message_is_taken() {
        let mut bytes = b"Welcome\n\xff\x00".to_vec();
        bytes.extend([b'x'; 10_000]);
        bytes.extend(b"no newline\n@rollcall@ bare Linux x86_64\nrest");

        let mut input = &bytes[..];
        let message = receive(&mut input, &mut String::new()).await;
        let system = "Linux x86_64".into();
        assert_eq!(message, Some(Message::Bare { system }));
        assert_eq!(input, b"rest");
    }
}
