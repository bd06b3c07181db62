//! The caller's end of a byte stream.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use rollcall_support::text::excerpt;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;

use super::connection::{Connection, Handle};
use super::link::{HandleEvent, HandleKind};
use crate::wire::stream::{self, PIECE_BYTES, Pump, Service, StreamMessage};
use crate::wire::{Reply, Request};

/// A stream of bytes to and from a service on a node. To drop this closes it.
pub struct ByteStream {
    bytes: DuplexStream,
    guard: StreamGuard,
}

/// Keeps a stream open until this is dropped.
pub struct StreamGuard {
    last_words: Arc<OnceLock<String>>,
    handle: Handle,
}

impl ByteStream {
    pub(super) fn open(connection: &Connection, service: Service) -> Self {
        let (bytes, pumped_end) = tokio::io::duplex(PIECE_BYTES);
        let guard = StreamGuard::open(connection, service, pumped_end);
        Self { bytes, guard }
    }

    /// Why the stream has ended, if the node has said so or the connection was lost.
    pub fn last_words(&self) -> Option<String> {
        self.guard.last_words()
    }
}

impl StreamGuard {
    /// Opens a stream whose end on this machine is `local`.
    pub(super) fn open(
        connection: &Connection,
        service: Service,
        local: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> Self {
        let (guard, pump) = Self::with_pump(connection, service);
        let sender = guard.handle.sender();
        tokio::spawn(async move {
            let send = |message| sender.send(Request::Stream(message));
            pump.run(local, &send).await;
            send(StreamMessage::End);
        });
        guard
    }

    /// Joins `socket` to a port on the node, until both directions have ended. The error is why the
    /// node could not connect, or was lost.
    pub(super) async fn forward(
        connection: &Connection,
        socket: TcpStream,
        port: u16,
    ) -> Result<(), String> {
        let (guard, pump) = Self::with_pump(connection, Service::Port(port));
        let send = |message| guard.handle.send(Request::Stream(message));
        pump.run_both_ways(socket, send).await;
        guard.last_words().map_or(Ok(()), Err)
    }

    fn with_pump(connection: &Connection, service: Service) -> (Self, Pump) {
        let (mut inbox, pump) = stream::new_end();
        let last_words = Arc::new(OnceLock::new());
        let words = Arc::clone(&last_words);
        let on_event = move |event| match event {
            HandleEvent::Reply(Reply::Stream(message)) => inbox.deliver(message),
            HandleEvent::Reply(Reply::Failed(reason)) => {
                let _ = words.set(excerpt(&reason, 300));
            }
            HandleEvent::Lost(loss) => {
                let _ = words.set(loss.reason);
            }
            // The agent closes its streams when it leaves, without another word.
            HandleEvent::Leaving(loss) => {
                let _ = words.set(loss.reason);
                inbox.close();
            }
            _ => {}
        };
        let handle = connection.open(HandleKind::Passive, Request::OpenStream(service), on_event);
        (Self { last_words, handle }, pump)
    }

    /// Why the stream has ended, if the node has said so or the connection was lost.
    pub fn last_words(&self) -> Option<String> {
        self.last_words.get().cloned()
    }
}

impl AsyncRead for ByteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_read(context, buffer)
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.bytes).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_shutdown(context)
    }
}
