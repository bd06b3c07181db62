//! Carries a session over a byte stream.

use std::io;
use std::time::{Duration, Instant};

use rollcall_schemas::model::{Document, ErrorReply};
use rollcall_schemas::{Layout, frame};
use rollcall_tls::ServerStream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Join, Stdin, Stdout};
use tokio::net::TcpStream;
use tokio::time::sleep_until;

use crate::answer::Query;
use crate::serve::access::Client;
use crate::serve::alarm::Alarm;
use crate::serve::backend::Backend;
use crate::serve::http;
use crate::serve::outbox::Reply;
use crate::serve::session::{Action, Session};

/// Room for a filter of several hundred names.
const MAX_LINE_BYTES: usize = 8192;
const MAX_EXPECTED_BYTES: usize = 16 << 10;
/// How often to look whether a watcher that has stopped sending has gone altogether.
const CHECK_EVERY: Duration = Duration::from_secs(60);

/// Not a type parameter, or each kind of stream would get its own copy of all this code.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {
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

pub(crate) struct Conversation<'a> {
    backend: &'a Backend,
    client: Client,
    session: Session,
    stream: &'a mut dyn Stream,
    input: Vec<u8>,
    /// False once the client has closed its sending side.
    may_send_more: bool,
    last_length: usize,
    alarm: Alarm,
}

/// What waiting for the client ended in.
enum Event {
    /// A line of this many bytes starts the input.
    Line(usize),
    Tick,
    End,
    Refusal(ErrorReply),
}

/// `expected` is about its length, so that it need not grow.
fn render(mut document: Document, init: u32, layout: Layout, expected: usize) -> Vec<u8> {
    document.init = Some(init);
    let mut bytes = Vec::with_capacity(expected + expected / 8 + 256);
    frame::write(&document, layout, &mut bytes);
    bytes
}

impl<'a> Conversation<'a> {
    pub(crate) fn new(backend: &'a Backend, stream: &'a mut dyn Stream, client: Client) -> Self {
        Self {
            backend,
            client,
            session: Session::new(),
            stream,
            input: Vec::new(),
            may_send_more: true,
            last_length: 0,
            alarm: Alarm::default(),
        }
    }

    /// Serves the client until it is done. Commands are taken one at a time, so no work queues up.
    pub(crate) async fn run(mut self) -> io::Result<()> {
        let mut event = self.next_event().await?;
        if http::is_request(&self.input) {
            return Box::pin(http::serve(
                self.backend,
                self.client,
                None,
                &self.input,
                self.stream,
            ))
            .await;
        }
        loop {
            let action = match event {
                Event::Line(length) => {
                    let action = self.session.on_line(
                        &String::from_utf8_lossy(&self.input[..length]),
                        Instant::now(),
                    );
                    self.input.drain(..length);
                    action
                }
                Event::Tick => self.session.on_tick(Instant::now()),
                Event::End => Action::Close,
                Event::Refusal(refusal) => return self.reply(refusal.into()).await,
            };
            match action {
                Action::Nothing => {}
                // The allow list may have changed since the client came.
                Action::Sample(query) => {
                    match self.client.refusal(&self.backend.sampler.settings()) {
                        Some(refusal) => return self.reply(refusal.into()).await,
                        None => self.answer(query).await?,
                    }
                }
                Action::Reply(document) => self.reply(*document).await?,
                Action::Close => return Ok(()),
            }
            // A client that sends commands in bulk takes its turn with the others.
            if !self.input.is_empty() {
                tokio::task::yield_now().await;
            }
            event = self.next_event().await?;
        }
    }

    /// Tells the client why it is not served: in HTTP, if it starts to speak that at once.
    pub(crate) async fn refuse(mut self, refusal: ErrorReply) -> io::Result<()> {
        let _ = tokio::time::timeout(Duration::from_millis(200), self.next_event()).await;
        if http::is_request(&self.input) {
            return Box::pin(http::serve(
                self.backend,
                self.client,
                Some(refusal),
                &self.input,
                self.stream,
            ))
            .await;
        }
        self.reply(refusal.into()).await
    }

    async fn next_event(&mut self) -> io::Result<Event> {
        let since = Instant::now();
        loop {
            let end = memchr::memchr(b'\n', &self.input).map(|newline| newline + 1);
            if end.unwrap_or(self.input.len()) > MAX_LINE_BYTES {
                let message = format!("a line may have at most {MAX_LINE_BYTES} bytes");
                return Ok(Event::Refusal(ErrorReply::new("line_too_long", message)));
            }
            let unfinished =
                (!self.may_send_more && !self.input.is_empty()).then_some(self.input.len());
            if let Some(length) = end.or(unfinished) {
                return Ok(Event::Line(length));
            }
            let now = Instant::now();
            let until = match self.session.next_tick() {
                Some(due) if due <= now => return Ok(Event::Tick),
                Some(due) => due,
                None if !self.may_send_more => return Ok(Event::End),
                None => since + self.backend.sampler.settings().idle_timeout,
            };
            if until <= now {
                let message = format!(
                    "closed after {} s without a command",
                    (until - since).as_secs_f64()
                );
                return Ok(Event::Refusal(ErrorReply::new("idle", message)));
            }
            if self.may_send_more {
                self.input.reserve(256);
                let is_watching = self.session.next_tick().is_some();
                tokio::select! {
                    biased;
                    count = self.stream.read_buf(&mut self.input) => self.may_send_more = count? > 0,
                    () = self.alarm.ring_at(until), if is_watching => {}
                    () = sleep_until(until.into()), if !is_watching => {}
                }
            } else {
                sleep_until(until.min(now + CHECK_EVERY).into()).await;
                // The socket has an error once a keep-alive probe has been refused.
                if let Some(Ok(Some(error))) = self.stream.socket().map(TcpStream::take_error) {
                    return Err(error);
                }
            }
        }
    }

    async fn answer(&mut self, query: Query) -> io::Result<()> {
        let Backend {
            sampler, outbox, ..
        } = self.backend;
        let query = self.client.asks(query, &sampler.settings());
        sampler.prepare(&query).await;
        let (init, layout) = self.session.next_reply();
        let reply = outbox.shared((query, init, layout), |(query, ..)| {
            render(sampler.compose(query), init, layout, self.last_length)
        });
        self.last_length = reply.bytes().len().min(MAX_EXPECTED_BYTES);
        outbox.write(reply, &mut self.stream).await
    }

    async fn reply(&mut self, document: Document) -> io::Result<()> {
        let (init, layout) = self.session.next_reply();
        self.backend
            .outbox
            .write(
                Reply::new(render(document, init, layout, 0)),
                &mut self.stream,
            )
            .await
    }
}
