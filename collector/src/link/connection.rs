//! A connection to one daemon, by TCP, TLS or ssh: commands go out, and documents come in.

use std::net::SocketAddr;
use std::time::Duration;

use rollcall_schemas::frame;
use rollcall_schemas::model::Document;
use rollcall_ssh::Role;
use rollcall_support::text::excerpt;
use rollcall_tls::{ClientStream, TlsError, Trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::dial::dial;
use super::fault::LinkFault;
use crate::hosts::Host;
use crate::logins::AgentStream;
use crate::options::Options;

/// The size to which the buffer returns between replies. It holds a routine report.
const BUFFER_BYTES: usize = 2048;

/// A live view keeps a connection and a task for each node. So the large variants here are boxed,
/// and so are the futures below that are large and short-lived: a plain TCP node pays for neither.
enum Stream {
    Tcp(TcpStream),
    Tls(Box<TlsSession>),
    Ssh(Box<dyn AgentStream>),
}

struct TlsSession {
    stream: ClientStream,
    trust: Trust,
}

pub(crate) struct Connection {
    stream: Stream,
    /// What has been read and not yet parsed.
    buffer: Vec<u8>,
    /// The message of the last reply, if that was an error. It explains a close or a silence that
    /// follows it.
    last_error: Option<String>,
}

impl Connection {
    fn new(stream: Stream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            last_error: None,
        }
    }

    /// Starts a daemon on `host` through ssh. It lasts as long as the connection.
    pub(crate) async fn log_in(host: &Host, options: &Options) -> Result<Self, LinkFault> {
        let stream = match &options.logins {
            Some(logins) => logins.open(host).await?,
            None => Box::new(options.get_ssh().open(&host.target(), Role::Daemon).await?),
        };
        Ok(Self::new(Stream::Ssh(stream)))
    }

    /// The login to `host` that an earlier survey has left, if any.
    pub(crate) fn kept_login(host: &Host, options: &Options) -> Option<Self> {
        let stream = options.logins.as_ref()?.take(host)?;
        Some(Self::new(Stream::Ssh(stream)))
    }

    /// Leaves a login for the next survey, if `options` have a place for it, and closes any other
    /// connection. No reply may be under way.
    pub(crate) fn put_away(self, host: &Host, options: &Options) {
        if let Stream::Ssh(stream) = self.stream
            && let Some(logins) = &options.logins
        {
            logins.keep(host, stream);
        }
    }

    /// Connects to the daemon of `host`, which has these addresses.
    pub(crate) async fn open(
        host: &Host,
        addresses: &[SocketAddr],
        options: &Options,
        deadline: Instant,
    ) -> Result<Self, LinkFault> {
        let Ok(dialled) = timeout_at(deadline, dial(addresses)).await else {
            return Err(LinkFault::NoConnection {
                port: host.port(),
                waited: options.timeout,
            });
        };
        let tcp = dialled?;
        if !host.is_tls() {
            return Ok(Self::new(Stream::Tcp(tcp)));
        }

        let handshake = Box::pin(options.tls.connect(host.name(), tcp));
        let (stream, trust) = timeout_at(deadline, handshake)
            .await
            .map_err(|_| LinkFault::Silent(options.timeout))??;
        let session = Box::new(TlsSession { stream, trust });
        Ok(Self::new(Stream::Tls(session)))
    }

    /// Sends lines of the protocol. A failure shows at the next read, after whatever the node said
    /// before it closed the connection.
    pub(crate) async fn send(&mut self, commands: &str) {
        let bytes = commands.as_bytes();
        let _ = match &mut self.stream {
            Stream::Tcp(stream) => stream.write_all(bytes).await,
            Stream::Tls(session) => {
                let _ = session.stream.write_all(bytes).await;
                session.stream.flush().await
            }
            Stream::Ssh(channel) => {
                let _ = channel.write_all(bytes).await;
                channel.flush().await
            }
        };
    }

    /// The next document that is not an error. It is safe to cancel this and call it again.
    pub(crate) async fn receive(&mut self, max_bytes: usize) -> Result<Document, LinkFault> {
        loop {
            if let Some(document) = self.take_document(max_bytes)? {
                return Ok(document);
            }
            self.read_more().await?;
        }
    }

    /// The fault of a node that has said nothing more for `waited`.
    pub(crate) fn silence(&self, waited: Duration) -> LinkFault {
        if self.buffer.is_empty() {
            self.daemons_error().unwrap_or(LinkFault::Silent(waited))
        } else {
            LinkFault::Stalled
        }
    }

    /// Parses the whole replies in the buffer, up to the first that is not an error.
    fn take_document(&mut self, max_bytes: usize) -> Result<Option<Document>, LinkFault> {
        loop {
            if let Stream::Ssh(_) = self.stream {
                // A login script may have left a process behind that prints between replies.
                self.buffer.drain(..frame::start(&self.buffer));
            }
            let Some((body, rest)) = frame::split(&self.buffer, max_bytes)? else {
                return Ok(None);
            };
            let document = Document::from_xml(body)?;
            self.buffer.drain(..self.buffer.len() - rest.len());
            if self.buffer.is_empty() {
                self.buffer.shrink_to(BUFFER_BYTES);
            }
            let Some(error) = &document.error else {
                self.last_error = None;
                return Ok(Some(document));
            };
            self.last_error = Some(excerpt(error.message.trim(), 200));
        }
    }

    /// Adds at least one byte to the buffer, or says why none will come.
    async fn read_more(&mut self) -> Result<(), LinkFault> {
        self.buffer.reserve(BUFFER_BYTES);
        let read = match &mut self.stream {
            Stream::Tcp(stream) => stream.read_buf(&mut self.buffer).await,
            Stream::Tls(session) => {
                let read = session.stream.read_buf(&mut self.buffer).await;
                session.trust.renew(&session.stream)?;
                read
            }
            Stream::Ssh(channel) => channel.read_buf(&mut self.buffer).await,
        };
        if let Ok(1..) = read {
            return Ok(());
        }
        if let Err(error) = read
            && let Some(refusal) = TlsError::of(&error)
        {
            return Err(refusal.into());
        }
        Err(Box::pin(self.fault_after_close()).await)
    }

    /// The fault of a node that has closed the connection.
    async fn fault_after_close(&mut self) -> LinkFault {
        if !self.buffer.is_empty() {
            return LinkFault::CutOff;
        }
        if let Some(fault) = self.daemons_error() {
            return fault;
        }
        if let Stream::Ssh(channel) = &mut self.stream
            && let Some(words) = channel.last_words().await
        {
            return LinkFault::AgentEnded(words);
        }
        LinkFault::Closed
    }

    fn daemons_error(&self) -> Option<LinkFault> {
        self.last_error.clone().map(LinkFault::DaemonError)
    }
}
