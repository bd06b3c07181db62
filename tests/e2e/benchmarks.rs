//! When benchmarks run, and what is kept of them. The node's load is that of a made-up /proc/stat.

use std::process::Command;

use rollcall_schemas::model::Capability;
use rollcall_testbed::{
    Daemon, Finished, Machine, finish, finish_with_input, is_alive, wait_for, wait_until,
};

use crate::fixtures::client::rollcall_command;
use crate::fixtures::daemon::{
    availability_of, capability_of, document_once, plugin_table, rollcalld, rollcalld_with_config,
    xml_once,
};
use crate::fixtures::text::{assert_contains, assert_lacks, assert_starts_with, items, parse_json};

const ROLLCALL_BENCH: &str = env!("CARGO_BIN_EXE_rollcall-bench");

/// A benchmark whose result is the number of its run. It notes each run in the file `runs`.
const COUNTS_RUNS: &str = "echo run >> runs; echo speed=$(wc -l < runs) G/s";

/// A daemon whose one benchmark, `b`, is `script`.
fn benchmarking(machine: &Machine, script: &str, options: &str) -> Command {
    let config = plugin_table("b", "benchmark", script, options);
    let mut command = rollcalld_with_config(machine, &config);
    command.args(["--state-dir", "state"]);
    command
}

/// The results of the first benchmark, newest first.
fn recent_results(capability: &Capability) -> Option<&str> {
    capability.benchmarks.first()?.recent.as_deref()
}

fn stored_results(machine: &Machine) -> Option<String> {
    let document = document_once(benchmarking(machine, COUNTS_RUNS, ""));
    recent_results(&document.capability.unwrap()).map(str::to_owned)
}

/// Keeps all of the machine's CPUs busy until `condition` holds.
#[track_caller]
fn keep_busy_until(machine: &Machine, what: &str, condition: impl Fn() -> bool) {
    let mut seconds = 1;
    wait_until(what, || {
        seconds += 1;
        machine.set_ticks(seconds, |_| 100);
        condition()
    });
}

#[test]
fn results_and_their_history_outlast_the_daemon_and_no_other_mode_runs_one() {
    let machine = Machine::new(1);
    xml_once(benchmarking(&machine, COUNTS_RUNS, ""));
    finish_with_input(
        benchmarking(&machine, COUNTS_RUNS, "").arg("--stdio"),
        "sendall\n",
    )
    .success();
    assert_eq!(machine.read("runs"), "");

    let daemon = Daemon::start(&mut benchmarking(&machine, COUNTS_RUNS, "every = '1s'"));
    wait_until("two runs", || {
        recent_results(&capability_of(&daemon)).is_some_and(|results| results.ends_with("2 1"))
    });
    drop(daemon);
    assert!(stored_results(&machine).unwrap().ends_with("2 1"));

    machine.write("proc/meminfo", "MemTotal: 8000000 kB\n");
    assert_eq!(
        stored_results(&machine),
        None,
        "they belong to the old hardware"
    );
}

#[test]
fn new_hardware_is_measured_at_once() {
    let machine = Machine::new(2);
    let daemon = Daemon::start(&mut benchmarking(&machine, COUNTS_RUNS, ""));
    wait_until("the first run", || {
        recent_results(&capability_of(&daemon)) == Some("1")
    });

    machine.write("sys/devices/system/cpu/online", "0-1\n");
    wait_until("the second", || {
        recent_results(&capability_of(&daemon)) == Some("2")
    });
}

/// A field of /proc/PID/stat, by its number in proc(5).
fn stat_field(pid: &str, number: usize) -> String {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // The second field is the name, in brackets, which may have spaces.
    let (_, from_third) = stat.rsplit_once(") ").unwrap();
    from_third.split(' ').nth(number - 3).unwrap().to_owned()
}

#[test]
fn a_run_is_humble_does_not_look_like_load_and_is_dropped_when_work_arrives() {
    let machine = Machine::new(2);
    let script = "echo speed=1; echo $$ >> pids; exec sleep 600";
    let daemon = Daemon::start(&mut benchmarking(&machine, script, ""));
    let pid = wait_for("the run", || {
        machine.read("pids").lines().next().map(str::to_owned)
    });
    assert_eq!(stat_field(&pid, 19), "19", "its nice value");
    assert_eq!(stat_field(&pid, 41), "5", "its policy, SCHED_IDLE");
    assert_eq!(availability_of(&daemon).benchmarking, Some(true));

    keep_busy_until(&machine, "the run to be stopped", || !is_alive(&pid));
    let capability = capability_of(&daemon);
    assert_eq!(capability.benchmarks, []);
    assert_eq!(capability.unavailable, []);
}

#[test]
fn none_starts_on_a_busy_node_or_beside_slurmd() {
    let machine = Machine::new(1);
    machine.add_process(7, 0, "slurmd");
    let beside_slurmd = Daemon::start(&mut benchmarking(&machine, COUNTS_RUNS, ""));
    beside_slurmd.wait_for_log("a batch system runs here");
    drop(beside_slurmd);

    machine.remove("proc/7/stat");
    let daemon = Daemon::start(benchmarking(&machine, COUNTS_RUNS, "").arg("-v"));
    keep_busy_until(&machine, "a look at the load", || {
        daemon.process.stderr().contains("waits for an idle node")
    });
    assert_eq!(machine.read("runs"), "");
}

/// Waits until the daemon says why something of its capability is unavailable.
fn first_trouble(daemon: &Daemon) -> String {
    wait_for("a reason", || {
        capability_of(daemon)
            .unavailable
            .first()
            .map(ToString::to_string)
    })
}

#[test]
fn a_failure_has_its_reason_and_what_cannot_be_stored_is_still_served() {
    let machine = Machine::new(1);
    let daemon = Daemon::start(&mut benchmarking(&machine, "echo speed=fast", ""));
    assert_eq!(
        first_trouble(&daemon),
        "b: line 1 has no number: 'speed=fast'"
    );
    drop(daemon);

    let _ = std::fs::remove_dir_all(machine.root().join("state"));
    machine.write("state", "a file, where a directory should be");
    let daemon = Daemon::start(&mut benchmarking(&machine, COUNTS_RUNS, ""));
    assert_starts_with(
        &first_trouble(&daemon),
        "b: its results are not stored: state/benchmarks-",
    );
    assert_eq!(recent_results(&capability_of(&daemon)), Some("1"));
}

fn rollcall_with_state(state: &std::path::Path, line: &str) -> Finished {
    let mut command = rollcall_command();
    command
        .env("ROLLCALL_STATE_DIR", state)
        .args(line.split(' '));
    finish(&mut command)
}

#[test]
fn rollcall_bench_stores_what_the_daemon_and_the_speed_view_then_report() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path();
    let output = rollcall_with_state(state, "bench flops --force --runs 2 --format json").success();
    let results = parse_json(&output);
    let last_run = items(&results["benchmarks"])
        .iter()
        .rfind(|result| result["name"] == "flops.core")
        .unwrap();
    let value = last_run["value"].as_f64().unwrap();
    assert!(value > 0.0);

    let mut daemon = rollcalld();
    daemon.arg("--state-dir").arg(state);
    let attributes = format!(r#"name="flops.core" value="{value}" unit="GFLOP/s""#);
    assert_contains(&xml_once(daemon), &attributes);

    let csv = rollcall_with_state(state, "status --view speed --format csv").success();
    assert_contains(&csv, &format!(",{value},"));

    let message = rollcall_with_state(state, "bench flips").failure(2);
    assert_contains(&message, "flops, triad");
}

const OWN_FILES: [&str; 4] = ["--config", "config", "--state-dir", "state"];

fn bench_by_hand(directory: &Machine) -> Finished {
    let mut command = rollcall_command();
    command
        .args(["bench", "--force", "--plugin", "b"])
        .args(OWN_FILES)
        .current_dir(directory.root());
    finish(&mut command)
}

fn reported_after_bench(directory: &Machine) -> String {
    let mut command = rollcalld();
    command.args(OWN_FILES).current_dir(directory.root());
    xml_once(command)
}

#[test]
fn a_wrong_result_by_hand_is_reported_until_a_sound_run() {
    let directory = Machine::new(1);
    let script = "echo speed=1; test -e mended || { echo wrong result >&2; exit 1; }";
    directory.write("config", plugin_table("b", "benchmark", script, ""));

    bench_by_hand(&directory).failure(1);
    let xml = reported_after_bench(&directory);
    assert_contains(&xml, "wrong result");
    assert_lacks(&xml, "name=\"speed\"");

    directory.write("mended", "");
    bench_by_hand(&directory).success();
    let xml = reported_after_bench(&directory);
    assert_lacks(&xml, "wrong result");
    assert_contains(&xml, "name=\"speed\"");
}

#[test]
fn every_suite_passes_its_own_check() {
    let suites = ["flops", "triad", "latency", "integer", "solve", "disk"];
    let output = finish(Command::new(ROLLCALL_BENCH).args(suites)).success();

    let figures = [
        "flops",
        "triad",
        "latency.memory",
        "integer",
        "solve",
        "disk.write",
        "disk.read",
    ];
    for figure in figures {
        assert_contains(&output, &format!("{figure}.core="));
        assert_contains(&output, &format!("{figure}.core.spread="));
    }
}

#[test]
fn a_run_on_fewer_cores_than_the_node_offers_has_no_node_value() {
    let mut bench = Command::new(ROLLCALL_BENCH);
    bench.arg("integer").env("ROLLCALL_USABLE_CORES", "9999");
    let output = finish(&mut bench).success();
    assert_contains(&output, "integer.core=");
    assert_lacks(&output, ".node");
}
