//! The steps that several files of system tests share.

use std::path::{Path, PathBuf};
use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Finished, Lab, TestHost, TestNetwork, finish, finish_with_input};
use serde_json::Value;

pub const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
pub const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");

/// The start of a `rollcall run` whose report [`rank_outcomes`] can read. It oversubscribes, since
/// the hosts share this machine's cores and may find none of them free.
pub const RUN: &str = "rollcall run --oversubscribe --report report";

/// The path of a file of the repository.
pub fn in_project(path: &str) -> PathBuf {
    let cli_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    cli_directory.parent().unwrap().join(path)
}

/// The directory in which `packaging/build` leaves the packages.
pub fn packages() -> String {
    in_project("target/packages").display().to_string()
}

/// Starts `rollcalld` on a host with these flags, which the shell splits.
pub fn start_daemon(host: &TestHost, flags: &str) {
    host.start_server(&format!("exec '{ROLLCALLD}' {flags}"));
}

/// Starts a daemon on every host but the head, as an admin would: unprivileged, on the usual port,
/// and open to the cluster.
pub fn start_cluster_daemons(network: &TestNetwork) {
    start_cluster_daemons_with(network, "");
}

/// As [`start_cluster_daemons`], with more flags, which the shell splits.
pub fn start_cluster_daemons_with(network: &TestNetwork, flags: &str) {
    let cidr = TestNetwork::CIDR;
    // The daemon runs from a copy, since the build directory may be closed to other users.
    let script = format!(
        "install -m 755 '{ROLLCALLD}' /run/rollcalld
         exec setpriv --reuid=65534 --regid=65534 --clear-groups /run/rollcalld --no-benchmarks \
             --listen '[::]:7887' --allow {cidr} --allow 127.0.0.1,::1 {flags}"
    );
    for host in &network.hosts {
        host.start_server(&script);
        let probe = format!("nc -z {} 7887", host.name);
        network.head.shell(&probe).success();
    }
}

/// Makes a head and `count` hosts that look idle, with a daemon on each host.
pub fn cluster(count: usize) -> TestNetwork {
    let network = TestNetwork::idle(count);
    start_cluster_daemons(&network);
    network
}

/// Starts `rollcall serve` on the head with these flags, which the shell splits.
pub fn start_service(network: &TestNetwork, flags: &str) {
    let script = format!("exec '{ROLLCALL}' serve --state-dir /run/claims {flags}");
    network.head.start_server(&script);
}

/// Runs `rollcall` on a host. The arguments are split at spaces, and no shell sees them.
pub fn rollcall(host: &TestHost, arguments: &str) -> Finished {
    finish(host.command(ROLLCALL).args(arguments.split(' ')))
}

/// Runs a shell script on this machine, in `directory`. The script stops at its first error.
pub fn shell_in(directory: impl AsRef<Path>, script: &str) -> Finished {
    let mut command = Command::new("sh");
    finish(command.args(["-ec", script]).current_dir(directory))
}

pub fn parse_document(xml: &str) -> Document {
    Document::from_xml(xml.as_bytes()).unwrap()
}

/// Sends commands to the daemon on `host` with netcat, and returns all that comes back.
pub fn netcat(client: &TestHost, host: &str, commands: &str) -> String {
    finish_with_input(client.command("nc").args(["-N", host, "7887"]), commands).success()
}

/// Asks the daemon on `host` for some sections, from `client`.
pub fn ask(client: &TestHost, host: &str, sections: &str) -> Document {
    let reply = netcat(client, host, &format!("send {sections}\n"));
    let (_header, xml) = reply.split_once("\n\n").unwrap();
    parse_document(xml)
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Puts these lines at the top of ana's ssh config, where they win over the lab's own.
pub fn prepend_ssh_config(lab: &Lab, lines: &str) {
    lab.write("ssh_overrides", lines);
    let script = "
        cat ssh_overrides ../ssh_config >~/new
        mv ~/new ~/.ssh/config";
    lab.shell(script).success();
}

/// A line for each rank in the report of the last [`RUN`]: its node, its outcome, and its cause or
/// else its exit code.
pub fn rank_outcomes(lab: &Lab) -> Vec<String> {
    let report: Value = serde_json::from_str(&lab.read("report").unwrap()).unwrap();
    let mut outcomes = Vec::new();
    for rank in report["ranks"].as_array().unwrap() {
        let detail = rank.get("cause").unwrap_or(&rank["code"]);
        let line = format!("{} {} {detail}", rank["node"], rank["outcome"]);
        outcomes.push(line.replace('"', ""));
    }
    outcomes
}
