//! A plain HTTP client, which sends exactly what it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::text::text_between;
use crate::waiting::PATIENCE;

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The status line and the headers, in lower case.
    pub head: String,
    /// The body.
    pub body: String,
}

/// The status code of a response that starts with `head`.
pub(crate) fn status_code(head: &str) -> u16 {
    head["HTTP/1.1 ".len()..][..3].parse().unwrap()
}

impl Response {
    /// Reads a response. One without a `Content-Length` is taken to have no body.
    pub fn read(stream: impl Read) -> Self {
        let mut reader = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let line_length = reader.read_line(&mut head).unwrap();
            assert!(line_length > 0, "no answer: {head}");
        }
        let head = head.to_lowercase();

        let length = match text_between(&head, "content-length:", "\n") {
            Some(value) => value.trim().parse().unwrap(),
            None => 0,
        };
        let mut body = String::new();
        reader.take(length).read_to_string(&mut body).unwrap();
        Self {
            status: status_code(&head),
            head,
            body,
        }
    }

    /// The body, parsed as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// Makes one request on a new connection.
///
/// `line` is a method and a path, such as `GET /metrics`. The `Host` header is `address`, unless
/// `headers` hold another.
pub fn request(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Response {
    let mut text = format!("{line} HTTP/1.1\r\n");
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        text += &format!("Host: {address}\r\n");
    }
    for header in headers {
        text += &format!("{header}\r\n");
    }
    text += &format!("Content-Length: {}\r\n\r\n{body}", body.len());

    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The server may refuse and close before the whole body has been sent.
    let _ = stream.write_all(text.as_bytes());
    Response::read(stream)
}
