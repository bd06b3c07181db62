//! The standard input and output of an agent.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use nix::sys::signal::SigSet;
use rollcall_support::lock;
use rollcall_support::os::error_text;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::diagnosis::{diagnose, last_line};
use crate::error::{LocalError, SshError};
use crate::mux::{Session, SessionSettings};
use crate::sharing::SessionPermit;

/// How much of the end of standard error is kept.
const STDERR_TAIL_BYTES: usize = 4096;
/// How long a carrier has to exit after it has closed its output.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for the end of standard error, which a jump host's ssh may keep open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(200);

/// The standard input and output of an agent. When this is dropped, the agent's input ends.
#[derive(Debug)]
pub struct Channel {
    pub(crate) reader: BufReader<OwnedReadHalf>,
    pub(crate) writer: OwnedWriteHalf,
    carrier: Carrier,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    stderr_reader: JoinHandle<()>,
    /// It is false for a child that must outlive the channel, in order to end a job's ranks.
    pub(crate) kills_child_on_drop: bool,
    /// The channel's place on a shared connection, which it holds for as long as it lives.
    pub(crate) permit: Option<SessionPermit>,
}

/// What carries a channel's bytes to the agent and back.
#[derive(Debug)]
enum Carrier {
    /// ssh, a batch system's launcher, or the agent itself.
    Child(Child),
    /// A session on a shared connection, for which no ssh of ours runs.
    Session(Session),
}

/// The descriptors that a new channel keeps.
struct OurEnds {
    socket: UnixStream,
    stderr: pipe::Receiver,
}

/// The descriptors that a new channel gives to its carrier.
struct CarriersEnds {
    socket: OwnedFd,
    stderr: PipeWriter,
}

/// One socket carries both input and output, which costs fewer descriptors than two pipes.
fn make_ends() -> io::Result<(OurEnds, CarriersEnds)> {
    let (our_socket, carriers_socket) = std::os::unix::net::UnixStream::pair()?;
    our_socket.set_nonblocking(true)?;
    let (stderr_reader, stderr_writer) = io::pipe()?;
    let ours = OurEnds {
        socket: UnixStream::from_std(our_socket)?,
        stderr: pipe::Receiver::from_owned_fd(stderr_reader.into())?,
    };
    let carriers = CarriersEnds {
        socket: carriers_socket.into(),
        stderr: stderr_writer,
    };
    Ok((ours, carriers))
}

impl Channel {
    /// Starts `command` with its standard input and output on the channel.
    pub(crate) fn spawn(mut command: Command) -> Result<Self, LocalError> {
        Self::spawn_on_socket(&mut command).map_err(|cause| LocalError::CannotRun {
            program: command.as_std().get_program().into(),
            cause: error_text(&cause),
        })
    }

    fn spawn_on_socket(command: &mut Command) -> io::Result<Self> {
        let (ours, childs) = make_ends()?;
        let child = detach(command)
            .stdin(childs.socket.try_clone()?)
            .stdout(childs.socket)
            .stderr(childs.stderr)
            .spawn()?;
        Ok(Self::new(ours, Carrier::Child(child)))
    }

    /// Starts `remote_command` over a shared connection, with its standard input and output on the
    /// channel.
    pub(crate) async fn open_session(
        settings: &SessionSettings,
        remote_command: &str,
    ) -> io::Result<Self> {
        let (ours, masters) = make_ends()?;
        let socket = masters.socket.as_fd();
        let stdio = [socket, socket, masters.stderr.as_fd()];
        let session = Session::open(settings, remote_command, stdio).await?;
        Ok(Self::new(ours, Carrier::Session(session)))
    }

    fn new(ends: OurEnds, carrier: Carrier) -> Self {
        let (reader, writer) = ends.socket.into_split();
        let stderr_tail = Arc::default();
        let stderr_reader = tokio::spawn(keep_tail(ends.stderr, Arc::clone(&stderr_tail)));
        Self {
            reader: BufReader::with_capacity(512, reader),
            writer,
            carrier,
            stderr_tail,
            stderr_reader,
            kills_child_on_drop: true,
            permit: None,
        }
    }

    /// Copies of the descriptors that keep the channel open. A process that has them keeps it open
    /// after this one has been killed.
    #[doc(hidden)]
    pub fn duplicate_descriptors(&self) -> Result<Vec<OwnedFd>, SshError> {
        let mut descriptors = vec![self.writer.as_ref().as_fd()];
        if let Carrier::Session(session) = &self.carrier {
            descriptors.push(session.control.as_fd());
        }
        let copies = descriptors.iter().map(|it| it.try_clone_to_owned());
        let copies: io::Result<_> = copies.collect();
        copies.map_err(|cause| LocalError::NoDescriptor(error_text(&cause)).into())
    }

    /// The last line on standard error of a channel that has ended, which may say why it did.
    pub async fn last_words(&mut self) -> Option<String> {
        self.await_exit().await;
        last_line(&self.stderr().await)
    }

    /// Why the channel has ended before an agent ran. `last_output` is the last line that the
    /// node's login scripts printed.
    pub(crate) async fn failure(&mut self, last_output: &str) -> SshError {
        let exit_code = self.await_exit().await;
        diagnose(exit_code, &self.stderr().await, last_output)
    }

    /// The carrier's exit code, if it exits soon and not by a signal.
    async fn await_exit(&mut self) -> Option<i32> {
        match &mut self.carrier {
            Carrier::Child(child) => timeout(EXIT_TIMEOUT, child.wait()).await.ok()?.ok()?.code(),
            Carrier::Session(session) => timeout(EXIT_TIMEOUT, session.wait()).await.ok(),
        }
    }

    /// The end of what has been printed on standard error.
    async fn stderr(&mut self) -> String {
        if !self.stderr_reader.is_finished() {
            let _ = timeout(STDERR_TIMEOUT, &mut self.stderr_reader).await;
        }
        String::from_utf8_lossy(&lock(&self.stderr_tail)).into_owned()
    }
}

/// Reads `stderr` to its end, and keeps the last of it in `tail`.
async fn keep_tail(mut stderr: pipe::Receiver, tail: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = [0; 512];
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = lock(&tail);
        tail.extend_from_slice(&chunk[..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}

/// Makes `command` run in a session of its own. There it has no terminal on which to ask for a
/// password, and it does not get the signals of Ctrl-C and Ctrl-Z.
#[allow(unsafe_code)]
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    let in_child = || {
        // The child inherits the mask of the thread that starts it, which may block every signal.
        SigSet::empty().thread_set_mask()?;
        nix::unistd::setsid()?;
        Ok(())
    };
    // SAFETY: both calls are async-signal-safe, and allocate nothing.
    unsafe { command.pre_exec(in_child) }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.stderr_reader.abort();
        if self.kills_child_on_drop
            && let Carrier::Child(child) = &mut self.carrier
        {
            let _ = child.start_kill();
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
