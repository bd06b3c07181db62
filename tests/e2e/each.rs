//! `rollcall each` on this machine: values, output, failures and stops.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use rollcall_testbed::{
    Finished, Running, Signal, finish, finish_with_input, is_alive, wait_until,
};

use crate::fixtures::job_directory::JobDirectory;
use crate::fixtures::text::{assert_contains, assert_lacks, sorted_lines};

fn shell(directory: &JobDirectory, script: &str) -> Finished {
    finish(&mut directory.shell(script))
}

#[test]
fn there_is_a_task_for_each_combination_or_else_for_each_line() {
    let directory = JobDirectory::new();
    let sweep = "printf 'x\\r\\ny\\r\\n\\r\\n' >file; each -j1 echo {2}{1} {#} ::: a b :::: file";
    assert_eq!(
        shell(&directory, sweep).success(),
        "[1] xa 1\n[2] ya 2\n[3] xb 3\n[4] yb 4\n"
    );

    let sweep = "printf 'a b\\nc' | each -j1 sh -c 'echo $ROLLCALL_TASK \"$0\" $(wc -c)'";
    assert_eq!(
        shell(&directory, sweep).success(),
        "[1] 1 a b 0\n[2] 2 c 0\n"
    );

    let of_programs = shell(&directory, "each -j1 {} ::: true nothing");
    assert_contains(&of_programs.failure(1), "task 2 (nothing) on ");
    assert_contains(
        &shell(&directory, "each true </dev/null").stderr,
        "the list is empty",
    );
}

#[test]
fn values_arrive_byte_for_byte() {
    let values: [&[u8]; 8] = [
        b"a  b",
        b"it's \"x\"",
        b"a\nb\r\n",
        b"-n",
        b"--",
        b"",
        b"{1}$(id)*",
        b"caf\xe9",
    ];
    let save = ["sh", "-c", "printf %s \"$1\" >got.{#}", "sh", "{}"];
    for is_on_input in [false, true] {
        let directory = JobDirectory::new();
        if is_on_input {
            finish_with_input(directory.each("-0").args(save), values.join(&0)).success();
        } else {
            finish(
                directory
                    .each("")
                    .args(save)
                    .arg(":::")
                    .args(values.map(OsStr::from_bytes)),
            )
            .success();
        }
        for (number, value) in (1..).zip(values) {
            assert_eq!(
                std::fs::read(directory.path(&format!("got.{number}"))).unwrap(),
                value
            );
        }
    }
}

#[test]
fn lines_of_tasks_never_mix() {
    let task = "for i in $(seq 300); do printf $0; printf $0; echo $0; done; printf $0$0$0";
    let output = shell(
        &JobDirectory::new(),
        &format!("each -j4 sh -c '{task}' ::: 1 2 3 4 5 6"),
    )
    .success();
    assert_eq!(output.lines().count(), 6 * 301);
    for line in output.lines() {
        let number = &line[1..2];
        assert_eq!(line, format!("[{number}] {number}{number}{number}"));
    }
}

#[test]
fn no_more_tasks_run_than_j_allows_and_as_many_do() {
    // Three tasks can only end together, and a fourth beside them would find no lock.
    let task = "
        for slot in 1 2 3 none; do mkdir lock.$slot 2>/dev/null && break; done
        touch started.$0
        until [ $(ls started.* | wc -l) -ge 3 ]; do sleep 0.02; done
        rmdir lock.$slot; [ $slot != none ]";
    shell(
        &JobDirectory::new(),
        &format!("seq 30 | each -j3 sh -c '{task}'"),
    )
    .success();
}

#[test]
fn a_long_task_among_quick_ones_holds_none_of_them_back() {
    let task = "[ $0 != 100 ] || until [ -e last ]; do sleep 0.02; done; echo $0 >>ran; [ $0 != 101 ] || touch last";
    let directory = JobDirectory::new();
    shell(&directory, &format!("seq 200 | each -j2 sh -c '{task}'")).success();
    let ran = directory.read("ran");
    let mut numbers: Vec<u32> = ran.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=200));
}

#[test]
fn a_failure_is_retried_only_on_request_and_the_hint_runs_it_again() {
    let directory = JobDirectory::new();
    let task = r#"sh -c 'echo $0$1.$ROLLCALL_ATTEMPT >>ran; [ "$1" != "2 x" ] || exit 75'"#;
    let summary = shell(&directory, &format!("each {task} ::: a ::: 1 '2 x' 3")).failure(1);
    assert_eq!(
        sorted_lines(&directory.read("ran")),
        ["a1.1", "a2 x.1", "a3.1"]
    );
    assert_contains(&summary, "2 tasks succeeded, 1 failed");
    assert_contains(&summary, "failed: task 2 (a '2 x') on ");

    let (_, advised) = summary.split_once("to run again: ").unwrap();
    shell(&directory, &format!("rm ran; {advised}")).failure(1);
    assert_eq!(directory.read("ran"), "a2 x.1\n");

    let retried = format!("rm ran; each --retry-on 75 --retries 2 {task} ::: a ::: '2 x'");
    shell(&directory, &retried).failure(1);
    assert_eq!(directory.read("ran"), "a2 x.1\na2 x.2\na2 x.3\n");
}

#[test]
fn on_one_machine_every_task_runs_once_however_many_fail() {
    let directory = JobDirectory::new();
    let summary = shell(&directory, "seq 60 | each sh -c 'echo $0 >>ran; exit 3'").failure(1);
    assert_eq!(directory.read("ran").lines().count(), 60);
    assert_contains(&summary, "failed: tasks 1-60");
    assert_lacks(&summary, "set aside");
}

#[test]
fn the_time_limit_is_for_each_task_and_what_a_task_leaves_is_stopped_before_the_next() {
    let directory = JobDirectory::new();
    let task = "
        [ ! -e left ] || ! kill -0 $(cat left) || exit 9
        setsid sleep 600 & echo $! >left
        [ $0 = quick ] || sleep 600";
    let sweep = format!("each -j1 --time-limit 2s sh -c '{task}' ::: slow quick slow");
    let summary = shell(&directory, &sweep).failure(1);
    assert_contains(&summary, "1 task succeeded, 2 failed");
    assert_eq!(
        summary.matches("stopped at the time limit").count(),
        4,
        "{summary}"
    );
    assert!(!is_alive(directory.read("left").trim()));
}

#[test]
fn the_end_of_one_task_spares_a_helper_that_another_has_detached() {
    let directory = JobDirectory::new();
    let task = "
        if [ $0 = 1 ]; then
            (setsid env -i sleep 600 & echo $! >helper)
            until [ -e done.4 ]; do sleep 0.02; done
            kill -0 $(cat helper)
        else
            until [ -s helper ]; do sleep 0.02; done; touch done.$0
        fi";
    shell(&directory, &format!("each -j2 sh -c '{task}' ::: 1 2 3 4")).success();
    assert!(!is_alive(directory.read("helper").trim()));
}

#[test]
fn a_signal_or_a_kill_of_any_part_leaves_no_process() {
    let task = "setsid sleep 600 & echo $$ $! $PPID >>pids; exec sleep 600";
    for victim in ["INT", "TERM", "caller", "agent"] {
        let directory = JobDirectory::new();
        let mut command = directory.each("-j2 --grace 1s --retries 0");
        let mut sweep = Running::start(command.args(["sh", "-c", task, ":::", "1", "2"]));
        wait_until("the tasks", || directory.read("pids").lines().count() == 2);
        let pids = directory.read("pids");
        let pids: Vec<&str> = pids.split_whitespace().collect();

        match victim {
            "INT" => sweep.signal(Signal::INT),
            "TERM" => sweep.signal(Signal::TERM),
            "caller" => sweep.signal(Signal::KILL),
            _ => {
                shell(&directory, &format!("kill -KILL {}", pids[2])).success();
            }
        }
        let expected = match victim {
            "INT" => Some(130),
            "TERM" => Some(143),
            "caller" => None,
            _ => Some(1),
        };
        assert_eq!(sweep.finish().code, expected, "{victim}");
        wait_until("every process to end", || {
            !pids.iter().any(|pid| is_alive(pid))
        });
    }
}

#[test]
fn ctrl_z_suspends_the_tasks_too() {
    let directory = JobDirectory::new();
    let task = "echo $$ >pid; exec flock gate true";
    let gate = std::fs::File::create(directory.path("gate")).unwrap();
    gate.lock().unwrap();
    let mut sweep = Running::start(directory.each("").args(["sh", "-c", task, ":::", "1"]));
    wait_until("the task", || !directory.read("pid").is_empty());
    let is_stopped = |pid: &str| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
        stat.unwrap().contains(") T ")
    };

    sweep.signal(Signal::TSTP);
    wait_until("the suspension", || {
        is_stopped(&directory.read("pid")) && is_stopped(&sweep.id().to_string())
    });
    gate.unlock().unwrap();
    sweep.signal(Signal::CONT);
    sweep.finish().success();
}

#[test]
fn input_is_read_only_as_it_is_needed_and_tasks_start_before_it_ends() {
    let directory = JobDirectory::new();
    let mut sweep = Running::start(directory.each("-j1").arg("echo"));
    sweep.send("first\n");
    wait_until("the first task", || sweep.stdout() == "[1] first\n");
    sweep.signal(Signal::TERM);
    sweep.finish().failure(143);

    // The sweep shares the position in the file with this process.
    std::fs::write(directory.path("list"), "600\n".repeat(1_000_000)).unwrap();
    let mut list = std::fs::File::open(directory.path("list")).unwrap();
    let mut command = directory.each("-j1");
    command.args(["sh", "-c", "touch started; exec sleep $0"]);
    let mut sweep = Running::start_with_input(&mut command, Stdio::from(list.try_clone().unwrap()));
    wait_until("the task", || directory.path("started").exists());
    assert!(std::io::Seek::stream_position(&mut list).unwrap() <= 16 << 10);
    sweep.signal(Signal::TERM);
    sweep.finish().failure(143);
}

#[test]
fn a_closed_pipe_ends_the_sweep_quietly() {
    let ended = shell(&JobDirectory::new(), "yes | each echo | head -1");
    assert_eq!((ended.code, &*ended.stderr), (Some(141), ""));
}

#[test]
fn what_cannot_work_is_refused_before_any_task_starts() {
    let directory = JobDirectory::new();
    for (sweep, cause) in [
        ("each --mem 900T touch ran ::: 1", "can never fit"),
        (
            "mkfifo silent; each --mem 900T touch ran <>silent",
            "can never fit",
        ),
        ("each -n 2 touch ran ::: 1", "a task is one process"),
        ("each touch ran {2} ::: 1", "the command has {2}"),
        ("each touch ran ::: 1 :::+ 2", "cannot be linked"),
        ("each touch ran :::: gone", "gone: no such file"),
        ("each ::: ran", "the command is missing"),
        ("each --resume touch ran ::: 1", "--logs"),
        ("each -j 0 touch ran ::: 1", "--jobs"),
        ("each 'touch ran' ::: 1", "write: -- touch ran"),
        ("each --chdir gone touch ran ::: 1", "no such directory"),
        ("each -w 127.0.0.9 touch ran ::: 1", "connection refused"),
        (
            "head -c 200000 /dev/zero | tr '\\0' x >long; each touch ran <long",
            "limit of 131071 bytes",
        ),
        ("printf 'a\\0' | each touch ran", "give --null"),
    ] {
        assert_contains(&shell(&directory, sweep).failure(125), cause);
        assert!(!directory.path("ran").exists(), "{sweep}");
    }
}

#[test]
fn no_hint_gives_a_command_that_would_fail_again_or_renumber_the_tasks() {
    let directory = JobDirectory::new();
    let summary = shell(&directory, "each 'echo {} | wc' ::: 1").failure(1);
    assert_contains(&summary, "no shell reads the command");
    assert_lacks(&summary, "to run again");
    assert_lacks(
        &shell(&directory, "each false {#} ::: 1").failure(1),
        "to run again",
    );
    let of_pipe = shell(&directory, "each --logs logs false :::: <(echo 1)").failure(1);
    assert_lacks(&of_pipe, "/dev/fd");
}

#[test]
fn ctrl_c_with_a_reader_that_takes_nothing_blames_no_node() {
    let directory = JobDirectory::new();
    let mut command = directory.each("-j1");
    command.args(["sh", "-c", "seq 25000; touch started; exec yes", ":::", "1"]);
    let messages = std::fs::File::create(directory.path("messages")).unwrap();
    let mut sweep = command
        .stdout(Stdio::piped())
        .stderr(messages)
        .spawn()
        .unwrap();
    let _unread = sweep.stdout.take();
    wait_until("the task", || directory.path("started").exists());
    shell(&directory, &format!("kill -INT {}", sweep.id())).success();
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
    assert_lacks(&directory.read("messages"), "lost");
}

#[test]
fn few_descriptors_cost_no_task_and_no_log() {
    let directory = JobDirectory::new();
    let sweep =
        "ulimit -n 300; seq 200 | each -j100 --logs logs sh -c 'echo a; echo b >&2; sleep 1'";
    assert_contains(&shell(&directory, sweep).stderr, "200 tasks succeeded, in");
    assert_eq!(directory.read("logs/200.err"), "b\n");
}
