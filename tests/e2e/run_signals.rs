//! `rollcall run` on this machine: signals, stops, and what is left afterwards.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rollcall_testbed::{Running, Signal, finish, is_alive, wait_for, wait_until};

use crate::fixtures::job_directory::JobDirectory;
use crate::fixtures::text::{assert_contains, sorted_lines};

/// With this a rank starts a child in a session of its own, and notes three process ids in the
/// file `pids`: its own, the child's and its parent's.
const NOTE_PIDS: &str = "setsid sleep 600 & echo $$ $! $PPID >>pids";

/// With this a shell waits for ever, and runs its traps at once.
const IDLE: &str = "while :; do sleep 0.05 & wait $!; done";

/// With this a rank takes a while to write a checkpoint when it gets USR1.
const SAVE_ON_USR1: &str = "trap 'seq 200000 && echo saved >>got' USR1";

/// Waits until so many ranks have started, and gives the process ids that they have noted.
fn await_ranks(directory: &JobDirectory, ranks: usize) -> Vec<String> {
    wait_until("the ranks", || {
        directory.read("pids").lines().count() == ranks
    });
    directory
        .read("pids")
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

fn await_end_of(pids: &[String]) {
    wait_until("every process to end", || {
        !pids.iter().any(|pid| is_alive(pid))
    });
}

fn await_exit_code(job: &mut Child) -> Option<i32> {
    wait_for("the end", || job.try_wait().unwrap()).code()
}

fn kill(signal: &str, pid: &str) {
    finish(Command::new("sh").args(["-c", &format!("kill -{signal} {pid}")])).success();
}

fn is_stopped(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.contains(") T ")
}

#[test]
fn signals_reach_each_ranks_group_while_output_floods_and_nobody_reads_it() {
    let note_signals = "for s in USR1 USR2; do trap \"echo $s >>got\" $s; done";
    let flood = "(trap '' USR1 USR2; exec yes)";
    let script = format!("{flood} & trap : USR1 USR2; sh -c '{note_signals}; {NOTE_PIDS}; {IDLE}'");

    for (last_signal, code) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let directory = JobDirectory::new();
        let mut job = directory
            .job("-n 2 --grace 1s", &script)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let pids = await_ranks(&directory, 2);
        let job_pid = job.id().to_string();

        kill("USR1", &job_pid);
        wait_until("USR1", || directory.read("got").lines().count() == 2);
        kill("USR2", &job_pid);
        wait_until("USR2", || directory.read("got").lines().count() == 4);

        kill(last_signal, &job_pid);
        assert_eq!(await_exit_code(&mut job), Some(code));
        assert_eq!(directory.outcomes(), vec![format!("signalled {code}"); 2]);
        await_end_of(&pids);
    }
}

#[test]
fn output_that_nobody_reads_holds_the_job_back() {
    let directory = JobDirectory::new();
    let mut job = directory
        .job("--time-limit 2s", "head -c 5000000 /dev/zero; echo >passed")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(await_exit_code(&mut job), Some(124));
    assert_eq!(directory.read("passed"), "");
}

#[test]
fn a_suspended_job_stops_with_us_outlasts_the_links_grace_and_goes_on() {
    let directory = JobDirectory::new();
    // The agent is not noted, since it does not stop.
    let script = "setsid sleep 600 & echo $$ $! >>pids
        mkfifo go$RANK; read word <go$RANK; echo $word";
    let mut job = Running::start(&mut directory.job("-n 2 --link-grace 2s", script));
    let mut pids = await_ranks(&directory, 2);
    pids.push(job.id().to_string());

    job.signal(Signal::TSTP);
    wait_until("all to stop", || pids.iter().all(|pid| is_stopped(pid)));
    let twice_the_grace = Duration::from_secs(4);
    std::thread::sleep(twice_the_grace);
    job.signal(Signal::CONT);

    let let_ranks_go = "for go in go0 go1; do
            until [ -p $go ]; do sleep 0.05; done
            echo on >$go
        done";
    finish(&mut directory.shell(let_ranks_go)).success();
    assert_eq!(job.finish().success(), "on\non\n");
}

#[test]
fn at_the_time_limit_comes_the_checkpoint_signal_and_then_the_end() {
    let directory = JobDirectory::new();
    let limit = "--time-limit 3s --checkpoint-signal usr1 --grace 1s";

    let script = format!("trap 'echo saved' USR1; trap 'echo told' TERM; {NOTE_PIDS}; {IDLE}");
    let run = finish(&mut directory.job(&format!("-n 2 {limit}"), &script));
    assert_eq!(run.code, Some(124));
    assert_eq!(run.stdout, "saved\nsaved\ntold\ntold\n");
    assert_eq!(directory.outcomes(), ["timed_out 124"; 2]);
    await_end_of(&await_ranks(&directory, 2));

    let script = format!("trap 'echo saved' USR1; {IDLE}");
    let alloc = finish(
        directory
            .command("alloc", limit)
            .args(["sh", "-c", &script]),
    );
    assert_eq!(alloc.code, Some(124));
    assert_eq!(alloc.stdout, "saved\n");
}

#[test]
fn a_child_gets_the_whole_grace_even_if_its_shell_dies_at_once() {
    let directory = JobDirectory::new();
    let child = format!("trap \"sleep 1.5; echo saved; exit\" TERM; {NOTE_PIDS}; {IDLE}");
    // The last command keeps the shell from replacing itself with the child.
    let script = format!("sh -c '{child}'; true");
    let mut job = Running::start(&mut directory.job("--grace 1h", &script));
    await_ranks(&directory, 1);

    job.signal(Signal::TERM);
    let finished = job.finish();
    assert_eq!(finished.code, Some(143));
    assert_eq!(finished.stdout, "saved\n");
}

#[test]
fn a_second_interrupt_does_not_wait_for_the_grace() {
    let directory = JobDirectory::new();
    let script = format!("trap 'echo no' INT; {NOTE_PIDS}; {IDLE}");
    let mut job = Running::start(&mut directory.job("--grace 1h", &script));
    let pids = await_ranks(&directory, 1);

    job.signal(Signal::INT);
    wait_until("the refusal", || job.stdout() == "no\n");
    job.signal(Signal::INT);
    job.finish().failure(130);
    await_end_of(&pids);
}

#[test]
fn nothing_is_left_of_a_job_that_has_succeeded() {
    let directory = JobDirectory::new();
    let script = format!("{NOTE_PIDS}; (sleep 0.1; echo late$RANK) &");
    let output = finish(&mut directory.job("-n 2", &script)).success();
    assert_eq!(sorted_lines(&output), ["late0", "late1"]);
    await_end_of(&await_ranks(&directory, 2));
}

#[test]
fn ranks_checkpoint_and_end_if_we_are_killed_or_frozen() {
    let flags = "-n 2 --checkpoint-signal USR1 --grace 2s --link-grace 2s";
    let script = format!("{SAVE_ON_USR1}; trap '' TERM; {NOTE_PIDS}; {IDLE}");
    for signal in [Signal::KILL, Signal::STOP] {
        let directory = JobDirectory::new();
        let job = Running::start(&mut directory.job(flags, &script));
        let pids = await_ranks(&directory, 2);

        job.signal(signal);
        await_end_of(&pids);
        assert_eq!(directory.read("got"), "saved\nsaved\n");
    }
}

#[test]
fn ranks_checkpoint_and_end_if_their_agent_is_killed() {
    let directory = JobDirectory::new();
    let flags = "-n 2 --checkpoint-signal USR1 --grace 2s";
    let script = format!("{SAVE_ON_USR1}; {NOTE_PIDS}; {IDLE}");
    let mut job = Running::start(&mut directory.job(flags, &script));
    let pids = await_ranks(&directory, 2);

    let agent = &pids[2];
    kill("KILL", agent);
    assert_contains(&job.finish().failure(125), "node lost: its link closed");
    assert_eq!(directory.report()["error"]["code"], "node_lost");
    await_end_of(&pids);
    assert_eq!(directory.read("got"), "saved\nsaved\n");
}

#[test]
fn alloc_stops_all_that_its_command_has_started_with_the_same_steps() {
    let directory = JobDirectory::new();
    let child = format!("trap \"echo saved\" USR1; trap \"\" TERM; {NOTE_PIDS}; {IDLE}");
    let mut alloc = directory.command("alloc", "--checkpoint-signal USR1 --grace 2s");
    alloc.args(["sh", "-c", &format!("sh -c '{child}'; true")]);
    let mut job = Running::start(&mut alloc);
    let pids = await_ranks(&directory, 1);

    job.signal(Signal::TERM);
    let finished = job.finish();
    assert_eq!(finished.code, Some(143));
    assert_eq!(finished.stdout, "saved\n");
    await_end_of(&pids);
}

#[test]
fn a_killed_alloc_has_its_command_stopped_and_then_its_hostfiles_removed() {
    let save = "trap 'cat $ROLLCALL_HOSTFILE >got' USR1; trap '' TERM";
    let script = format!("echo $ROLLCALL_HOSTFILE >hostfile; {save}; {NOTE_PIDS}; {IDLE}");
    // With a policy an agent stops the command, and without one a guard does.
    for policy in ["", "--on-node-failure abort"] {
        let directory = JobDirectory::new();
        let flags = format!("--checkpoint-signal USR1 --grace 2s {policy}");
        let job = Running::start(
            directory
                .command("alloc", &flags)
                .args(["sh", "-c", &script]),
        );
        let pids = await_ranks(&directory, 1);
        let hostfile = PathBuf::from(directory.read("hostfile").trim());
        assert!(hostfile.exists());

        job.signal(Signal::KILL);
        await_end_of(&pids);
        assert_contains(&directory.read("got"), " slots=1\n");
        wait_until("the folder to go", || !hostfile.parent().unwrap().exists());
    }
}
