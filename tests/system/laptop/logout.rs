//! A detached job under a real systemd-logind that kills what a session leaves behind.

use std::fs;

use rollcall_testbed::{BootedHost, assert_contains};

use super::fixtures::job_in;
use crate::common::{ROLLCALL, in_project, packages};

/// Runs a command as ana, in a login session of its own that ends with the command.
fn in_session(command: &str) -> String {
    format!("systemd-run --quiet --wait --pipe --uid ana -p PAMName=login -- {command}")
}

#[test]
fn the_user_is_told_that_logind_will_end_the_job_and_the_remedy_works() {
    let host = BootedHost::boot(&in_project("target/debian-root"), &packages(), |root| {
        fs::copy(ROLLCALL, root.join("usr/bin/rollcall")).unwrap();
        let settings = "[Login]\nKillUserProcesses=yes\n";
        fs::write(root.join("etc/systemd/logind.conf"), settings).unwrap();
    });
    host.shell("useradd -m ana").success();
    host.await_success("loginctl");
    let detach = |name: &str| {
        let run = format!("rollcall run --oversubscribe --detach --name {name} sleep 600");
        let started = host.shell(&in_session(&run));
        assert_eq!(started.code, Some(0), "{started:?}");
        host.await_success("test -z \"$(loginctl list-sessions --no-legend)\"");
        started.stderr
    };
    let state_of = |name: &str| {
        let listing = host
            .shell(&in_session("rollcall jobs --format json"))
            .success();
        job_in(&listing, name).unwrap()["state"].clone()
    };

    let warning = detach("first");
    assert_contains(
        &warning,
        "will end the job when your login there ends; run `loginctl enable-linger`",
    );
    assert_ne!(state_of("first"), "running");

    host.shell("loginctl enable-linger ana").success();
    let news = detach("second");
    assert!(!news.contains("logind"), "{news}");
    assert_eq!(state_of("second"), "running");
}
