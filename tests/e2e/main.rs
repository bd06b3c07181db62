//! The programs and the libraries, end to end, over real sockets. These need no root and no packages.

mod config;
mod daemon_flags;
mod http;
mod limits;
mod live_view;
mod map;
mod processes;
mod protocol;
mod real_machines;
mod sampling;
mod status;
mod survey;
mod views;

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Finished, Machine, finish};
use serde_json::Value;

const CONFIG: &str = "etc/rollcall/rollcalld.toml";

fn rollcalld() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rollcalld"))
}

fn rollcall_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    command.env_clear();
    command
}

fn rollcall(args: &[&str]) -> Finished {
    finish(rollcall_command().args(args))
}

/// The flags for nodes that all answer, with time to spare on a busy machine.
fn patiently(hosts: &str) -> [&str; 4] {
    ["-w", hosts, "--timeout", "60s"]
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn daemon_on(machine: &Machine) -> Daemon {
    Daemon::start(rollcalld().arg("--root").arg(machine.root()))
}

fn once(root: &std::path::Path) -> Document {
    Document::from_xml(finish(rollcalld().arg("--once").arg("--root").arg(root)).success().as_bytes())
        .unwrap()
}
