//! A running `rollcall serve`.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use serde_json::Value;

use crate::{Response, Running, request, wait_for, wait_until};

/// A running `rollcall serve`. Dropping it kills it.
pub struct Served {
    /// Where it listens.
    pub address: SocketAddr,
    /// The same, for `--from`.
    pub url: String,
    /// Its process.
    pub process: Running,
}

/// For a program that cannot be given port 0.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Served {
    /// Starts `command`, on a free port unless it names one.
    pub fn start(command: &mut Command) -> Self {
        if command.get_args().all(|word| word != "--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let mut process = Running::start(command);
        let address = wait_for("the service", || {
            assert!(process.is_alive(), "{}", process.stderr());
            process
                .stderr()
                .split_once("listening on http")?
                .1
                .split_once("://")?
                .1
                .split_once('\n')?
                .0
                .parse()
                .ok()
        });
        Self {
            address,
            url: format!("http://{address}"),
            process,
        }
    }

    /// Asks without a token.
    pub fn ask(&self, line: &str, body: &str) -> Response {
        request(self.address, line, &[], body)
    }

    /// Each node's state.
    pub fn states(&self) -> Vec<String> {
        let nodes = self.ask("GET /v1/summary", "").json()["nodes"].take();
        nodes
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|node| node["state"].as_str().map(str::to_owned))
            .collect()
    }

    /// Waits until the nodes are in these states.
    #[track_caller]
    pub fn await_states(&self, expected: &[&str]) {
        wait_until(
            &format!("the states {:?}", &expected[..expected.len().min(9)]),
            || self.states() == expected,
        );
    }

    /// The value of a line of its `/metrics`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (text, start) = (
            self.ask("GET /metrics", "").body,
            format!("rollcall_{name} "),
        );
        text.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
            .unwrap_or_else(|| panic!("no {name}"))
    }

    /// The JSON of a path.
    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), "").json()
    }
}
