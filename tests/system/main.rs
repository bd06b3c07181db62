//! Rollcall beside the real tools, on hosts in network namespaces. `tests/system/run` runs these.

mod alone;
mod consumers;
mod launch;
mod library;
mod mpi;
mod nats;
mod node;
mod packages;
mod page;
mod plugins;
mod recovery;
mod security;
mod service;
mod ssh;
mod tools;
mod top;

use std::path::{Path, PathBuf};

use rollcall_testbed::{TestHost, TestNetwork};

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");

/// Starts the daemon as an admin would: unprivileged, on its own port, and open to the cluster.
fn start_daemon(network: &TestNetwork, host: &TestHost) {
    // The build directory may be closed to other users.
    host.shell(&format!("install -m 755 '{ROLLCALLD}' /run/rollcalld"))
        .success();
    let mut command = host.command("setpriv");
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "/run/rollcalld",
        "--no-benchmarks",
    ]);
    host.start(
        command.args([
            "--listen",
            "[::]:7887",
            "--allow",
            TestNetwork::CIDR,
            "--allow",
            "127.0.0.1,::1",
        ]),
        "listening on",
    );
    network
        .head
        .shell(&format!("nc -z {} 7887", host.name))
        .success();
}

/// Idle hosts, each with a daemon.
fn cluster(count: usize) -> TestNetwork {
    let network = TestNetwork::idle(count);
    network
        .hosts
        .iter()
        .for_each(|host| start_daemon(&network, host));
    network
}

/// A file of the repository.
fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .join(path)
}

/// What `packaging/build` has made.
fn packages() -> String {
    in_project("target/packages").display().to_string()
}
