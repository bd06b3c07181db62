//! The programs and the libraries, end to end, over real sockets. These need no root and no packages.

mod access;
mod benchmarks;
mod blocking;
mod claims;
mod config;
mod daemon_flags;
mod doctor;
mod gpus;
mod host_sources;
mod http;
mod limits;
mod live_view;
mod map;
mod plugins;
mod processes;
mod protocol;
mod real_machines;
mod run;
mod run_signals;
mod sampling;
mod serve;
mod serve_guards;
mod status;
mod survey;
mod tls;
mod views;

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Finished, Machine, finish};
use serde_json::Value;

const CONFIG: &str = "etc/rollcall/rollcalld.toml";

/// Nothing is stored here.
const NO_STATE: (&str, &str) = ("ROLLCALL_STATE_DIR", "/dev/null/state");

fn rollcalld() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcalld"));
    command
        .args(["--no-benchmarks", "--user", "root"])
        .envs([NO_STATE]);
    command
}

/// The daemon on `machine`, in whose directory its plug-ins run.
fn with_config(machine: &Machine, config: &str) -> Command {
    machine.write("config", config);
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcalld"));
    command
        .args(["--root", ".", "--config", "config", "--user", "root"])
        .envs([NO_STATE])
        .current_dir(machine.root());
    command
}

/// A table of five lines, the last of which is `options`.
fn plugin(name: &str, kind: &str, script: &str, options: &str) -> String {
    format!(
        "[[plugin]]\nname = '{name}'\nkind = '{kind}'\ncommand = ['sh', '-c', {script:?}]\n{options}\n"
    )
}

fn rollcall_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    command.env_clear().envs([NO_STATE]);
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
    Document::from_xml(
        finish(rollcalld().arg("--once").arg("--root").arg(root))
            .success()
            .as_bytes(),
    )
    .unwrap()
}
