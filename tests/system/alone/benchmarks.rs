//! Real benchmarks beside real load.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollcall_schemas::model::Availability;
use rollcall_testbed::{
    CpuQuota, Running, StandInDriver, TestHost, TestNetwork, assert_contains, wait_for, wait_until,
    wait_within,
};

use crate::common::{ROLLCALL, ROLLCALLD, ask, rollcall, start_daemon};

/// Any short burst of work on this machine rightly ends a benchmark. The daemon then pauses for
/// twice as long as before, and starts a run of 20 s anew. This leaves time for five such runs.
const PATIENCE_FOR_A_WHOLE_RUN: Duration = Duration::from_secs(420);

/// Keeps one core of a host busy for 8 s.
fn start_work(host: &TestHost) -> Running {
    let mut command = host.command("timeout");
    Running::start(command.args(["8", "sh", "-c", "while :; do :; done"]))
}

fn availability(host: &TestHost) -> Arc<Availability> {
    ask(host, "localhost", "availability").availability.unwrap()
}

/// The CPU time that the running benchmark has used, or 0 if none runs.
fn benchmark_cpu_seconds(host: &TestHost) -> u32 {
    let ps = host.shell("ps -o times= -C rollcall-bench || true");
    ps.success().trim().parse().unwrap_or(0)
}

/// Whether a run has been stored. The record of the hardware lies there from the start.
fn holds_results(state_directory: &Path, host: &TestHost) -> bool {
    let history = format!("benchmarks-{}.json", host.name);
    state_directory.join(history).exists()
}

#[test]
fn a_new_daemon_measures_its_idle_node_looks_free_meanwhile_and_yields_to_work() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    start_daemon(host, "--user=root --state-dir state");
    let capability = || ask(host, "localhost", "capability").capability.unwrap();
    let nearly_all_cores = f64::from(capability().usable_cores().unwrap()) - 0.5;

    // The daemon's own benchmark does not count as load. It may yield to any burst of work on this
    // machine, so one and the same reply must show that it runs and that the cores are free.
    wait_within(
        PATIENCE_FOR_A_WHOLE_RUN,
        "a benchmark on free cores",
        || {
            // Frequent probes would be work to which the benchmark yields.
            std::thread::sleep(Duration::from_millis(500));
            if benchmark_cpu_seconds(host) < 2 {
                return None;
            }
            let reply = availability(host);
            (reply.benchmarking.is_some() && reply.free_cores()? > nearly_all_cores).then_some(())
        },
    );

    // Other work ends the benchmark, and nothing of the unfinished run is kept. The load is an
    // average over a window, so it takes a moment to show.
    let mut work = start_work(host);
    wait_until("it to yield, and the work to show", || {
        let reply = availability(host);
        reply.benchmarking.is_none() && reply.free_cores().unwrap() < nearly_all_cores
    });
    assert!(work.is_alive());
    assert!(capability().benchmarks.is_empty());

    work.finish();
    let state_directory = network.directory().join("state");
    wait_within(PATIENCE_FOR_A_WHOLE_RUN, "a whole run", || {
        holds_results(&state_directory, host).then_some(())
    });
    wait_until("its results", || {
        capability().benchmark("triad.node").is_some()
    });
}

#[test]
fn a_daemon_measures_its_free_card_and_leaves_the_busy_one() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    let driver = StandInDriver::new("card 0 900 ok; card 0 0 ok; process 0 99999 900 C");
    driver.install(host);
    start_daemon(host, "--user=root --state-dir state");

    // The processors are measured first, and asking the daemon meanwhile would disturb that.
    wait_within(PATIENCE_FOR_A_WHOLE_RUN, "a run on a card", || {
        driver.cards_used().pop()
    });
    let cards = wait_within(PATIENCE_FOR_A_WHOLE_RUN, "its results", || {
        std::thread::sleep(Duration::from_secs(5));
        let capability = ask(host, "localhost", "capability").capability?;
        let is_measured = capability.gpus.get(1)?.benchmarks.len() == 2;
        is_measured.then(|| capability.gpus.clone())
    });
    assert!(cards[0].benchmarks.is_empty());
    assert!(!driver.cards_used().contains(&0));
}

#[test]
fn rollcall_bench_does_not_store_a_disturbed_run() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    let _work = start_work(host);

    let message = rollcall(host, "bench integer --state-dir state").failure(3);
    assert_contains(&message, "integer is not stored, since other work used");
    let message = rollcall(host, "bench integer --state-dir state --if-idle").failure(3);
    assert_contains(&message, "the node is not idle");
    assert!(!network.directory().join("state").exists());
}

#[test]
fn doctor_names_a_host_that_a_cpu_quota_holds_back() {
    let quota = CpuQuota::new(0.3);
    let network = TestNetwork::new(4);
    // The hosts share one state directory, as they would with a shared home.
    let bench = format!("'{ROLLCALL}' bench integer --runs 3 --force --state-dir state");
    let flags = TestNetwork::DAEMON_FLAGS;
    let daemon = format!("'{ROLLCALLD}' {flags} --user root --state-dir state");
    for host in &network.hosts {
        if host.name == "n3" {
            host.shell(&quota.script(&bench)).success();
            host.start_server(&quota.script(&daemon));
        } else {
            host.shell(&format!("exec {bench}")).success();
            host.start_server(&format!("exec {daemon}"));
        }
    }

    let findings = wait_for("the findings", || {
        let doctor = rollcall(&network.head, "doctor -w n[1-4]");
        (doctor.code == Some(1)).then_some(doctor.stdout)
    });
    assert_contains(&findings, "n3: integer speed ");
    assert_contains(&findings, "under its 3 like nodes, three runs in a row");
}
