//! Leads a port on this machine's loopback to one on a job's node, over the job's own connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rollcall_launcher::{Cause, Part, Pool, Route};
use rollcall_support::os::error_text;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::event::{Event, Observer};

/// Further connections to one port wait until one of these has ended.
const MAX_CONNECTIONS: usize = 256;
/// The pause after a failure to accept, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A port on this machine, and the one on the node that it leads to. It is read from `8888` or
/// `9000:8888`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Forward {
    pub local: u16,
    pub remote: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error("expected a port from 1 to 65535, or the one here and the one there, as in 9000:8888")]
    Syntax,
    #[error(
        "port {0} is taken on this machine; -L OTHER:{1} leads another port here to {1} on the node"
    )]
    Taken(u16, u16),
    #[error("port {} cannot be opened on this machine: {}", .0, error_text(.1))]
    Closed(u16, io::Error),
}

impl FromStr for Forward {
    type Err = ForwardError;

    fn from_str(text: &str) -> Result<Self, ForwardError> {
        let port = |text: &str| match text.parse() {
            Ok(port @ 1..) => Ok(port),
            _ => Err(ForwardError::Syntax),
        };
        let (local, remote) = match text.split(':').collect::<Vec<_>>()[..] {
            [both] => (both, both),
            // The second form is ssh's.
            [local, remote] | [local, "localhost" | "127.0.0.1", remote] => (local, remote),
            _ => return Err(ForwardError::Syntax),
        };
        Ok(Self {
            local: port(local)?,
            remote: port(remote)?,
        })
    }
}

impl Forward {
    /// Fails if one of the ports could not be opened now, so that no job waits in vain.
    pub fn check_all(forwards: &[Self]) -> Result<(), ForwardError> {
        let listeners: Result<Vec<_>, _> =
            forwards.iter().map(|forward| forward.listen()).collect();
        listeners.map(drop)
    }

    /// A browser may take `localhost` for either address, so both must be ours.
    fn listen(self) -> Result<Vec<TcpListener>, ForwardError> {
        let bind = |address: IpAddr| {
            let listener = std::net::TcpListener::bind((address, self.local))?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let mut listeners = Vec::new();
        for address in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
            match bind(address) {
                Ok(listener) => listeners.push(listener),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    return Err(ForwardError::Taken(self.local, self.remote));
                }
                Err(_) if address.is_ipv6() => {}
                Err(error) => return Err(ForwardError::Closed(self.local, error)),
            }
        }
        Ok(listeners)
    }

    /// Forwards to the node of `part` for as long as `tasks` lives. If another program has the port
    /// there, the part is refused, since the user would talk to that one.
    pub(crate) async fn start(
        self,
        part: &mut Part,
        pool: &Pool,
        observer: &Observer,
        tasks: &mut JoinSet<()>,
    ) -> Result<(), ForwardError> {
        let Self { local, remote } = self;
        if pool.is_port_taken(part.route(), remote).await {
            let reason = format!(
                "port {remote} is taken there; give the job another, and name it with -L {local}:OTHER"
            );
            part.refuse(Cause::NoResources, reason);
            return Ok(());
        }
        // On this machine the job itself needs the port.
        if *part.route() != Route::Here || local != remote {
            let tunnel = Arc::new(Tunnel {
                pool: pool.clone(),
                node: part.name().into(),
                route: part.route().clone(),
                remote,
                observer: Arc::clone(observer),
                is_failing: AtomicBool::new(false),
            });
            for listener in self.listen()? {
                tasks.spawn(Arc::clone(&tunnel).serve(listener));
            }
        }
        let node = part.name();
        observer(Event::Forwarding {
            local,
            node,
            remote,
        });
        Ok(())
    }
}

struct Tunnel {
    pool: Pool,
    node: String,
    route: Route,
    remote: u16,
    observer: Observer,
    is_failing: AtomicBool,
}

impl Tunnel {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    match accepted {
                        Ok((socket, _)) => {
                            connections.spawn(Arc::clone(&self).carry(socket));
                        }
                        Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                    }
                }
            }
        }
    }

    async fn carry(self: Arc<Self>, socket: tokio::net::TcpStream) {
        let _ = socket.set_nodelay(true);
        let carried = self.pool.forward(&self.route, socket, self.remote).await;
        let was_failing = self.is_failing.swap(carried.is_err(), Ordering::Relaxed);
        if let Err(reason) = &carried
            && !was_failing
        {
            (self.observer)(Event::ForwardFailed {
                node: &self.node,
                remote: self.remote,
                reason,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forward_is_one_port_or_two_and_leads_only_to_the_nodes_loopback() {
        let read = |text: &str| text.parse::<Forward>().ok().map(|it| (it.local, it.remote));
        assert_eq!(read("8888"), Some((8888, 8888)));
        assert_eq!(read("9000:8888"), Some((9000, 8888)));
        assert_eq!(read("9000:localhost:8888"), Some((9000, 8888)));
        for text in ["", "0", "65536", "1:2:3", "9000:other:8888", "0.0.0.0:80"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
