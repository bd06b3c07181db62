//! The Rust programs that were written against a release still compile, and get their results.
//!
//! Each is a module here, to save the time of linking it. It runs in a process of its own, which
//! is this test program again, so that it has the site's environment and working directory.

use std::process::{ExitCode, Termination};

use rollcall_testbed::{Authority, Daemon, finish};

use crate::harness::machine::Machine;
use crate::harness::release::{RELEASES, in_project};
use crate::harness::site::{Site, take_turn_for_jobs};

/// A frozen program cannot follow a later formatter, lint or deprecation, so none applies to it.
#[rustfmt::skip]
#[allow(warnings, clippy::all)]
#[path = "0.1.0/rust"]
mod v0_1_0 {
    pub mod blocking;
    pub mod client;
    pub mod collector;
    pub mod daemon;
    pub mod launcher;
    pub mod mapper;
    pub mod run;
    pub mod schemas;
    pub mod ssh;
    pub mod tls;
}

/// Declares a test for each of a release's programs.
macro_rules! programs {
    ($tests:ident, $version:literal, $frozen:ident: $($program:ident),+) => {
        mod $tests {
            $(
                #[test]
                fn $program() -> std::process::ExitCode {
                    let test = concat!(module_path!(), "::", stringify!($program));
                    super::run_alone($version, test, super::$frozen::$program::main)
                }
            )+
        }
    };
}

programs!(of_0_1_0, "0.1.0", v0_1_0:
    blocking, client, collector, daemon, launcher, mapper, run, schemas, ssh, tls);

/// This is set in the process that runs a program.
const IS_ALONE: &str = "RUNS_A_FROZEN_PROGRAM";

fn run_alone<T: Termination>(version: &str, test: &str, program: fn() -> T) -> ExitCode {
    if std::env::var_os(IS_ALONE).is_some() {
        return program().report();
    }
    let release = RELEASES.iter().find(|release| release.version == version);
    let site = Site::with_released_daemons(release.unwrap());
    let _machine = Machine::new(&site);

    let certificates = Authority::new("a CA").issue("127.0.0.1");
    let mut rollcalld = site.command("rollcalld");
    rollcalld.args(["--root", "machine", "--no-benchmarks", "--tls"]);
    let tls_daemon = Daemon::start(rollcalld.arg(certificates.path()));

    // This `rollcall` fits no caller, and hides any that this machine has installed.
    std::fs::create_dir_all(site.path("bare/node")).unwrap();
    std::os::unix::fs::symlink("/bin/false", site.path("bare/node/rollcall")).unwrap();
    let bare_ssh = format!("env 'HOME={}' sh ssh", site.path("bare").display());
    site.write(
        "agent/answer",
        site.release.bytes("recorded/agent/daemon.answered"),
    );

    // The test runner names a test without its crate.
    let (_, test) = test.split_once("::").unwrap();
    let mut command = site.command(std::env::current_exe().unwrap().to_str().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(IS_ALONE, "1")
        .env(
            "NODES",
            site.with_todays_ports("127.0.0.11:17101,127.0.0.12:17102"),
        )
        .env("ROLLCALL_TLS", certificates.path())
        .env("TLS_NODE", format!("tls://{}", tls_daemon.address))
        .env("SSH_TO_A_BARE_NODE", bare_ssh)
        .env(
            "PROGRAM_TO_COPY",
            in_project("tests/released/harness/released-agent"),
        )
        .env("AGENT_FILES", site.path("agent"))
        .env_remove("ROLLCALL_BINARY");
    let _turn = take_turn_for_jobs();
    let output = finish(&mut command).success();
    assert!(output.contains("1 passed"), "{output}");
    ExitCode::SUCCESS
}
