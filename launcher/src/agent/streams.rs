//! The agent's ends of byte streams.
//!
//! A stream leads to a port or to a child. A read of the node that hangs, or a plug-in that
//! misbehaves, thus holds up no signal and is never taken for a part of a job.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rollcall_support::os::error_text;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::timeout;

use super::children::Children;
use super::link::{Notices, Replies};
use super::ports;
use crate::wire::stream::{self, Inbox, Pump, Service, StreamMessage};
use crate::wire::{HandleId, Reply};

const MAX_LINE_BYTES: u64 = 4096;
/// How long to wait for the end of a child's standard error, once its output has ended.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Streams {
    streams: HashMap<HandleId, Stream>,
    notices: Notices,
    children: Children,
}

/// An open stream. When this is dropped, the child's input ends, and so does the child.
struct Stream {
    inbox: Inbox,
    carrier: AbortHandle,
}

/// Our ends of a child's standard streams.
struct ChildStreams {
    input_and_output: UnixStream,
    stderr: pipe::Receiver,
}

impl Streams {
    pub(super) fn new(notices: Notices, children: Children) -> Self {
        Self {
            streams: HashMap::new(),
            notices,
            children,
        }
    }

    pub(super) fn has_open(&self) -> bool {
        let mut streams = self.streams.values();
        streams.any(|stream| !stream.carrier.is_finished())
    }

    pub(super) fn open(&mut self, id: HandleId, service: Service) {
        let replies = self.notices.about(id);
        let (inbox, pump) = stream::new_end();
        let carrier = match service {
            Service::Samples => self.carry_to_child("daemon", pump, replies),
            Service::Spool => self.carry_to_child("spool", pump, replies),
            Service::Keeper => self.carry_to_child("keeper", pump, replies),
            Service::Links => self.carry_to_child("links", pump, replies),
            Service::Port(port) => tokio::spawn(carry_to_port(port, pump, replies)),
        };
        self.streams
            .retain(|_, stream| !stream.carrier.is_finished());
        let carrier = carrier.abort_handle();
        self.streams.insert(id, Stream { inbox, carrier });
    }

    fn carry_to_child(&self, role: &str, pump: Pump, replies: Replies) -> JoinHandle<()> {
        let child = self.start_child(role);
        tokio::spawn(async move {
            match child {
                Ok(child) => carry(child, pump, replies).await,
                Err(error) => {
                    let reason = format!("its agent cannot start a child: {}", error_text(&error));
                    replies.finish_with(Reply::Failed(reason));
                }
            }
        })
    }

    pub(super) fn deliver(&mut self, id: HandleId, message: StreamMessage) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.inbox.deliver(message);
        }
    }

    pub(super) fn close(&mut self, id: HandleId) {
        self.streams.remove(&id);
    }

    pub(super) fn close_all(&mut self) {
        self.streams.clear();
    }

    fn start_child(&self, role: &str) -> io::Result<ChildStreams> {
        let (our_end, childs_end) = std::os::unix::net::UnixStream::pair()?;
        let (stderr, childs_stderr) = io::pipe()?;
        #[allow(clippy::zombie_processes, reason = "the agent reaps all its children")]
        let child = Command::new(std::env::current_exe()?)
            .arg0("rollcall")
            .args(["agent", role])
            .current_dir("/")
            .stdin(OwnedFd::from(childs_end.try_clone()?))
            .stdout(OwnedFd::from(childs_end))
            .stderr(Stdio::from(childs_stderr))
            .spawn()?;
        self.children.add(child.id() as i32);

        our_end.set_nonblocking(true)?;
        Ok(ChildStreams {
            input_and_output: UnixStream::from_std(our_end)?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.carrier.abort();
    }
}

/// Carries a stream until the child ends it. The child's last words may say why it did.
async fn carry(child: ChildStreams, pump: Pump, replies: Replies) {
    let last_words = tokio::spawn(last_line(child.stderr));
    let send = |message| replies.send(Reply::Stream(message));
    pump.run(child.input_and_output, send).await;
    match timeout(STDERR_TIMEOUT, last_words).await {
        Ok(Ok(Some(words))) => replies.finish_with(Reply::Failed(words)),
        _ => replies.finish_with(Reply::Stream(StreamMessage::End)),
    }
}

async fn carry_to_port(port: u16, pump: Pump, replies: Replies) {
    match ports::connect(port).await {
        Ok(socket) => {
            let send = |message| replies.send(Reply::Stream(message));
            pump.run_both_ways(socket, send).await;
            replies.send(Reply::Closed);
        }
        Err(error) => replies.finish_with(Reply::Failed(error_text(&error))),
    }
}

/// Reads `stderr` to its end, and gives its last line that is not blank.
async fn last_line(stderr: pipe::Receiver) -> Option<String> {
    let mut stderr = BufReader::new(stderr);
    let mut last = None;
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stderr).take(MAX_LINE_BYTES);
        if let Ok(0) | Err(_) = limited.read_until(b'\n', &mut line).await {
            return last;
        }
        if !line.trim_ascii().is_empty() {
            last = Some(String::from_utf8_lossy(line.trim_ascii()).into_owned());
        }
    }
}
