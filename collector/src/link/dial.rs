//! Finds a host's addresses, and opens a TCP connection to one of them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::fault::LinkFault;
use crate::hosts::Host;

/// How long one address of a host has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Limits the threads that look up names.
static LOOKUPS: Semaphore = Semaphore::const_new(256);

/// The host's addresses, if they can be found by `deadline`.
pub(crate) async fn resolve(host: &Host, deadline: Instant) -> Result<Vec<SocketAddr>, LinkFault> {
    if let Ok(address) = host.address().parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, host.port())]);
    }
    let outcome = timeout_at(deadline, look_up(host)).await;
    outcome.unwrap_or(Err(LinkFault::SlowLookup))
}

/// Asks the system's resolver on a thread of its own. A look-up cannot be cancelled, and a runtime
/// that is dropped would wait for one that ran in its own pool.
async fn look_up(host: &Host) -> Result<Vec<SocketAddr>, LinkFault> {
    let permit = LOOKUPS.acquire().await;
    let name_and_port = (host.address().to_owned(), host.port());
    let (sender, answer) = oneshot::channel();
    std::thread::Builder::new()
        .name("lookup".into())
        .spawn(move || {
            let _ = sender.send(name_and_port.to_socket_addrs());
            drop(permit);
        })
        .map_err(LinkFault::Local)?;

    match answer.await.map_err(|_| LinkFault::SlowLookup)? {
        Ok(addresses) => Ok(addresses.collect()),
        // The resolver's own errors have no errno. One that has, such as EMFILE, is this machine's.
        Err(error) if error.raw_os_error().is_some() => Err(LinkFault::Local(error)),
        Err(error) => Err(LinkFault::Lookup(error)),
    }
}

/// Connects to the first of `addresses` that answers, in the manner of Happy Eyeballs (RFC 8305).
/// Each is tried once the one before has failed or has had its head start.
pub(super) async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, LinkFault> {
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut faults = Vec::new();
    loop {
        if let Some(address) = untried.next() {
            attempts.push(connect(*address));
        }
        let until_next_attempt = match untried.len() {
            0 => Duration::MAX,
            _ => HEAD_START,
        };
        match timeout(until_next_attempt, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(fault))) => faults.push(fault),
            Ok(None) => return Err(most_telling(faults)),
            Err(_head_start_is_over) => {}
        }
    }
}

async fn connect(address: SocketAddr) -> Result<TcpStream, LinkFault> {
    TcpStream::connect(address)
        .await
        .map_err(|error| LinkFault::of_connect(error, address.port()))
}

/// The fault to report for a host all of whose addresses have failed.
///
/// An address that we could not try leaves the question open, so that comes first. Next is a
/// refusal, which shows that the host is there. A fault of ours, such as having no IPv6, says
/// least.
fn most_telling(faults: Vec<LinkFault>) -> LinkFault {
    let rank = |fault: &LinkFault| match fault {
        _ if fault.is_out_of_descriptors() => 0,
        LinkFault::Refused(_) => 1,
        LinkFault::Unreachable(_) => 2,
        _ => 3,
    };
    let telling = faults.into_iter().min_by_key(rank);
    telling.unwrap_or(LinkFault::NoAddress)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_later_address_is_used_when_an_earlier_one_refuses() {
        let not_listening = TcpSocket::new_v4().unwrap();
        not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let refusing = not_listening.local_addr().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let accepting = listener.local_addr().unwrap();

        let stream = dial(&[refusing, accepting]).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), accepting);
        assert!(matches!(
            dial(&[refusing]).await,
            Err(LinkFault::Refused(_))
        ));
    }
}
