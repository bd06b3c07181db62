//! Real benchmarks beside real load.

use std::fs;

use rollcall_testbed::{CpuQuota, Running, TestHost, TestNetwork, wait_for, wait_until};

use crate::node::ask;
use crate::{ROLLCALL, ROLLCALLD};

fn spinning(host: &TestHost) -> Running {
    Running::start(
        host.command("timeout")
            .args(["8", "sh", "-c", "while :; do :; done"]),
    )
}

#[test]
fn a_new_daemon_measures_its_idle_node_looks_free_meanwhile_and_yields_to_work() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    host.start(
        host.command(ROLLCALLD)
            .args(["--user=root", "--state-dir", "state"]),
        "listening on",
    );
    let cores = f64::from(
        ask(host, "localhost", "capability")
            .capability
            .unwrap()
            .usable_cores()
            .unwrap(),
    );
    let availability = || ask(host, "localhost", "availability").availability.unwrap();
    let cpu_seconds = || {
        host.shell("ps -o times= -C rollcall-bench || true")
            .success()
            .trim()
            .parse::<u32>()
            .unwrap_or(0)
    };
    wait_until("the benchmark to be under way", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        cpu_seconds() >= 2
    });
    assert!(availability().free_cores().unwrap() > cores - 0.5);

    let mut work = spinning(host);
    wait_until("it to yield", || availability().benchmarking.is_none());
    assert!(work.is_alive() && availability().free_cores().unwrap() < cores - 0.5);
    assert!(
        ask(host, "localhost", "capability")
            .capability
            .unwrap()
            .benchmarks
            .is_empty()
    );
    work.finish();
    let stored = || {
        fs::read_dir(network.directory().join("state")).is_ok_and(|mut files| {
            files.any(|file| file.unwrap().path().extension().unwrap() == "json")
        })
    };
    wait_until("the next try", stored);
    wait_until("its results", || {
        ask(host, "localhost", "capability")
            .capability
            .unwrap()
            .benchmark("triad.node")
            .is_some()
    });
}

#[test]
fn rollcall_bench_does_not_store_a_disturbed_run() {
    let network = TestNetwork::new(0);
    let _work = spinning(&network.head);
    let bench = |flags: &str| {
        network
            .head
            .shell(&format!(
                "'{ROLLCALL}' bench integer --state-dir state {flags}"
            ))
            .failure(3)
    };
    assert!(
        bench("").contains("integer is not stored, since other work used")
            && bench("--if-idle").contains("the node is not idle")
    );
    assert!(!network.directory().join("state").exists());
}

/// The hosts share one state directory, as with a shared home.
#[test]
fn doctor_names_a_host_that_a_cpu_quota_holds_back() {
    let cgroup = CpuQuota::new(0.3);
    let network = TestNetwork::new(4);
    for host in &network.hosts {
        let inside = |command: String| {
            if host.name == "n3" {
                cgroup.script(&command)
            } else {
                format!("exec {command}")
            }
        };
        host.shell(&inside(format!(
            "'{ROLLCALL}' bench integer --runs 3 --force --state-dir state"
        )))
        .success();
        let daemon = format!(
            "'{ROLLCALLD}' --user root -d 7887 --allow {} --no-benchmarks --state-dir state",
            TestNetwork::CIDR
        );
        host.start(
            host.command("sh").args(["-ec", &inside(daemon)]),
            "listening on",
        );
    }
    let findings = wait_for("the findings", || {
        Some(
            network
                .head
                .shell(&format!("'{ROLLCALL}' doctor -w n[1-4]")),
        )
        .filter(|doctor| doctor.code == Some(1))
    });
    assert!(
        findings.stdout.contains("n3: integer speed ")
            && findings
                .stdout
                .contains("under its 3 like nodes, three runs in a row"),
        "{findings:#?}"
    );
}
