//! The folder of `rollcall each --logs`, and `--resume`.

use rollcall_testbed::{Finished, Running, Signal, finish, wait_until};
use serde_json::{Value, json};

use crate::fixtures::job_directory::JobDirectory;
use crate::fixtures::text::{assert_contains, parse_json, sorted_lines};

/// It notes its value. It fails if a file `bad.VALUE` exists, and hangs if `slow.VALUE` does.
const TASK: &str =
    "echo $0 >>ran; echo out $0; [ ! -e slow.$0 ] || exec sleep 600; [ ! -e bad.$0 ]";

fn sweep(directory: &JobDirectory, flags: &str, values: &str) -> std::process::Command {
    let mut command = directory.each(&format!("--logs logs {flags}"));
    command
        .args(["sh", "-c", TASK, ":::"])
        .args(values.split(' '));
    command
}

/// Resumes the sweep, and gives the values of the tasks that have run.
fn resume(directory: &JobDirectory, values: &str) -> String {
    std::fs::write(directory.path("ran"), "").unwrap();
    finish(&mut sweep(directory, "--resume", values)).success();
    sorted_lines(&directory.read("ran")).join(" ")
}

fn journal(directory: &JobDirectory) -> Vec<Value> {
    directory
        .read("logs/tasks.jsonl")
        .lines()
        .map(parse_json)
        .collect()
}

fn shell(directory: &JobDirectory, script: &str) -> Finished {
    finish(&mut directory.shell(script))
}

#[test]
fn each_task_has_its_files_and_a_line_in_the_journal() {
    let directory = JobDirectory::new();
    let task =
        "case $0 in big) seq 300000;; bad) printf oops >&2; exit 3;; dies) kill -KILL $$;; esac";
    let ended = shell(
        &directory,
        &format!("each -j1 --logs a/logs sh -c '{task}' ::: big bad dies; ls a/logs"),
    );
    assert_eq!(ended.stdout, "1.out\n2.err\ntasks.jsonl\n");
    assert_eq!(directory.read("a/logs/1.out").lines().count(), 300_000);
    assert_eq!(directory.read("a/logs/2.err"), "oops");

    let mut facts = Vec::new();
    for line in directory.read("a/logs/tasks.jsonl").lines().map(parse_json) {
        assert!(
            line["seconds"].is_f64() && line["node"].is_string(),
            "{line}"
        );
        facts.push(json!(
            ["version", "task", "values", "outcome", "code"].map(|key| &line[key])
        ));
    }
    let expected = json!([
        [1, 1, ["big"], "exited", 0],
        [1, 2, ["bad"], "exited", 3],
        [1, 3, ["dies"], "signalled", 137]
    ]);
    assert_eq!(json!(facts), expected);
}

#[test]
fn a_resumed_sweep_goes_by_command_and_values_and_overwrites_no_log() {
    let directory = JobDirectory::new();
    std::fs::write(directory.path("bad.b"), "").unwrap();
    let summary = finish(&mut sweep(&directory, "", "a b c")).failure(1);
    let refusal = finish(&mut sweep(&directory, "", "a b c")).failure(125);
    assert_contains(&refusal, "give --resume");

    let (_, advised) = summary.split_once("has not succeeded: ").unwrap();
    shell(&directory, &format!("rm ran bad.b; {advised}")).success();
    assert_eq!(directory.read("ran"), "b\n");

    assert_eq!(resume(&directory, "new c b a a"), "a new");
    assert_eq!(directory.read("logs/1.out"), "out new\n");
    assert_eq!(directory.read("logs/1.out.1"), "out a\n");
    assert_eq!(resume(&directory, "new c b a a"), "");

    shell(&directory, "each --logs logs --resume touch {} ::: a").success();
    assert!(directory.path("a").exists());
}

#[test]
fn a_sweep_is_resumed_after_ctrl_c_and_after_a_kill_and_has_its_folder_to_itself() {
    for signal in [Signal::INT, Signal::KILL] {
        let directory = JobDirectory::new();
        std::fs::write(directory.path("slow.c"), "").unwrap();
        let mut first = Running::start(&mut sweep(&directory, "-j1", "a b c d"));
        wait_until("the slow task", || !directory.read("logs/3.out").is_empty());
        let refusal = finish(&mut sweep(&directory, "--resume", "a b c d")).failure(125);
        assert_contains(&refusal, "another sweep is writing to it");

        first.signal(signal);
        first.finish();
        if signal == Signal::INT {
            assert_eq!(journal(&directory)[2]["outcome"], "cancelled");
        }
        std::fs::remove_file(directory.path("slow.c")).unwrap();
        assert_eq!(resume(&directory, "a b c d"), "c d");
    }
}

#[test]
fn a_task_that_exits_with_0_when_it_is_stopped_has_not_succeeded() {
    let directory = JobDirectory::new();
    let task = "trap 'exit 0' INT; echo started; while :; do sleep 0.05; done";
    let mut first = Running::start(
        directory
            .each("--logs logs")
            .args(["sh", "-c", task, ":::", "1"]),
    );
    wait_until("the task", || !directory.read("logs/1.out").is_empty());
    first.signal(Signal::INT);
    first.finish().failure(130);
    assert_eq!(journal(&directory)[0]["outcome"], "cancelled");
}

#[test]
fn a_torn_last_line_costs_only_its_task() {
    let directory = JobDirectory::new();
    finish(&mut sweep(&directory, "-j1", "a b")).success();
    shell(&directory, "truncate -s -9 logs/tasks.jsonl").success();
    assert_eq!(resume(&directory, "a b"), "b");
    shell(&directory, "truncate -s -1 logs/tasks.jsonl").success();
    assert_eq!(resume(&directory, "a b c"), "c");
    assert_eq!(journal(&directory).len(), 3);
}

#[test]
fn logs_that_cannot_be_written_end_the_sweep_and_record_no_success() {
    let directory = JobDirectory::new();
    // The limit on a file's size stands in for a full disk.
    let ended = shell(
        &directory,
        "trap '' XFSZ; ulimit -f 8; yes 100000 | each --logs logs seq",
    );
    assert_contains(&ended.failure(125), "the logs cannot be written");
    assert_eq!(journal(&directory), [] as [Value; 0]);
}

#[test]
fn after_a_kill_no_task_starts_again_while_its_old_run_still_saves() {
    let directory = JobDirectory::new();
    let task = "
        [ ! -e started ] || exec test -e saved
        trap 'until [ -e may-save ]; do sleep 0.05; done; touch saved; exit' TERM
        touch started; while :; do sleep 0.05; done";
    let start =
        |flags: &str| Running::start(directory.each(flags).args(["sh", "-c", task, ":::", "1"]));
    let mut first = start("--logs logs --grace 60s");
    wait_until("the task", || directory.path("started").exists());
    first.signal(Signal::KILL);
    first.finish();

    let mut second = start("--logs logs --resume");
    second.wait_for_log("tasks of the earlier sweep are still being stopped");
    std::fs::write(directory.path("may-save"), "").unwrap();
    second.finish().success();
}
