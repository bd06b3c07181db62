//! Counts the system calls of the steady state. Unlike a time, a count is the same on any machine.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rollcall_testbed::{Daemon, Fleet, Peer, Running, SIGTERM, Served, SimulatedNode, wait_until};

use crate::common::{ROLLCALL, ROLLCALLD};

/// The calls that one thread makes during `work`, a line for each. The id of a process stands for
/// its main thread.
fn trace_thread(thread_id: u32, work: impl FnOnce()) -> Vec<String> {
    strace(&["-p", &thread_id.to_string()], work)
}

/// The calls that all threads of a process make during `work`, a line for each.
fn trace_process(pid: u32, work: impl FnOnce()) -> Vec<String> {
    strace(&["-f", "-p", &pid.to_string()], work)
}

fn strace(arguments: &[&str], work: impl FnOnce()) -> Vec<String> {
    // With `-y`, each descriptor is shown with its path.
    let mut strace = Running::start(Command::new("strace").arg("-y").args(arguments));
    strace.wait_for_log("attached");
    work();
    strace.signal(SIGTERM);
    let log = strace.finish().stderr;
    log.lines()
        .filter(|line| line.contains(" = "))
        .map(str::to_owned)
        .collect()
}

/// The indices of the calls of this name.
fn positions(calls: &[String], name: &str) -> Vec<usize> {
    (0..calls.len())
        .filter(|&index| calls[index].starts_with(name))
        .collect()
}

/// The shortest stretch from one call of this name up to the next. The other stretches may hold
/// work that is done only now and then.
fn shortest_cycle<'a>(calls: &'a [String], name: &str) -> &'a [String] {
    positions(calls, name)
        .windows(2)
        .map(|pair| &calls[pair[0]..pair[1]])
        .min_by_key(|cycle| cycle.len())
        .unwrap()
}

/// Whether a read is at offset 0. A long file takes further reads, at other offsets.
fn is_first_read(call: &str) -> bool {
    call.contains(", 0) = ")
}

fn start_daemon() -> Daemon {
    Daemon::start(Command::new(ROLLCALLD).args(["--no-benchmarks", "--state-dir", "/nonexistent"]))
}

/// The system calls of one sample, on the daemon's main thread.
struct SampleCalls {
    files_read: usize,
    /// The names of all calls but the reads, joined by spaces.
    other_calls: String,
}

/// Traces a daemon that is sent `at_first` once, and `each_sample` for every sample. Asserts that a
/// sample opens no file, and reads none twice.
fn trace_a_sample(at_first: &str, each_sample: &str) -> SampleCalls {
    let daemon = start_daemon();
    let mut peer = daemon.connect();
    let calls = trace_thread(daemon.process.id(), || {
        peer.send(at_first);
        for _ in 0..8 {
            peer.send(each_sample).reply();
            sleep(Duration::from_millis(250));
        }
    });

    // The first two samples find the files. After those, only the helper threads open any.
    let second_reply = positions(&calls, "sendto")[1];
    let late_open = calls[second_reply..]
        .iter()
        .find(|it| it.starts_with("open"));
    assert_eq!(late_open, None);

    let sample = shortest_cycle(&calls, "sendto");
    let mut files = HashSet::new();
    let mut other_calls = Vec::new();
    for call in sample {
        let (name, arguments) = call.split_once('(').unwrap_or((call.as_str(), ""));
        if name != "pread64" {
            // Some architectures have only the call `epoll_pwait`.
            other_calls.push(name.replace("epoll_pwait", "epoll_wait"));
        } else if is_first_read(call) {
            let file = arguments.split(',').next();
            let is_new = files.insert(file);
            assert!(is_new, "{sample:#?}");
        }
    }
    SampleCalls {
        files_read: files.len(),
        other_calls: other_calls.join(" "),
    }
}

#[test]
fn a_sample_reads_each_file_once_and_wakes_once() {
    let raw = trace_a_sample(
        "",
        "send stat meminfo loadavg net diskstats pressure mounts\n",
    );
    // A kernel has up to four files of pressure.
    assert!((5..=9).contains(&raw.files_read), "{}", raw.files_read);
    assert_eq!(raw.other_calls, "sendto epoll_wait recvfrom");

    let watched = trace_a_sample("off all\non status availability\nwatch 0.4\n", "");
    // Swap, ZFS and each limit of a cgroup add some files.
    assert!(
        (7..=19).contains(&watched.files_read),
        "{}",
        watched.files_read
    );
    // The last three calls look for the files that close a node to jobs.
    assert_eq!(
        watched.other_calls,
        "sendto timerfd_settime epoll_wait newfstatat newfstatat newfstatat"
    );
}

#[test]
fn at_the_real_pace_all_threads_together_make_few_calls() {
    // Twelve samples include one turn of the sources that are read every 10 s.
    const SAMPLES: usize = 12;
    let daemon = start_daemon();
    let mut peer = daemon.connect();
    let mount_table = daemon.ask("send mounts\n").proc.unwrap().mounts.unwrap();
    peer.send("off all\non status availability\nwatch 1\n");
    for _ in 0..3 {
        peer.reply();
    }

    let calls = trace_process(daemon.process.id(), || {
        for _ in 0..SAMPLES {
            peer.reply();
        }
    });
    let allowed = 10 * SAMPLES..=34 * SAMPLES + 5 * mount_table.mounts.len();
    assert!(
        allowed.contains(&calls.len()),
        "{}: {calls:#?}",
        calls.len()
    );
}

fn watch_stat_with_a_hundred_clients(daemon: &Daemon) {
    let mut peers: Vec<Peer> = (0..100).map(|_| daemon.connect()).collect();
    for peer in &mut peers {
        peer.send("off all\non stat\nwatch 0.1\n");
    }
    for _ in 0..15 {
        for peer in &mut peers {
            peer.reply();
        }
    }
}

#[test]
fn without_a_client_it_makes_no_call_and_with_a_hundred_it_reads_once_in_a_sharing_window() {
    const SHARING_WINDOW_MS: usize = 100;
    let daemon = start_daemon();
    let pid = daemon.process.id();
    daemon.ask("send\n");
    wait_until("two quiet seconds", || {
        trace_process(pid, || sleep(Duration::from_secs(2))).is_empty()
    });

    let start = Instant::now();
    let calls = trace_thread(pid, || watch_stat_with_a_hundred_clients(&daemon));
    let reads = calls
        .iter()
        .filter(|call| call.contains("</proc/stat>") && is_first_read(call))
        .count();
    let windows = 1 + start.elapsed().as_millis() as usize / SHARING_WINDOW_MS;
    assert!((2..=windows).contains(&reads), "{reads}");
}

/// The id of the thread of this name in a process.
fn find_thread(pid: u32, name: &str) -> u32 {
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let comm = fs::read_to_string(thread.path().join("comm")).unwrap_or_default();
        if comm.trim_end() == name {
            return thread.file_name().to_str().unwrap().parse().unwrap();
        }
    }
    panic!("no thread is named {name}");
}

#[test]
fn a_collectors_update_takes_one_read_and_its_wait() {
    let fleet = Fleet::start([SimulatedNode::typical(0, 1)]);
    let mut serve = Command::new(ROLLCALL);
    serve.args(["serve", "-w", &fleet.hosts(), "--interval", "200ms"]);
    serve.args(["--state-dir", "/nonexistent"]);
    let service = Served::start(&mut serve);
    service.await_states(&["up"]);

    let collector = find_thread(service.process.id(), "collector");
    let replies_before = fleet.replies_sent(0);
    let updates = || fleet.replies_sent(0) - replies_before;
    let calls = trace_thread(collector, || wait_until("some updates", || updates() > 20));
    assert!(shortest_cycle(&calls, "recvfrom").len() <= 2, "{calls:#?}");
    assert!(calls.len() <= 4 * updates(), "{calls:#?}");
}

#[test]
fn a_pick_starts_no_thread() {
    const PICKS: usize = 40;
    const NODES: usize = 20;
    let fleet = Fleet::start((0..NODES).map(|index| SimulatedNode::typical(index, NODES)));
    let store = tempfile::tempdir().unwrap();
    let mut serve = Command::new(ROLLCALL);
    serve.args(["serve", "-w", &fleet.hosts(), "--state-dir"]);
    let service = Served::start(serve.arg(store.path()));
    wait_until("the nodes", || service.nodes_up() == NODES);

    let calls = trace_thread(service.process.id(), || {
        for _ in 0..PICKS {
            assert_eq!(service.ask("POST /v1/map", r#"{"np": 1}"#).status, 200);
        }
    });
    // The first pick starts the thread that the others use, and each examination has its own.
    assert!(positions(&calls, "accept").len() >= PICKS, "{calls:#?}");
    assert!(positions(&calls, "clone").len() < PICKS / 2, "{calls:#?}");
}
