//! Counts the system calls of the steady state, which no clock moves.

use std::collections::HashSet;
use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_testbed::{Daemon, Fleet, Running, SIGTERM, Served, SimulatedNode, wait_until};

use crate::{ROLLCALL, ROLLCALLD};

/// A line for each call that the thread makes during `work`; `with_others`, each of its process.
fn traced(thread: u32, with_others: bool, work: impl FnOnce()) -> Vec<String> {
    let mut strace = Command::new("strace");
    let mut strace = Running::start(strace.args(with_others.then_some("-f")).args([
        "-y",
        "-p",
        &thread.to_string(),
    ]));
    wait_until("strace", || strace.stderr().contains("attached"));
    work();
    strace.signal(SIGTERM);
    strace
        .finish()
        .stderr
        .lines()
        .filter(|line| line.contains(" = "))
        .map(str::to_owned)
        .collect()
}

fn calls(thread: u32, work: impl FnOnce()) -> Vec<String> {
    traced(thread, false, work)
}

/// The fewest from one call that starts so to the next, since now and then there is more to do.
fn fewest_between<'a>(calls: &'a [String], start: &str) -> &'a [String] {
    let places: Vec<_> = (0..calls.len())
        .filter(|place| calls[*place].starts_with(start))
        .collect();
    places
        .windows(2)
        .map(|pair| &calls[pair[0]..pair[1]])
        .min_by_key(|calls| calls.len())
        .unwrap()
}

fn daemon() -> Daemon {
    Daemon::start(Command::new(ROLLCALLD).args(["--no-benchmarks", "--state-dir", "/nonexistent"]))
}

/// The files that one sample reads, none of them twice; and the names of its other calls.
fn of_a_sample(first: &str, each: &str) -> (usize, String) {
    let daemon = daemon();
    let mut peer = daemon.connect();
    let calls = calls(daemon.process.id(), || {
        peer.send(first);
        for _ in 0..8 {
            peer.send(each).reply();
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    // The first samples find the files. Only helpers open any after those.
    let settled = calls
        .iter()
        .skip_while(|call| !call.starts_with("sendto"))
        .skip(1);
    let mut settled = settled.skip_while(|call| !call.starts_with("sendto"));
    assert_eq!(settled.find(|call| call.starts_with("open")), None);
    let (reads, others): (Vec<_>, Vec<_>) = fewest_between(&calls, "sendto")
        .iter()
        .partition(|call| call.starts_with("pread64"));
    // A long file takes further reads, at other offsets.
    let files: Vec<_> = reads
        .iter()
        .filter(|read| read.contains(", 0) = "))
        .map(|read| read.split(',').next())
        .collect();
    assert_eq!(
        files.len(),
        files.iter().collect::<HashSet<_>>().len(),
        "{reads:#?}"
    );
    let names: Vec<_> = others
        .iter()
        .filter_map(|call| call.split('(').next())
        .collect();
    (
        files.len(),
        names.join(" ").replace("epoll_pwait", "epoll_wait"),
    )
}

#[test]
fn a_sample_reads_each_file_once_and_wakes_once() {
    let (files, others) = of_a_sample(
        "",
        "send stat meminfo loadavg net diskstats pressure mounts\n",
    );
    // A kernel has up to four files of pressure.
    assert!((5..=9).contains(&files), "{files}");
    assert_eq!(others, "sendto epoll_wait recvfrom");

    // Swap, ZFS and each limit of a cgroup add some. The last three look for the files that close a node.
    let (files, others) = of_a_sample("off all\non status availability\nwatch 0.4\n", "");
    assert!((6..=18).contains(&files), "{files}");
    assert_eq!(
        others,
        "sendto timerfd_settime epoll_wait newfstatat newfstatat newfstatat"
    );
}

#[test]
fn at_the_real_pace_all_threads_together_make_few_calls() {
    const SAMPLES: usize = 12;
    let daemon = daemon();
    let mut peer = daemon.connect();
    let mounts = daemon
        .ask("send mounts\n")
        .proc
        .unwrap()
        .mounts
        .unwrap()
        .mounts
        .len();
    peer.send("off all\non status availability\nwatch 1\n");
    (0..3).for_each(|_| _ = peer.reply());
    // That takes in a turn of what is read every 10 s.
    let calls = traced(daemon.process.id(), true, || {
        (0..SAMPLES).for_each(|_| _ = peer.reply())
    });
    assert!(
        (10 * SAMPLES..=40 * SAMPLES + 5 * mounts).contains(&calls.len()),
        "{}: {calls:#?}",
        calls.len()
    );
}

#[test]
fn without_a_client_it_makes_no_call_and_with_a_hundred_it_reads_once_in_a_sharing_window() {
    let daemon = daemon();
    daemon.ask("send\n");
    wait_until("a quiet second", || {
        traced(daemon.process.id(), true, || {
            std::thread::sleep(Duration::from_secs(2))
        })
        .is_empty()
    });
    let start = Instant::now();
    let calls = calls(daemon.process.id(), || {
        let mut peers: Vec<_> = (0..100).map(|_| daemon.connect()).collect();
        peers
            .iter_mut()
            .for_each(|peer| _ = peer.send("off all\non stat\nwatch 0.1\n"));
        (0..15).for_each(|_| peers.iter_mut().for_each(|peer| _ = peer.reply()));
    });
    let reads = calls
        .iter()
        .filter(|call| call.contains("</proc/stat>") && call.contains(", 0) = "))
        .count();
    assert!(
        (2..=1 + start.elapsed().as_millis() as usize / 100).contains(&reads),
        "{reads}"
    );
}

#[test]
fn a_collectors_update_takes_one_read_and_its_wait() {
    let fleet = Fleet::start([SimulatedNode::typical(0, 1)]);
    let flags = [
        "serve",
        "-w",
        &fleet.hosts(),
        "--interval",
        "200ms",
        "--state-dir",
        "/nonexistent",
    ];
    let service = Served::start(Command::new(ROLLCALL).args(flags));
    service.await_states(&["up"]);
    let mut threads = std::fs::read_dir(format!("/proc/{}/task", service.process.id()))
        .unwrap()
        .flatten();
    let collector = threads.find(|thread| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "collector\n")
    });
    let before = fleet.replies_sent(0);
    let thread = collector
        .unwrap()
        .file_name()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    let calls = calls(thread, || {
        wait_until("some updates", || fleet.replies_sent(0) > before + 20)
    });
    assert!(
        fewest_between(&calls, "recvfrom").len() <= 2
            && calls.len() <= 4 * (fleet.replies_sent(0) - before),
        "{calls:#?}"
    );
}
