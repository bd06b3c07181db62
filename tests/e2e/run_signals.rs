//! `rollcall run` on this machine: signals, stops, and what is left afterwards.

use std::process::{Command, Stdio};

use rollcall_testbed::{Running, Signal, finish, is_alive, wait_for, wait_until};

use crate::run::{Desk, sorted};

/// Notes its id, and that of a child in a session of its own.
const NOTE_IDS: &str = "setsid sleep 600 & echo $$ $! $PPID >>ids";
const IDLE: &str = "while :; do sleep 0.05 & wait $!; done";

/// Those of each rank, its child and its supervisor, once `ranks` have started.
fn ids(desk: &Desk, ranks: usize) -> Vec<String> {
    wait_until("the ranks", || desk.read("ids").lines().count() == ranks);
    desk.read("ids")
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

fn await_end(ids: &[String]) {
    wait_until("every process to end", || {
        !ids.iter().any(|id| is_alive(id))
    });
}

fn kill(signal: &str, id: &str) {
    finish(Command::new("sh").args(["-c", &format!("kill -{signal} {id}")])).success();
}

fn is_stopped(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat"))
        .unwrap()
        .contains(") T ")
}

#[test]
fn signals_reach_each_ranks_group_while_output_floods_and_nobody_reads_it() {
    for (last, code) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let desk = Desk::new();
        let child =
            format!("for s in USR1 USR2; do trap \"echo $s >>got\" $s; done; {NOTE_IDS}; {IDLE}");
        let script = format!("(trap '' USR1 USR2; exec yes) & trap : USR1 USR2; sh -c '{child}'");
        let mut job = desk
            .job("-n 2 --grace 1s", &script)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (ids, id) = (ids(&desk, 2), job.id().to_string());
        for (signal, count) in [("USR1", 2), ("USR2", 4)] {
            kill(signal, &id);
            wait_until(signal, || desk.read("got").lines().count() == count);
        }
        kill(last, &id);
        assert_eq!(
            wait_for("the end", || job.try_wait().unwrap()).code(),
            Some(code)
        );
        assert_eq!(desk.outcomes(), vec![format!("signalled {code}"); 2]);
        await_end(&ids);
    }
}

#[test]
fn output_that_nobody_reads_holds_the_job_back() {
    let desk = Desk::new();
    let mut job = desk.job("--time-limit 2s", "head -c 5000000 /dev/zero; echo >passed");
    let mut job = job
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(
        wait_for("the end", || job.try_wait().unwrap()).code(),
        Some(124)
    );
    assert_eq!(desk.read("passed"), "");
}

#[test]
fn a_suspended_job_stops_with_us_outlasts_the_links_grace_and_goes_on() {
    let desk = Desk::new();
    let script =
        "setsid sleep 600 & echo $$ $! >>ids; mkfifo go$RANK; read word <go$RANK; echo $word";
    let mut job = Running::start(&mut desk.job("-n 2 --link-grace 2s", script));
    let mut all = ids(&desk, 2);
    all.push(job.id().to_string());
    job.signal(Signal::TSTP);
    wait_until("all to stop", || all.iter().all(|id| is_stopped(id)));
    std::thread::sleep(std::time::Duration::from_secs(4));
    job.signal(Signal::CONT);
    finish(
        &mut desk.shell(
            "for go in go0 go1; do until [ -p $go ]; do sleep 0.05; done; echo on >$go; done",
        ),
    )
    .success();
    assert_eq!(job.finish().success(), "on\non\n");
}

#[test]
fn at_the_time_limit_comes_the_checkpoint_signal_and_then_the_end() {
    let desk = Desk::new();
    let script = format!("trap 'echo saved' USR1; trap 'echo told' TERM; {NOTE_IDS}; {IDLE}");
    let ended = finish(&mut desk.job(
        "-n 2 --time-limit 3s --checkpoint-signal usr1 --grace 1s",
        &script,
    ));
    assert_eq!(
        (ended.code, &*ended.stdout),
        (Some(124), "saved\nsaved\ntold\ntold\n")
    );
    assert_eq!(desk.outcomes(), ["timed_out 124"; 2]);
    await_end(&ids(&desk, 2));
    let mut alloc = desk.command(
        "alloc",
        "--time-limit 3s --checkpoint-signal usr1 --grace 1s",
    );
    let ended = finish(alloc.args(["sh", "-c", &format!("trap 'echo saved' USR1; {IDLE}")]));
    assert_eq!((ended.code, &*ended.stdout), (Some(124), "saved\n"));
}

#[test]
fn a_child_gets_the_whole_grace_even_if_its_shell_dies_at_once() {
    let desk = Desk::new();
    let child = format!("trap \"sleep 1.5; echo saved; exit\" TERM; {NOTE_IDS}; {IDLE}");
    let mut job = Running::start(&mut desk.job("--grace 1h", &format!("sh -c '{child}'; true")));
    ids(&desk, 1);
    job.signal(Signal::TERM);
    let ended = job.finish();
    assert_eq!((ended.code, &*ended.stdout), (Some(143), "saved\n"));
}

#[test]
fn a_second_interrupt_does_not_wait_for_the_grace() {
    let desk = Desk::new();
    let mut job = Running::start(&mut desk.job(
        "--grace 1h",
        &format!("trap 'echo no' INT; {NOTE_IDS}; {IDLE}"),
    ));
    let ids = ids(&desk, 1);
    job.signal(Signal::INT);
    wait_until("the refusal", || job.stdout() == "no\n");
    job.signal(Signal::INT);
    job.finish().failure(130);
    await_end(&ids);
}

#[test]
fn nothing_is_left_of_a_job_that_has_succeeded() {
    let desk = Desk::new();
    let output = finish(&mut desk.job(
        "-n 2",
        &format!("{NOTE_IDS}; (sleep 0.1; echo late$RANK) &"),
    ))
    .success();
    assert_eq!(sorted(&output), ["late0", "late1"]);
    await_end(&ids(&desk, 2));
}

#[test]
fn ranks_checkpoint_and_end_if_we_are_killed_or_frozen() {
    for signal in [Signal::KILL, Signal::STOP] {
        let desk = Desk::new();
        let script =
            format!("trap 'seq 200000 && echo saved >>got' USR1; trap '' TERM; {NOTE_IDS}; {IDLE}");
        let job = Running::start(&mut desk.job(
            "-n 2 --checkpoint-signal USR1 --grace 2s --link-grace 2s",
            &script,
        ));
        let ids = ids(&desk, 2);
        job.signal(signal);
        await_end(&ids);
        assert_eq!(desk.read("got"), "saved\nsaved\n");
    }
}

#[test]
fn ranks_checkpoint_and_end_if_their_supervisor_is_killed() {
    let desk = Desk::new();
    let script = format!(
        "trap 'seq 200000 && echo saved >>got' USR1; setsid sleep 600 & echo $PPID $$ $! >>ids; {IDLE}"
    );
    let mut job =
        Running::start(&mut desk.job("-n 2 --checkpoint-signal USR1 --grace 2s", &script));
    let ids = ids(&desk, 2);
    kill("KILL", &ids[0]);
    assert!(
        job.finish()
            .failure(125)
            .contains("node lost: its link closed")
    );
    assert_eq!(desk.report()["error"]["code"], "node_lost");
    await_end(&ids);
    assert_eq!(desk.read("got"), "saved\nsaved\n");
}

#[test]
fn alloc_stops_all_that_its_command_has_started_with_the_same_steps() {
    let desk = Desk::new();
    let child = format!("trap \"echo saved\" USR1; trap \"\" TERM; {NOTE_IDS}; {IDLE}");
    let mut alloc = desk.command("alloc", "--checkpoint-signal USR1 --grace 2s");
    let mut job = Running::start(alloc.args(["sh", "-c", &format!("sh -c '{child}'; true")]));
    let ids = ids(&desk, 1);
    job.signal(Signal::TERM);
    let ended = job.finish();
    assert_eq!((ended.code, &*ended.stdout), (Some(143), "saved\n"));
    await_end(&ids);
}
