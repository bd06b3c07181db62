//! The end of a test that connects, sends and measures.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};

use super::protocol::{BUFFER_BYTES, DROP, ECHO, Token};
use super::socket::{limit_rate, tcp_info};
use crate::transfer::{Figures, LOSSY_FROM, Transfer};

/// The kernel repeats a lost SYN after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// Within this the kernel sends a lost packet three times more.
const ECHO_TIMEOUT: Duration = Duration::from_millis(1600);
const MOST_PINGS: usize = 101;
const FEWEST_PINGS: usize = 5;
const PINGING_TIME: Duration = Duration::from_millis(50);
/// TCP's slow start, and the burst that a shaper allows, are over by then on a local network.
const LEAST_WARM_UP: Duration = Duration::from_millis(150);
const WARM_UP_ROUND_TRIPS: u32 = 15;
const LONGEST_WARM_UP: Duration = Duration::from_secs(3);
const MEASURING_TIME: Duration = Duration::from_millis(500);
/// How often a write that waits returns, so that the time can be checked.
const WRITE_TIMEOUT: Duration = Duration::from_millis(10);
/// Fewer packets than this are sent again by chance.
const FEWEST_LOST_PACKETS: u32 = 3;
/// The MTUs that networks commonly have. A path that loses large packets is given the highest of
/// these that it carries.
const COMMON_MTUS: [u32; 12] = [
    576, 1280, 1400, 1420, 1450, 1480, 1492, 1500, 2044, 4092, 8192, 9000,
];

/// Why a node could not take its part in a test. The network is not to blame.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("it cannot send from {0}: {1}")]
    Bind(IpAddr, io::Error),
    #[error("{0}")]
    Socket(io::Error),
}

/// What ends a test early.
enum Obstacle {
    Network(io::Error),
    Own(SendError),
}

struct Sender {
    from: IpAddr,
    to: SocketAddr,
    token: Token,
    /// The largest segment to send, on a path that loses larger ones.
    segment_limit: Option<u32>,
}

/// What has arrived of a stream at full or limited speed.
struct Stream {
    bytes_per_s: f64,
    retransmitted: f64,
}

/// Tests the way from this node's address `from` to the [`Receiver`](super::Receiver) at `to`.
pub fn send(from: IpAddr, to: SocketAddr, token: Token) -> Result<Transfer, SendError> {
    let sender = Sender {
        from,
        to,
        token,
        segment_limit: None,
    };
    match sender.measure() {
        Ok(figures) => Ok(Transfer::Measured(figures)),
        Err(Obstacle::Network(error)) => Ok(Transfer::Blocked(in_words(&error))),
        Err(Obstacle::Own(error)) => Err(error),
    }
}

impl Sender {
    fn measure(mut self) -> Result<Figures, Obstacle> {
        let mut echoing = self.connect(ECHO)?;
        let round_trip = round_trip(&mut echoing).map_err(Obstacle::Network)?;

        let before = tcp_info(&echoing).map_err(Obstacle::own)?;
        let header_bytes = before.tcpi_pmtu.saturating_sub(before.tcpi_advmss);
        let agreed_mtu = before.tcpi_pmtu.min(before.tcpi_snd_mss + header_bytes);
        let carried_mtu = largest_echoed(&mut echoing, agreed_mtu, header_bytes);
        // A router may have told of a smaller MTU meanwhile.
        let told_mtu = tcp_info(&echoing).map_err(Obstacle::own)?.tcpi_pmtu;
        let is_black_hole = carried_mtu < agreed_mtu;
        if is_black_hole {
            self.segment_limit = Some(carried_mtu.saturating_sub(header_bytes));
        }

        let warm_up = (round_trip * WARM_UP_ROUND_TRIPS).clamp(LEAST_WARM_UP, LONGEST_WARM_UP);
        let full = self.stream(warm_up, None)?;
        // A full link drops packets by design, so only those count that a half-empty one loses.
        let mut loss = full.retransmitted;
        if loss >= LOSSY_FROM {
            loss = self
                .stream(Duration::ZERO, Some(full.bytes_per_s / 2.0))?
                .retransmitted;
        }
        Ok(Figures {
            bytes_per_s: full.bytes_per_s,
            latency_us: round_trip.as_secs_f64() * 1e6 / 2.0,
            retransmitted: full.retransmitted,
            loss,
            senders_mtu: before.tcpi_pmtu,
            path_mtu: carried_mtu.min(told_mtu),
            is_black_hole,
        })
    }

    /// Connects, and waits until the receiver has taken the token.
    fn connect(&self, mode: u8) -> Result<TcpStream, Obstacle> {
        let socket = Socket::new(Domain::for_address(self.to), Type::STREAM, None);
        let socket = socket.map_err(Obstacle::own)?;
        if let Err(error) = socket.bind(&SocketAddr::new(self.from, 0).into()) {
            return Err(Obstacle::Own(SendError::Bind(self.from, error)));
        }
        // With this, closing drops what is still queued, which would disturb the next test.
        socket
            .set_linger(Some(Duration::ZERO))
            .map_err(Obstacle::own)?;
        socket.set_tcp_nodelay(true).map_err(Obstacle::own)?;
        socket
            .set_read_timeout(Some(ECHO_TIMEOUT))
            .map_err(Obstacle::own)?;
        socket
            .set_write_timeout(Some(ECHO_TIMEOUT))
            .map_err(Obstacle::own)?;
        if let Some(bytes) = self.segment_limit {
            socket.set_tcp_mss(bytes).map_err(Obstacle::own)?;
        }

        let connected = socket.connect_timeout(&self.to.into(), CONNECT_TIMEOUT);
        connected.map_err(Obstacle::Network)?;
        let mut stream = TcpStream::from(socket);
        let greeting = [&self.token[..], &[mode]].concat();
        stream.write_all(&greeting).map_err(Obstacle::Network)?;
        stream.read_exact(&mut [0]).map_err(Obstacle::Network)?;
        Ok(stream)
    }

    /// Sends for a while, and counts what the receiver has acknowledged after the `warm_up`.
    fn stream(&self, warm_up: Duration, rate_limit: Option<f64>) -> Result<Stream, Obstacle> {
        let mut stream = self.connect(DROP)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_nodelay(false).map_err(Obstacle::own)?;
        socket
            .set_write_timeout(Some(WRITE_TIMEOUT))
            .map_err(Obstacle::own)?;
        if let Some(bytes_per_s) = rate_limit {
            limit_rate(&stream, (bytes_per_s as u32).max(1)).map_err(Obstacle::own)?;
        }

        let buffer = vec![0; BUFFER_BYTES];
        write_for(&mut stream, &buffer, warm_up).map_err(Obstacle::Network)?;
        let first = tcp_info(&stream).map_err(Obstacle::own)?;
        let start = Instant::now();
        write_for(&mut stream, &buffer, MEASURING_TIME).map_err(Obstacle::Network)?;
        let last = tcp_info(&stream).map_err(Obstacle::own)?;
        let seconds = start.elapsed().as_secs_f64();

        let sent = last
            .tcpi_data_segs_out
            .wrapping_sub(first.tcpi_data_segs_out);
        let resent = last
            .tcpi_total_retrans
            .wrapping_sub(first.tcpi_total_retrans);
        // A packet that has only come late is reported as a duplicate, and was not lost.
        let lost = resent.saturating_sub(last.tcpi_dsack_dups.wrapping_sub(first.tcpi_dsack_dups));
        Ok(Stream {
            bytes_per_s: (last.tcpi_bytes_acked - first.tcpi_bytes_acked) as f64 / seconds,
            retransmitted: match lost {
                ..FEWEST_LOST_PACKETS => 0.0,
                _ => f64::from(lost) / f64::from(sent.max(lost)),
            },
        })
    }
}

impl Obstacle {
    fn own(error: io::Error) -> Self {
        Self::Own(SendError::Socket(error))
    }
}

/// The median time that one byte takes there and back.
fn round_trip(stream: &mut TcpStream) -> io::Result<Duration> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < FEWEST_PINGS || times.len() < MOST_PINGS && start.elapsed() < PINGING_TIME {
        let sent_at = Instant::now();
        echo(stream, 1)?;
        times.push(sent_at.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

/// The largest packet, of at most `agreed_mtu`, that goes there and back. The sizes rise, so that only
/// one of them is waited for in vain.
fn largest_echoed(stream: &mut TcpStream, agreed_mtu: u32, header_bytes: u32) -> u32 {
    let smaller = COMMON_MTUS.into_iter().filter(|mtu| *mtu < agreed_mtu);
    let mut largest = COMMON_MTUS[0].min(agreed_mtu);
    for mtu in smaller.chain([agreed_mtu]) {
        if echo(stream, mtu.saturating_sub(header_bytes)).is_err() {
            break;
        }
        largest = mtu;
    }
    largest
}

fn echo(stream: &mut TcpStream, bytes: u32) -> io::Result<()> {
    let mut message = vec![0; bytes as usize];
    stream.write_all(&message)?;
    stream.read_exact(&mut message)
}

fn write_for(stream: &mut TcpStream, buffer: &[u8], time: Duration) -> io::Result<()> {
    let start = Instant::now();
    while start.elapsed() < time {
        if let Err(error) = stream.write(buffer)
            && !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        {
            return Err(error);
        }
    }
    Ok(())
}

fn in_words(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => "no answer".into(),
        ErrorKind::UnexpectedEof => "connection closed".into(),
        kind => kind.to_string(),
    }
}
