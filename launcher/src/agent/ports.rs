//! The node's TCP ports: those that a job may take, and those that a caller is connected to.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use tokio::net::TcpStream;

/// The port that torch.distributed takes if it is given none.
const USUAL_PORT: u16 = 29500;
/// A server that listens on `localhost` may have taken either.
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// A TCP port that is free on this node now.
pub(super) fn free_port() -> u16 {
    let listener = TcpListener::bind("[::]:0").or_else(|_| TcpListener::bind("0.0.0.0:0"));
    let address = listener.and_then(|listener| listener.local_addr());
    address.map_or(USUAL_PORT, |address| address.port())
}

/// Whether no program would answer [`connect`].
pub(super) fn is_port_free(port: u16) -> bool {
    let is_taken = |address| {
        TcpListener::bind((address, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    !LOOPBACK.into_iter().any(is_taken)
}

/// Connects to a port on loopback. The error is that of IPv4, which every node has.
pub(super) async fn connect(port: u16) -> io::Result<TcpStream> {
    let [v4, v6] = LOOPBACK;
    let socket = match TcpStream::connect((v4, port)).await {
        Ok(socket) => socket,
        Err(error) => TcpStream::connect((v6, port)).await.or(Err(error))?,
    };
    socket.set_nodelay(true)?;
    Ok(socket)
}
