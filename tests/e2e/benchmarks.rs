//! When benchmarks run, and what is kept of them. The node's load is that of a made-up /proc/stat.

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{
    Daemon, Machine, finish, finish_with_input, is_alive, wait_for, wait_until,
};

use crate::{json, plugin, rollcall_command, rollcalld, with_config};

const QUICK: &str = "echo run >> runs; echo speed=$(wc -l < runs) G/s";

fn benchmarking(machine: &Machine, script: &str, options: &str) -> Command {
    let mut command = with_config(machine, &plugin("b", "benchmark", script, options));
    command.args(["--state-dir", "state"]);
    command
}

fn recent(document: Document) -> Option<String> {
    document.capability?.benchmarks.first()?.recent.clone()
}

#[test]
fn results_and_their_history_outlast_the_daemon_and_no_other_mode_runs_one() {
    let machine = Machine::new(1);
    let command = || benchmarking(&machine, QUICK, "");
    finish(command().arg("--once")).success();
    finish_with_input(command().arg("--stdio"), "sendall\n").success();
    assert_eq!(machine.read("runs"), "");

    let daemon = Daemon::start(&mut benchmarking(&machine, QUICK, "every = '1s'"));
    wait_until("two runs", || {
        recent(daemon.ask("send capability\n")).is_some_and(|recent| recent.ends_with("2 1"))
    });
    drop(daemon);
    let stored = || {
        recent(Document::from_xml(finish(command().arg("--once")).success().as_bytes()).unwrap())
    };
    assert!(stored().unwrap().ends_with("2 1"));
    machine.write("proc/meminfo", "MemTotal: 8000000 kB\n");
    assert_eq!(stored(), None, "they belong to the old hardware");
}

#[test]
fn new_hardware_is_measured_at_once() {
    let machine = Machine::new(2);
    let daemon = Daemon::start(&mut benchmarking(&machine, QUICK, ""));
    wait_until("the first run", || {
        recent(daemon.ask("send capability\n")).as_deref() == Some("1")
    });
    machine.write("sys/devices/system/cpu/online", "0-1\n");
    wait_until("the second", || {
        recent(daemon.ask("send capability\n")).as_deref() == Some("2")
    });
}

#[test]
fn a_run_is_humble_does_not_look_like_load_and_is_dropped_when_work_arrives() {
    let machine = Machine::new(2);
    let script = "echo speed=1; echo $$ >> pids; exec sleep 600";
    let daemon = Daemon::start(&mut benchmarking(&machine, script, ""));
    let pid = wait_for("the run", || {
        machine.read("pids").lines().next().map(str::to_owned)
    });
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let field = |number: usize| {
        stat.rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .nth(number - 3)
            .unwrap()
    };
    assert_eq!([field(19), field(41)], ["19", "5"], "nice, and SCHED_IDLE");
    assert_eq!(
        daemon
            .ask("send availability\n")
            .availability
            .unwrap()
            .benchmarking,
        Some(true)
    );

    let mut seconds = 1;
    wait_until("the run to be stopped", || {
        seconds += 1;
        machine.set_ticks(seconds, |_| 100);
        !is_alive(&pid)
    });
    let capability = daemon.ask("send capability\n").capability.unwrap();
    assert!(capability.benchmarks.is_empty() && capability.unavailable.is_empty());
}

#[test]
fn none_starts_on_a_busy_node_or_beside_slurmd() {
    let machine = Machine::new(1);
    machine.add_process(7, 0, "slurmd");
    Daemon::start(&mut benchmarking(&machine, QUICK, "")).wait_for_log("a batch system runs here");
    machine.remove("proc/7/stat");
    let (daemon, mut seconds) = (
        Daemon::start(benchmarking(&machine, QUICK, "").arg("-v")),
        1,
    );
    wait_until("a look at the load", || {
        seconds += 1;
        machine.set_ticks(seconds, |_| 100);
        daemon.process.stderr().contains("waits for an idle node")
    });
    assert_eq!(machine.read("runs"), "");
}

#[test]
fn a_failure_has_its_reason_and_what_cannot_be_stored_is_still_served() {
    let machine = Machine::new(1);
    let reason = |daemon: &Daemon| {
        wait_for("a reason", || {
            daemon
                .ask("send capability\n")
                .capability
                .unwrap()
                .unavailable
                .first()
                .map(ToString::to_string)
        })
    };
    assert_eq!(
        reason(&Daemon::start(&mut benchmarking(
            &machine,
            "echo speed=fast",
            ""
        ))),
        "b: line 1 has no number: 'speed=fast'"
    );
    machine.write("state", "a file, where a directory should be");
    let daemon = Daemon::start(&mut benchmarking(&machine, QUICK, ""));
    assert!(reason(&daemon).starts_with("b: its results are not stored: state/benchmarks-"));
    assert_eq!(recent(daemon.ask("send capability\n")).unwrap(), "1");
}

#[test]
fn rollcall_bench_stores_what_the_daemon_and_the_speed_view_then_report() {
    let state = tempfile::tempdir().unwrap();
    let rollcall = |args: &str| {
        finish(
            rollcall_command()
                .env("ROLLCALL_STATE_DIR", state.path())
                .args(args.split(' ')),
        )
    };
    let results = json(&rollcall("bench flops --force --runs 2 --format json").success());
    let last = results["benchmarks"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|result| result["name"] == "flops.core")
        .unwrap();
    let value = last["value"].as_f64().unwrap();
    let xml = finish(
        rollcalld()
            .arg("--once")
            .arg("--state-dir")
            .arg(state.path()),
    )
    .success();
    assert!(
        value > 0.0
            && xml.contains(&format!(
                "name=\"flops.core\" value=\"{value}\" unit=\"GFLOP/s\""
            )),
        "{xml}"
    );
    assert!(
        rollcall("status --view speed --format csv")
            .success()
            .contains(&format!(",{value},"))
    );
    assert!(rollcall("bench flips").failure(2).contains("flops, triad"));
}

#[test]
fn a_wrong_result_by_hand_is_reported_until_a_sound_run() {
    let machine = Machine::new(1);
    machine.write(
        "config",
        plugin(
            "b",
            "benchmark",
            "echo speed=1; test -e mended || { echo wrong result >&2; exit 1; }",
            "",
        ),
    );
    let flags = ["--config", "config", "--state-dir", "state"];
    let bench = || {
        finish(
            rollcall_command()
                .args(["bench", "--force", "--plugin", "b"])
                .args(flags)
                .current_dir(machine.root()),
        )
    };
    let reported = || {
        finish(
            rollcalld()
                .arg("--once")
                .args(flags)
                .current_dir(machine.root()),
        )
        .success()
    };
    bench().failure(1);
    assert!(reported().contains("wrong result") && !reported().contains("name=\"speed\""));
    machine.write("mended", "");
    bench().success();
    assert!(!reported().contains("wrong result") && reported().contains("name=\"speed\""));
}

#[test]
fn every_suite_passes_its_own_check() {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_rollcall-bench"));
    let lines =
        finish(bench.args(["flops", "triad", "latency", "integer", "solve", "disk"])).success();
    for name in [
        "flops",
        "triad",
        "latency.memory",
        "integer",
        "solve",
        "disk.write",
        "disk.read",
    ] {
        assert!(
            lines.contains(&format!("{name}.core="))
                && lines.contains(&format!("{name}.core.spread=")),
            "{name}: {lines}"
        );
    }
}

#[test]
fn a_run_on_fewer_cores_than_the_node_offers_has_no_node_value() {
    let lines = finish(
        Command::new(env!("CARGO_BIN_EXE_rollcall-bench"))
            .arg("integer")
            .env("ROLLCALL_USABLE_CORES", "9999"),
    )
    .success();
    assert!(lines.contains("integer.core=") && !lines.contains(".node"));
}
