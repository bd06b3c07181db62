//! The standard input and output of an agent.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::error::{SshError, last_line};
use crate::sharing::Seat;

/// How much of the end of standard error is kept.
const TAIL_BYTES: usize = 4096;

/// The standard input and output of an agent. When this is dropped, the agent's input ends.
#[derive(Debug)]
pub struct Channel {
    pub(crate) reader: BufReader<OwnedReadHalf>,
    pub(crate) writer: OwnedWriteHalf,
    child: Child,
    tail: Arc<Mutex<Vec<u8>>>,
    tailing: JoinHandle<()>,
    /// False for a child that must outlive us, to end a job's ranks.
    pub(crate) kills_child: bool,
    pub(crate) seat: Option<Seat>,
}

async fn keep_tail(stderr: Option<ChildStderr>, tail: Arc<Mutex<Vec<u8>>>) {
    let (Some(mut stderr), mut chunk) = (stderr, [0; 512]) else {
        return;
    };
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend_from_slice(&chunk[..count]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

/// In a session of its own, a child has no terminal to ask on, and does not get the signals of its keys.
#[allow(unsafe_code)]
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    // The thread that starts it may block every signal.
    let set_up = || {
        Ok(nix::sys::signal::SigSet::empty()
            .thread_set_mask()
            .and(nix::unistd::setsid())
            .map(drop)?)
    };
    // SAFETY: both calls are async-signal-safe, and allocate nothing.
    unsafe { command.pre_exec(set_up) }
}

impl Channel {
    pub(crate) fn spawn(mut command: Command) -> Result<Self, SshError> {
        let program = command.as_std().get_program().display().to_string();
        let mut start = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let (reader, writer) = UnixStream::from_std(ours)?.into_split();
            command
                .stdin(OwnedFd::from(theirs.try_clone()?))
                .stdout(OwnedFd::from(theirs));
            let mut child = detach(&mut command).stderr(Stdio::piped()).spawn()?;
            let tail = Arc::default();
            let tailing = tokio::spawn(keep_tail(child.stderr.take(), Arc::clone(&tail)));
            let reader = BufReader::with_capacity(512, reader);
            Ok(Self {
                reader,
                writer,
                child,
                tail,
                tailing,
                kills_child: true,
                seat: None,
            })
        };
        start().map_err(|cause: io::Error| {
            SshError::local(format_args!("cannot run {program}"), &cause)
        })
    }

    async fn ending(&mut self) -> (Option<i32>, String) {
        let status = timeout(Duration::from_secs(1), self.child.wait())
            .await
            .ok()
            .and_then(Result::ok);
        if !self.tailing.is_finished() {
            // A jump host's ssh may keep the pipe.
            let _ = timeout(Duration::from_millis(200), &mut self.tailing).await;
        }
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        (
            status.and_then(|status| status.code()),
            String::from_utf8_lossy(&tail).into_owned(),
        )
    }

    /// Why the channel ended before an agent ran.
    pub(crate) async fn failure(&mut self, chatter: &str) -> SshError {
        let (code, stderr) = self.ending().await;
        SshError::of_ending(code, &stderr, chatter)
    }

    /// The last line of standard error of a channel that has ended. It may say why.
    pub async fn last_words(&mut self) -> Option<String> {
        last_line(&self.ending().await.1)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.tailing.abort();
        if self.kills_child {
            let _ = self.child.start_kill();
        }
    }
}

impl AsyncRead for Channel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for Channel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
