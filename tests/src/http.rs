//! A plain HTTP client, which sends just what it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

/// An answer.
#[derive(Debug)]
pub struct Response {
    /// Its status code.
    pub status: u16,
    /// Its headers, in small letters.
    pub head: String,
    /// Its body.
    pub body: String,
}

impl Response {
    /// Reads one that states its length.
    pub fn read(stream: impl Read) -> Self {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(
                reader.read_line(&mut head).unwrap() > 0,
                "no answer: {head}"
            );
        }
        let head = head.to_lowercase();
        let length = head.split_once("content-length:").map_or(0, |(_, rest)| {
            rest.lines().next().unwrap().trim().parse().unwrap()
        });
        let mut body = String::new();
        reader.take(length).read_to_string(&mut body).unwrap();
        Self {
            status: head[9..12].parse().unwrap(),
            head,
            body,
        }
    }

    /// Its body, as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// `line` is a method and a path. Unless `headers` have a `Host`, that is the address.
pub fn request(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let host = if headers.iter().any(|header| header.starts_with("Host:")) {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    let headers: String = headers
        .iter()
        .map(|header| format!("{header}\r\n"))
        .collect();
    // A refusal may come before the body has gone.
    let _ = stream.write_all(
        format!(
            "{line} HTTP/1.1\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .as_bytes(),
    );
    Response::read(stream)
}
