//! The end of a test that listens.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use super::protocol::{BUFFER_BYTES, ECHO, Token};

/// A connection that is silent for this long is closed.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// A sender needs four. The limit holds for all that come from the partner's address.
const MAX_CONNECTIONS: usize = 32;

/// Listens for one partner, until it is dropped.
pub struct Receiver {
    listener: Arc<TcpListener>,
    port: u16,
}

impl Receiver {
    /// Listens at `address`. A connection is closed at once unless it comes from `partner`, and is
    /// served only if it starts with `token`.
    pub fn start(address: SocketAddr, partner: IpAddr, token: Token) -> io::Result<Self> {
        let listener = Arc::new(TcpListener::bind(address)?);
        let port = listener.local_addr()?.port();
        let shared = Arc::clone(&listener);
        thread::Builder::new().spawn(move || {
            let connections = std::iter::from_fn(|| shared.accept().ok());
            let partners = connections.filter(|(_, peer)| peer.ip() == partner);
            for (stream, _) in partners.take(MAX_CONNECTIONS) {
                let _ = thread::Builder::new().spawn(move || serve(stream, token));
            }
        })?;
        Ok(Self { listener, port })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Receiver {
    /// On Linux this ends the listening at once, and makes the thread's `accept` fail.
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Read);
    }
}

fn serve(mut stream: TcpStream, token: Token) -> io::Result<()> {
    stream.set_read_timeout(Some(SILENCE_TIMEOUT))?;
    stream.set_write_timeout(Some(SILENCE_TIMEOUT))?;
    stream.set_nodelay(true)?;
    let mut greeting = [0; size_of::<Token>() + 1];
    stream.read_exact(&mut greeting)?;
    let [sent_token @ .., mode] = greeting;
    if sent_token != token {
        return Ok(());
    }
    stream.write_all(&[mode])?;

    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = stream.read(&mut buffer)? {
        if mode == ECHO {
            stream.write_all(&buffer[..count])?;
        }
    }
    Ok(())
}
