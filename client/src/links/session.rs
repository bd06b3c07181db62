//! The caller's end of the talk with one node.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use rollcall_launcher::{Pool, Route, Service, StreamGuard};
use rollcall_links::Transfer;
use rollcall_links::probe::Token;
use rollcall_schemas::model::{Benchmark, Capability};
use rollcall_ssh::SshError;
use rollcall_support::text::excerpt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::protocol::{Answer, MAX_LINE_BYTES, Order};

/// Longer than a test takes on the worst path, and than a home that hangs is waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(35);

/// Why a node cannot take part. None of these is a finding on the network under test.
#[derive(Debug, thiserror::Error)]
pub(super) enum SessionError {
    #[error(transparent)]
    Login(#[from] SshError),
    #[error(transparent)]
    Own(#[from] io::Error),
    #[error("{}", excerpt(.0, 300))]
    Refused(String),
    #[error("its agent has not answered within {} s", ANSWER_TIMEOUT.as_secs())]
    Silent,
    #[error("its agent has ended: {}", .0.as_deref().unwrap_or("it did not say why"))]
    Ended(Option<String>),
    #[error("its agent's answer is not understood")]
    Garbled,
}

/// To drop this ends the node's part, with any test that it is in.
pub(super) struct Session {
    stream: BufReader<UnixStream>,
    guard: StreamGuard,
}

impl Session {
    pub(super) async fn open(pool: &Pool, route: &Route) -> Result<Self, SessionError> {
        let (ours, pools) = UnixStream::pair()?;
        Ok(Self {
            guard: pool.open_service(route, Service::Links, pools).await?,
            stream: BufReader::new(ours),
        })
    }

    pub(super) async fn describe(&mut self) -> Result<Capability, SessionError> {
        match self.ask(Order::Describe).await? {
            Answer::Described(capability) => Ok(*capability),
            _ => Err(SessionError::Garbled),
        }
    }

    /// Returns the port that the node listens on.
    pub(super) async fn listen(
        &mut self,
        address: SocketAddr,
        partner: IpAddr,
        token: Token,
    ) -> Result<u16, SessionError> {
        match self
            .ask(Order::Listen {
                address,
                partner,
                token,
            })
            .await?
        {
            Answer::Listening(port) => Ok(port),
            _ => Err(SessionError::Garbled),
        }
    }

    pub(super) async fn stop_listening(&mut self) -> Result<(), SessionError> {
        self.ask(Order::StopListening).await?;
        Ok(())
    }

    pub(super) async fn send(
        &mut self,
        from: IpAddr,
        to: SocketAddr,
        token: Token,
    ) -> Result<Transfer, SessionError> {
        match self.ask(Order::Send { from, to, token }).await? {
            Answer::Sent(Transfer::Blocked(words)) => Ok(Transfer::Blocked(excerpt(&words, 100))),
            Answer::Sent(transfer) => Ok(transfer),
            _ => Err(SessionError::Garbled),
        }
    }

    /// Returns the file that has the results.
    pub(super) async fn store(&mut self, results: Vec<Benchmark>) -> Result<PathBuf, SessionError> {
        match self.ask(Order::Store(results)).await? {
            Answer::Stored(path) => Ok(path),
            _ => Err(SessionError::Garbled),
        }
    }

    async fn ask(&mut self, order: Order) -> Result<Answer, SessionError> {
        let order = serde_json::to_string(&order).map_err(io::Error::other)? + "\n";
        let mut line = Vec::new();
        let exchange = async {
            self.stream.write_all(order.as_bytes()).await?;
            (&mut self.stream)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
        };
        match tokio::time::timeout(ANSWER_TIMEOUT, exchange).await {
            Ok(Ok(1..)) => {}
            Ok(_) => return Err(SessionError::Ended(self.guard.last_words())),
            Err(_) => return Err(SessionError::Silent),
        }
        match serde_json::from_slice(&line) {
            Ok(Answer::Failed(reason)) => Err(SessionError::Refused(reason)),
            Ok(answer) => Ok(answer),
            Err(_) => Err(SessionError::Garbled),
        }
    }
}
