//! A real daemon on loopback, and a client that speaks to it by hand.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::Command;

use rollcall_schemas::model::Document;

use crate::{PATIENCE, Running, wait_for, wait_until};

/// A running `rollcalld`. Dropping it kills it.
pub struct Daemon {
    /// The process.
    pub process: Running,
    /// The first address that it listens on.
    pub address: SocketAddr,
}

impl Daemon {
    /// Starts `rollcalld` on a free port.
    pub fn start(rollcalld: &mut Command) -> Self {
        Self::start_as_given(rollcalld.args(["--listen", "127.0.0.1:0"]))
    }

    /// Starts `rollcalld`, and waits until it listens wherever its arguments say.
    pub fn start_as_given(rollcalld: &mut Command) -> Self {
        // The test's files are closed to other users.
        let mut process = Running::start(rollcalld.args(["--user", "root"]));
        let address = wait_for("the daemon to listen", || {
            assert!(process.is_alive(), "{}", process.stderr());
            process
                .stderr()
                .split_once("listening on ")?
                .1
                .split_once('\n')?
                .0
                .parse()
                .ok()
        });
        Self { process, address }
    }

    /// A new connection.
    pub fn connect(&self) -> Peer {
        Peer::new(TcpStream::connect(self.address).unwrap())
    }

    /// Waits until its log holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.process.stderr().contains(text));
    }

    /// The status code and the body of an HTTP request.
    pub fn get(&self, target: &str) -> (u16, String) {
        let reply = self
            .connect()
            .send(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            .rest();
        (
            reply["HTTP/1.1 ".len()..][..3].parse().unwrap(),
            reply.split_once("\r\n\r\n").unwrap().1.into(),
        )
    }

    /// The first reply to `commands`, on a new connection.
    pub fn ask(&self, commands: &str) -> Document {
        self.connect().send(commands).document()
    }
}

/// A client. It reads the framing by itself, so that it checks the product's.
pub struct Peer(BufReader<TcpStream>);

impl Peer {
    /// Speaks over `stream`.
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends these bytes.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Closes the sending side.
    pub fn stop_sending(&mut self) -> &mut Self {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// The XML of the next reply.
    pub fn reply(&mut self) -> String {
        let mut header = String::new();
        (0..2).for_each(|_| _ = self.0.read_line(&mut header).unwrap());
        let length = header
            .strip_prefix("Content-Length: ")
            .and_then(|rest| rest.strip_suffix("\n\n"));
        let mut body = vec![
            0;
            length
                .unwrap_or_else(|| panic!("bad header {header:?}"))
                .parse()
                .unwrap()
        ];
        self.0.read_exact(&mut body).unwrap();
        assert_eq!(body.last(), Some(&b'\n'));
        String::from_utf8(body).unwrap()
    }

    /// The next reply.
    pub fn document(&mut self) -> Document {
        Document::from_xml(self.reply().as_bytes()).unwrap()
    }

    /// All that comes until the daemon closes the connection.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8(bytes).unwrap()
    }
}
