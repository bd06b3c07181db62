//! A real daemon on loopback, and a client that shares no code with the product's.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::Command;

use rollcall_schemas::model::Document;

use crate::http::status_code;
use crate::process::Running;
use crate::text::{number_after, text_between};
use crate::waiting::{PATIENCE, wait_for, wait_until};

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
        // The daemon must not become another user, to whom the test's files are closed.
        let mut process = Running::start(rollcalld.args(["--user", "root"]));
        let address = wait_for("the daemon to listen", || {
            process.assert_alive();
            let log = process.stderr();
            text_between(&log, "listening on ", "\n")?.parse().ok()
        });
        Self { process, address }
    }

    /// Opens a new connection.
    pub fn connect(&self) -> Peer {
        Peer::new(TcpStream::connect(self.address).unwrap())
    }

    /// Waits until the daemon's log holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.process.stderr().contains(text));
    }

    /// Makes an HTTP request, and returns the status code and the body of the response.
    pub fn get(&self, target: &str) -> (u16, String) {
        let request =
            format!("GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        let response = self.connect().send(request).rest();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (status_code(head), body.to_owned())
    }

    /// Sends `commands` on a new connection, and returns the first reply.
    pub fn ask(&self, commands: &str) -> Document {
        self.connect().send(commands).document()
    }
}

/// A client of the daemon. It parses the framing by itself, and so checks the product's framing.
pub struct Peer(BufReader<TcpStream>);

impl Peer {
    /// Reads one HTTP response from a connection that may stay open, and returns its head and body.
    pub fn http_response(&mut self) -> (String, String) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(
                self.0.read_line(&mut head).unwrap(),
                0,
                "closed after {head:?}"
            );
        }
        let length = number_after(&head, "content-length:").unwrap();
        let mut body = vec![0; length as usize];
        self.0.read_exact(&mut body).unwrap();
        (head, String::from_utf8(body).unwrap())
    }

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

    /// Reads the next reply, and returns its XML.
    pub fn reply(&mut self) -> String {
        // The header is one line with the length, and one empty line.
        let mut header = String::new();
        self.0.read_line(&mut header).unwrap();
        self.0.read_line(&mut header).unwrap();
        let length = header
            .strip_prefix("Content-Length: ")
            .and_then(|rest| rest.strip_suffix("\n\n"))
            .unwrap_or_else(|| panic!("bad header {header:?}"));

        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        assert_eq!(body.last(), Some(&b'\n'));
        String::from_utf8(body).unwrap()
    }

    /// Reads and parses the next reply.
    pub fn document(&mut self) -> Document {
        Document::from_xml(self.reply().as_bytes()).unwrap()
    }

    /// Reads all that comes until the daemon closes the connection.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8(bytes).unwrap()
    }
}
