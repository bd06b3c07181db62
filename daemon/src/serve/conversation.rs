//! Carries a session of the text protocol over a byte stream.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use rollcall_schemas::frame;
use rollcall_schemas::model::{Document, ErrorReply};
use rollcall_tls::ServerStream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Join, Stdin, Stdout};
use tokio::net::TcpStream;
use tokio::time::{sleep_until, timeout};

use super::access::{Peer, Refusal};
use super::alarm::Alarm;
use super::http;
use super::outbox::Reply;
use super::session::{Action, ReplyStyle, Session};
use super::state::ServerState;
use crate::answer::Query;

/// This leaves room for a filter of several hundred names.
const MAX_LINE_BYTES: usize = 8192;
/// The most that is allocated ahead for a reply, however long the last one was.
const MAX_EXPECTED_REPLY_BYTES: usize = 16 << 10;
/// How often to check whether a watcher that has closed its sending side has gone altogether.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(60);
/// How long a refused client has to show that it speaks HTTP.
const FIRST_LINE_TIMEOUT: Duration = Duration::from_millis(200);

/// The byte stream to a client.
///
/// This is used as a trait object. With a type parameter, the program would have a copy of the
/// conversation and of the HTTP server for each kind of stream.
pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {
    /// The socket beneath the stream, if there is one.
    fn socket(&self) -> Option<&TcpStream>;
}

impl Stream for TcpStream {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Stream for ServerStream<'_> {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self.get_ref().0)
    }
}

impl Stream for Join<Stdin, Stdout> {
    fn socket(&self) -> Option<&TcpStream> {
        None
    }
}

/// Reads one client's lines and writes its replies.
pub(super) struct Conversation<'a> {
    server: &'a ServerState,
    peer: Peer,
    session: Session,
    stream: &'a mut dyn Stream,
    /// What the client has sent and the session has not seen yet.
    input: Vec<u8>,
    /// Whether the client has closed its sending side. It may still be watching.
    input_has_ended: bool,
    /// About how long the last sample's reply was.
    expected_reply_bytes: usize,
    alarm: Alarm,
}

/// What ends a wait for the client.
enum Event {
    /// A line of this many bytes starts the input.
    Line(usize),
    /// A watching client is due its next document.
    Tick,
    /// The client has nothing more to ask.
    End,
    LineTooLong,
    /// The client has been silent for this long, which is the limit.
    Idle(Duration),
}

impl<'a> Conversation<'a> {
    pub(super) fn new(server: &'a ServerState, stream: &'a mut dyn Stream, peer: Peer) -> Self {
        Self {
            server,
            peer,
            session: Session::new(),
            stream,
            input: Vec::new(),
            input_has_ended: false,
            expected_reply_bytes: 0,
            alarm: Alarm::default(),
        }
    }

    /// Serves the client until it is done. Commands are taken one at a time, so no work queues up.
    pub(super) async fn run(mut self) -> io::Result<()> {
        let mut event = self.next_event().await?;
        if http::is_request(&self.input) {
            return self.serve_http(None).await;
        }

        loop {
            let action = match event {
                Event::Line(length) => self.take_line(length),
                Event::Tick => self.session.on_tick(Instant::now()),
                Event::End => return Ok(()),
                Event::LineTooLong => return self.send(line_too_long()).await,
                Event::Idle(limit) => return self.send(idle_too_long(limit)).await,
            };
            match action {
                Action::Nothing => {}
                Action::Sample(query) => {
                    let settings = self.server.sampler.settings();
                    // The allow list may have changed since the client came.
                    if let Some(refusal) = self.peer.refusal(&settings) {
                        return self.send(refusal.into()).await;
                    }
                    if settings.align_watches {
                        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                        self.session.align(Instant::now(), since_epoch);
                    }
                    self.send_sample(query).await?;
                }
                Action::Reply(document) => self.send(*document).await?,
                Action::Close => return Ok(()),
            }

            // A client that sends commands in bulk takes its turn with the others.
            if !self.input.is_empty() {
                tokio::task::yield_now().await;
            }
            event = self.next_event().await?;
        }
    }

    /// Tells the client why it is not served. That is done in HTTP if it starts to speak HTTP.
    pub(super) async fn refuse(mut self, refusal: Refusal) -> io::Result<()> {
        let _ = timeout(FIRST_LINE_TIMEOUT, self.next_event()).await;
        if http::is_request(&self.input) {
            self.serve_http(Some(refusal)).await
        } else {
            self.send(refusal.into()).await
        }
    }

    async fn serve_http(&mut self, refusal: Option<Refusal>) -> io::Result<()> {
        // The box keeps hyper's large state out of the memory of every other connection.
        let stream = &mut *self.stream;
        Box::pin(http::serve(
            self.server,
            self.peer,
            refusal,
            &self.input,
            stream,
        ))
        .await
    }

    fn take_line(&mut self, length: usize) -> Action {
        let line = String::from_utf8_lossy(&self.input[..length]);
        let action = self.session.on_line(&line, Instant::now());
        self.input.drain(..length);
        action
    }

    async fn next_event(&mut self) -> io::Result<Event> {
        let waiting_since = Instant::now();
        loop {
            if let Some(event) = self.event_in_input() {
                return Ok(event);
            }

            let now = Instant::now();
            if let Some(due) = self.session.next_tick() {
                if due <= now {
                    return Ok(Event::Tick);
                }
                self.wait_for_tick(due, now).await?;
            } else if self.input_has_ended {
                return Ok(Event::End);
            } else {
                let idle_timeout = self.server.sampler.settings().idle_timeout;
                let deadline = waiting_since + idle_timeout;
                if deadline <= now {
                    return Ok(Event::Idle(idle_timeout));
                }
                self.wait_for_input(deadline).await?;
            }
        }
    }

    /// The event that the input holds already, if any.
    fn event_in_input(&self) -> Option<Event> {
        let newline = memchr::memchr(b'\n', &self.input);
        let length = newline.map_or(self.input.len(), |index| index + 1);
        if length > MAX_LINE_BYTES {
            return Some(Event::LineTooLong);
        }
        // The client's last line needs no newline.
        let is_whole = newline.is_some() || (self.input_has_ended && length > 0);
        is_whole.then_some(Event::Line(length))
    }

    /// Waits until the client sends more, or until `deadline`.
    async fn wait_for_input(&mut self, deadline: Instant) -> io::Result<()> {
        tokio::select! {
            biased;
            at_end = read_more(self.stream, &mut self.input) => self.input_has_ended = at_end?,
            () = sleep_until(deadline.into()) => {}
        }
        Ok(())
    }

    /// Waits until a watching client sends more, or until `due` at the latest.
    async fn wait_for_tick(&mut self, due: Instant, now: Instant) -> io::Result<()> {
        if self.input_has_ended {
            sleep_until(due.min(now + LIVENESS_INTERVAL).into()).await;
            // The socket has an error once a keep-alive probe has been refused.
            if let Some(socket) = self.stream.socket()
                && let Ok(Some(error)) = socket.take_error()
            {
                return Err(error);
            }
            return Ok(());
        }
        tokio::select! {
            biased;
            at_end = read_more(self.stream, &mut self.input) => self.input_has_ended = at_end?,
            () = self.alarm.sleep_until(due) => {}
        }
        Ok(())
    }

    async fn send_sample(&mut self, mut query: Query) -> io::Result<()> {
        let sampler = &self.server.sampler;
        self.peer.restrict(&mut query, &sampler.settings());
        sampler.prepare(&query).await;

        let outbox = &self.server.outbox;
        let style = self.session.start_reply();
        let reply = outbox.shared_or_rendered(&query, style, sampler.claims_digest(), || {
            render(sampler.compose(&query), style, self.expected_reply_bytes)
        });
        self.expected_reply_bytes = reply.bytes().len().min(MAX_EXPECTED_REPLY_BYTES);
        outbox.write(reply, &mut self.stream).await
    }

    async fn send(&mut self, document: Document) -> io::Result<()> {
        let reply = Reply::new(render(document, self.session.start_reply(), 0));
        self.server.outbox.write(reply, &mut self.stream).await
    }
}

/// Appends to `input` what the client sends next, and returns whether its input has ended instead.
async fn read_more(mut stream: &mut dyn Stream, input: &mut Vec<u8>) -> io::Result<bool> {
    input.reserve(256);
    let count = AsyncReadExt::read_buf(&mut stream, input).await?;
    Ok(count == 0)
}

/// The bytes of a reply. The buffer starts a little above `expected_bytes`, so it seldom grows.
fn render(mut document: Document, style: ReplyStyle, expected_bytes: usize) -> Vec<u8> {
    document.init = Some(u32::from(style.is_first));
    let mut bytes = Vec::with_capacity(expected_bytes + expected_bytes / 8 + 256);
    frame::write(&document, style.layout, &mut bytes);
    bytes
}

fn line_too_long() -> Document {
    let message = format!("a line may have at most {MAX_LINE_BYTES} bytes");
    ErrorReply::new("line_too_long", message).into()
}

fn idle_too_long(limit: Duration) -> Document {
    let message = format!("closed after {} s without a command", limit.as_secs_f64());
    ErrorReply::new("idle", message).into()
}
