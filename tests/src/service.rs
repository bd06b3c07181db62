//! A running `rollcall serve`.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use serde_json::Value;

use crate::http::{Response, request};
use crate::process::Running;
use crate::text::text_between;
use crate::waiting::{wait_for, wait_until};

/// A running `rollcall serve`. Dropping it kills it.
pub struct Served {
    /// Where it listens.
    pub address: SocketAddr,
    /// The address as a URL, for `--from`.
    pub url: String,
    /// Its process.
    pub process: Running,
}

/// A port on loopback that was free a moment ago, for a program that cannot be given port 0.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

impl Served {
    /// Starts `command`, on a free port unless it names one.
    pub fn start(command: &mut Command) -> Self {
        if command.get_args().all(|word| word != "--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let mut process = Running::start(command);
        let address = wait_for("the service", || {
            process.assert_alive();
            let log = process.stderr();
            // The scheme is `http` or `https`.
            let rest_of_url = text_between(&log, "listening on http", "\n")?;
            let (_, address) = rest_of_url.split_once("://")?;
            address.parse().ok()
        });
        Self {
            address,
            url: format!("http://{address}"),
            process,
        }
    }

    /// Makes a request without a token. `line` is a method and a path.
    pub fn ask(&self, line: &str, body: &str) -> Response {
        request(self.address, line, &[], body)
    }

    /// Fetches the JSON at a path.
    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), "").json()
    }

    /// The state of each node. The list is empty while the service has no view.
    pub fn states(&self) -> Vec<String> {
        let summary = self.get("/v1/summary");
        let Some(nodes) = summary["nodes"].as_array() else {
            return Vec::new();
        };
        nodes
            .iter()
            .filter_map(|node| node["state"].as_str())
            .map(str::to_owned)
            .collect()
    }

    /// Waits until the nodes are in these states.
    #[track_caller]
    pub fn await_states(&self, expected: &[&str]) {
        let first_few = &expected[..expected.len().min(9)];
        let what = format!("the states {first_few:?}");
        wait_until(&what, || self.states() == expected);
    }

    /// The value of a line of `/metrics`. `name` has the labels, but not the prefix `rollcall_`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let metrics = self.ask("GET /metrics", "").body;
        let prefix = format!("rollcall_{name} ");
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
            .unwrap_or_else(|| panic!("no {name}"))
    }

    /// How many nodes are up, by the service's metrics.
    #[track_caller]
    pub fn nodes_up(&self) -> usize {
        self.metric("cluster_nodes{state=\"up\"}") as usize
    }
}
