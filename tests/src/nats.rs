//! Real NATS servers on loopback.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Running, finish};
use crate::service::free_port;
use crate::waiting::wait_for;

/// One server of a NATS cluster. It keeps its ports when it is started again.
struct Server {
    client_port: u16,
    route_port: u16,
    monitor_port: u16,
    process: Option<Running>,
}

/// A NATS cluster with JetStream. Server `n` is named `sn`, and stores its data in that directory.
pub struct NatsCluster {
    servers: Vec<Server>,
    /// The directory that the servers run in.
    pub directory: TempDir,
}

impl NatsCluster {
    /// Starts so many servers.
    pub fn start(server_count: usize) -> Self {
        let servers = (0..server_count).map(|_| Server {
            client_port: free_port(),
            route_port: free_port(),
            monitor_port: free_port(),
            process: None,
        });
        let mut nats = Self {
            servers: servers.collect(),
            directory: tempfile::tempdir().unwrap(),
        };
        nats.start_stopped_servers();
        nats
    }

    /// Starts each server that does not run.
    pub fn start_stopped_servers(&mut self) {
        for index in 0..self.servers.len() {
            if self.servers[index].process.is_none() {
                self.start_server(index);
            }
        }
    }

    /// Starts a server, or starts it again with the data that it had.
    pub fn start_server(&mut self, index: usize) {
        let server = &self.servers[index];
        let name = format!("s{index}");
        let mut command = Command::new("/usr/sbin/nats-server");
        command.args(["-a", "127.0.0.1", "-p", &server.client_port.to_string()]);
        command.args(["-m", &server.monitor_port.to_string()]);
        command.args(["-n", &name, "-js", "-sd", &name]);
        // The password has a character that a URL must escape.
        command.args(["--user", "ana", "--pass", "se/cret"]);
        if self.servers.len() > 1 {
            let routes: Vec<String> = self
                .servers
                .iter()
                .map(|server| format!("nats://127.0.0.1:{}", server.route_port))
                .collect();
            command.args(["--cluster_name", "test", "--cluster", &routes[index]]);
            command.args(["--routes", &routes.join(",")]);
        }
        let mut process = Running::start(command.current_dir(&self.directory));
        process.wait_for_log("Server is ready");
        self.servers[index].process = Some(process);
    }

    /// Kills a server without warning.
    pub fn kill_server(&mut self, index: usize) {
        self.servers[index].process = None;
    }

    /// The URLs of all servers, for `--publish` and `--from`.
    pub fn url(&self) -> String {
        let urls: Vec<String> = self
            .servers
            .iter()
            .map(|server| format!("nats://ana:se%2Fcret@127.0.0.1:{}", server.client_port))
            .collect();
        urls.join(",")
    }

    /// The process ids of the servers that run.
    pub fn pids(&self) -> Vec<u32> {
        let running = self
            .servers
            .iter()
            .filter_map(|server| server.process.as_ref());
        running.map(Running::id).collect()
    }

    /// What a server's monitor says at `path`.
    pub fn monitor(&self, index: usize, path: &str) -> Value {
        let url = format!("127.0.0.1:{}{path}", self.servers[index].monitor_port);
        let report = finish(Command::new("curl").args(["-s", &url])).success();
        serde_json::from_str(&report).unwrap()
    }

    /// The index of the server that leads a bucket, as the first server knows it.
    pub fn leader_of(&self, bucket: &str) -> usize {
        let stream_name = format!("KV_{bucket}");
        wait_for("a leader", || {
            let report = self.monitor(0, "/jsz?streams=1");
            let streams = report["account_details"][0]["stream_detail"].as_array()?;
            let stream = streams.iter().find(|it| it["name"] == stream_name)?;
            let leader = stream["cluster"]["leader"].as_str()?;
            leader.strip_prefix('s')?.parse().ok()
        })
    }
}
