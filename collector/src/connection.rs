//! A connection to one daemon, by TCP, TLS or ssh: commands out, documents in.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rollcall_schemas::frame;
use rollcall_schemas::model::Document;
use rollcall_ssh::{Channel, Role, Ssh};
use rollcall_support::text::excerpt;
use rollcall_tls::{ClientStream, TlsError, Trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::fault::Fault;
use crate::host::Host;
use crate::options::Options;

/// Holds a routine update.
const BUFFER_BYTES: usize = 2048;
/// How long one address of a host has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

static LOOKUPS: Semaphore = Semaphore::const_new(256);

enum Stream {
    Tcp(TcpStream),
    Tls(Box<(ClientStream, Trust)>),
    Ssh(Box<Channel>),
}

pub(crate) struct Connection {
    stream: Stream,
    buffer: Vec<u8>,
    /// The daemon's last complaint, which explains a close or a silence that follows it.
    complaint: Option<String>,
}

/// The host's addresses, by `deadline`.
pub(crate) async fn resolve(host: &Host, deadline: Instant) -> Result<Vec<SocketAddr>, Fault> {
    if let Ok(address) = host.name().parse::<IpAddr>() {
        return Ok(vec![(address, host.port()).into()]);
    }
    let lookup = async {
        let (permit, target) = (
            LOOKUPS.acquire().await,
            (host.name().to_owned(), host.port()),
        );
        let (send, answer) = oneshot::channel();
        // A look-up cannot be cancelled, and a runtime that is dropped would wait for one in its own pool.
        let look_up = move || {
            let _ = send.send(target.to_socket_addrs());
            drop(permit);
        };
        std::thread::Builder::new()
            .name("lookup".into())
            .spawn(look_up)
            .map_err(Fault::Local)?;
        match answer.await.map_err(|_| Fault::SlowLookup)? {
            Ok(addresses) => Ok(addresses.collect()),
            Err(error) if error.raw_os_error().is_some() => Err(Fault::Local(error)),
            Err(error) => Err(Fault::Lookup(
                error
                    .to_string()
                    .rsplit(": ")
                    .next()
                    .unwrap_or_default()
                    .to_lowercase(),
            )),
        }
    };
    timeout_at(deadline, lookup)
        .await
        .unwrap_or(Err(Fault::SlowLookup))
}

impl Connection {
    fn over(stream: Stream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            complaint: None,
        }
    }

    /// Starts a daemon on `host` that lasts as long as the connection.
    pub(crate) async fn log_in(host: &Host, ssh: &Ssh) -> Result<Self, Fault> {
        Ok(Self::over(Stream::Ssh(Box::new(
            ssh.open(&host.target(), Role::Daemon).await?,
        ))))
    }

    /// Connects to the daemon of `host`, which has these addresses.
    pub(crate) async fn open(
        host: &Host,
        addresses: &[SocketAddr],
        options: &Options,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let stream = timeout_at(deadline, Self::dial(addresses)).await;
        let stream = stream.map_err(|_| Fault::NoConnection(host.port(), options.timeout))??;
        if !host.is_tls() {
            return Ok(Self::over(Stream::Tcp(stream)));
        }
        let secure = timeout_at(
            deadline,
            Box::pin(options.certificates().connect(host.name(), stream)),
        )
        .await;
        Ok(Self::over(Stream::Tls(Box::new(
            secure.map_err(|_| Fault::Silent(options.timeout))??,
        ))))
    }

    /// Connects to the first of `addresses` that answers.
    async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, Fault> {
        let connect = async |address: SocketAddr| {
            TcpStream::connect(address)
                .await
                .map_err(|error| Fault::connecting(error, address.port()))
        };
        let (mut untried, mut attempts) = (addresses.iter().copied(), FuturesUnordered::new());
        let mut faults = Vec::new();
        loop {
            attempts.extend(untried.next().map(connect));
            let patience = if untried.len() > 0 {
                HEAD_START
            } else {
                Duration::MAX
            };
            match timeout(patience, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(fault))) => faults.push(fault),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        // An address that we could not try leaves the question open. Else a refusal says most: the host is
        // there. Having no IPv6 here says least.
        let telling = faults.into_iter().min_by_key(|fault| {
            (
                !fault.is_out_of_descriptors(),
                !matches!(fault, Fault::Refused(_)),
                fault.state(),
            )
        });
        Err(telling.unwrap_or_else(|| Fault::Lookup("it has no address".into())))
    }

    /// A failure to send shows at the next read, after whatever the node said before it closed.
    pub(crate) async fn send(&mut self, commands: &str) {
        let _ = match &mut self.stream {
            Stream::Tcp(stream) => stream.write_all(commands.as_bytes()).await,
            Stream::Tls(secure) => secure
                .0
                .write_all(commands.as_bytes())
                .await
                .and(secure.0.flush().await),
            Stream::Ssh(channel) => channel.write_all(commands.as_bytes()).await,
        };
    }

    /// The next document that is not an error. It can be cancelled and called again.
    pub(crate) async fn receive(&mut self, max_bytes: usize) -> Result<Document, Fault> {
        loop {
            if matches!(self.stream, Stream::Ssh(_)) {
                // A login script may have left something behind that prints.
                self.buffer.drain(..frame::start(&self.buffer));
            }
            if let Some((body, rest)) = frame::split(&self.buffer, max_bytes)? {
                let document = Document::from_xml(body)?;
                self.buffer.drain(..self.buffer.len() - rest.len());
                if self.buffer.is_empty() {
                    self.buffer.shrink_to(BUFFER_BYTES);
                }
                self.complaint = document
                    .error
                    .as_ref()
                    .map(|error| excerpt(error.message.trim(), 200));
                if self.complaint.is_none() {
                    return Ok(document);
                }
                continue;
            }
            self.buffer.reserve(BUFFER_BYTES);
            let read = match &mut self.stream {
                Stream::Tcp(stream) => stream.read_buf(&mut self.buffer).await,
                Stream::Tls(secure) => {
                    let (stream, trust) = &mut **secure;
                    let read = stream.read_buf(&mut self.buffer).await;
                    trust.renew(stream).map(|()| read)?
                }
                Stream::Ssh(channel) => channel.read_buf(&mut self.buffer).await,
            };
            if let Some(refusal) = read.as_ref().err().and_then(TlsError::of) {
                return Err(refusal.into());
            }
            if let Ok(0) | Err(_) = read {
                let words = match &mut self.stream {
                    Stream::Tcp(_) | Stream::Tls(_) => None,
                    Stream::Ssh(channel) => Box::pin(channel.last_words()).await,
                };
                return Err(self.explain(words.map_or(Fault::Closed, Fault::Ended), Fault::CutOff));
            }
        }
    }

    /// The fault of a node that has said nothing more for `waited`.
    pub(crate) fn silence(&self, waited: Duration) -> Fault {
        self.explain(Fault::Silent(waited), Fault::Stalled)
    }

    fn explain(&self, between_replies: Fault, in_mid_reply: Fault) -> Fault {
        match &self.complaint {
            _ if !self.buffer.is_empty() => in_mid_reply,
            Some(complaint) => Fault::Error(complaint.clone()),
            None => between_replies,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_later_address_is_used_when_an_earlier_one_refuses() {
        let refusing = TcpSocket::new_v4().unwrap();
        refusing.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [
            refusing.local_addr().unwrap(),
            listener.local_addr().unwrap(),
        ];
        assert_eq!(
            Connection::dial(&addresses)
                .await
                .unwrap()
                .peer_addr()
                .unwrap(),
            addresses[1]
        );
        assert!(matches!(
            Connection::dial(&addresses[..1]).await,
            Err(Fault::Refused(_))
        ));
    }
}
