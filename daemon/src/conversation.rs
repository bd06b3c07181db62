//! Carries a session over a byte stream.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use rollcall_schemas::frame;
use rollcall_schemas::model::{Document, ErrorReply};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{timeout, timeout_at};

use crate::sampler::{Query, Sampler};
use crate::session::{Action, Session};

/// Room for a filter of several hundred names.
const MAX_LINE_BYTES: usize = 8192;
/// How long a client may neither send a line nor watch.
const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// How long a client may take over one reply.
const WRITE_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Conversation<'a, R, W> {
    sampler: &'a Sampler,
    reached_at: Option<IpAddr>,
    session: Session,
    reader: R,
    writer: W,
    input: Vec<u8>,
    /// False once the client has closed its sending side.
    may_send_more: bool,
    output: Vec<u8>,
}

impl<'a, R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Conversation<'a, R, W> {
    pub(crate) fn new(sampler: &'a Sampler, reader: R, writer: W, reached_at: Option<IpAddr>) -> Self {
        let (input, output) = (Vec::new(), Vec::new());
        Self {
            sampler,
            reached_at,
            session: Session::new(),
            reader,
            writer,
            input,
            may_send_more: true,
            output,
        }
    }

    /// Serves the client until it is done. Commands are taken one at a time, so no work queues up.
    pub(crate) async fn run(mut self) -> io::Result<()> {
        loop {
            match self.next_action().await? {
                Ok(Action::Nothing) => {}
                Ok(Action::Sample(sections)) => {
                    let document =
                        self.sampler.answer(&Query { sections, reached_at: self.reached_at }).await;
                    self.reply(document).await?;
                }
                Ok(Action::Reply(document)) => self.reply(*document).await?,
                Ok(Action::Close) => return Ok(()),
                Err(refusal) => return self.reply(refusal.into()).await,
            }
            // A client that sends commands in bulk takes its turn with the others.
            if !self.input.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Tells the client why it is not served.
    pub(crate) async fn refuse(mut self, refusal: ErrorReply) -> io::Result<()> {
        self.reply(refusal.into()).await
    }

    async fn next_action(&mut self) -> io::Result<Result<Action, ErrorReply>> {
        let idle_at = Instant::now() + IDLE_LIMIT;
        loop {
            let now = Instant::now();
            let end = memchr::memchr(b'\n', &self.input).map(|newline| newline + 1);
            if end.unwrap_or(self.input.len()) > MAX_LINE_BYTES {
                let message = format!("a line may have at most {MAX_LINE_BYTES} bytes");
                return Ok(Err(ErrorReply::new("line_too_long", message)));
            }
            let unfinished = (!self.may_send_more && !self.input.is_empty()).then_some(self.input.len());
            if let Some(end) = end.or(unfinished) {
                let action = self.session.on_line(&String::from_utf8_lossy(&self.input[..end]), now);
                self.input.drain(..end);
                return Ok(Ok(action));
            }
            match self.session.next_tick() {
                Some(due) if due <= now => return Ok(Ok(self.session.on_tick(now))),
                Some(due) if !self.may_send_more => tokio::time::sleep_until(due.into()).await,
                None if !self.may_send_more => return Ok(Ok(Action::Close)),
                None if idle_at <= now => {
                    let message = format!("closed after {} s without a command", IDLE_LIMIT.as_secs());
                    return Ok(Err(ErrorReply::new("idle", message)));
                }
                due => {
                    self.input.reserve(256);
                    if let Ok(count) =
                        timeout_at(due.unwrap_or(idle_at).into(), self.reader.read_buf(&mut self.input)).await
                    {
                        self.may_send_more = count? > 0;
                    }
                }
            }
        }
    }

    async fn reply(&mut self, mut document: Document) -> io::Result<()> {
        let layout = self.session.stamp(&mut document);
        self.output.clear();
        frame::write(&document, layout, &mut self.output);
        // The sampler can reuse what no reply holds.
        drop(document);
        let write = async {
            self.writer.write_all(&self.output).await?;
            self.writer.flush().await
        };
        timeout(WRITE_LIMIT, write).await?
    }
}
