//! The kinds of things that `record` has written down.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rollcall_testbed::{Response, request};
use serde::Deserialize;

use super::compare::{Comparison, Difference, Form};

/// One run of a released program.
#[derive(Debug, Clone, Deserialize)]
pub struct RecordedCommand {
    /// The program's name, and its arguments.
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub code: i32,
    /// The file that holds the output, if that is not standard output.
    pub file: Option<String>,
    pub form: Form,
    pub output: String,
}

/// One connection to a released daemon.
#[derive(Debug, Deserialize)]
pub struct Conversation {
    pub node: String,
    pub sent: String,
    /// The XML of each reply, without its frame.
    pub replies: Vec<String>,
}

/// One HTTP request to a released daemon or service, and its reply.
#[derive(Debug, Clone, Deserialize)]
pub struct Exchange {
    pub method: String,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub status: u16,
    pub content_type: String,
    pub form: Form,
    pub reply: String,
}

impl Exchange {
    /// The method and the target.
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.target)
    }

    /// Sends the recorded request to one of today's servers.
    pub fn send_to(&self, server: SocketAddr) -> Response {
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            // `request` adds a Host of its own unless it finds this spelling.
            let name = if name == "host" { "Host" } else { name };
            headers.push(format!("{name}: {value}"));
        }
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        request(server, &self.line(), &headers, &self.body)
    }

    /// Compares today's response with the recorded one.
    pub fn compare(&self, today: &Response) -> Result<(), Difference> {
        if today.status != self.status {
            return Err(Difference::new(
                "the status",
                self.status,
                format!("{today:?}"),
            ));
        }
        let content_type = format!("content-type: {}", self.content_type);
        if !today.head.contains(&content_type) {
            return Err(Difference::new(
                "the head",
                content_type,
                today.head.as_str(),
            ));
        }
        Comparison::default().outputs(self.form, &self.reply, &today.body)
    }
}
