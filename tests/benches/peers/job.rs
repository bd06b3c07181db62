//! Measures how long a job waits for its core when an agent shares that core.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_testbed::{Figure, finish};

use crate::agents;

/// There are several rounds, since the kernel's own threads take the core at times too.
const ROUNDS: usize = 3;
/// A round covers one cycle of the sources that the daemon reads seldom.
const ROUND_SECONDS: usize = 10;
const JOB_CORE: &str = "0";
const OTHER_CORE: &str = "1";
const BOTH_CORES: &str = "0-1";

fn pin_process(pid: u32, cores: &str) {
    let pid = pid.to_string();
    finish(Command::new("taskset").args(["-a", "-p", "-c", cores, &pid])).success();
}

fn pin_this_thread(cores: &str) {
    let thread_id = nix::unistd::gettid().to_string();
    finish(Command::new("taskset").args(["-p", "-c", cores, &thread_id])).success();
}

/// How long a thread has waited for a core, by its open schedstat file. The kernel counts this, so
/// time that the hypervisor takes is not included.
fn waited_us(schedstat: &File) -> f64 {
    let mut buffer = [0; 80];
    let length = schedstat.read_at(&mut buffer, 0).unwrap();
    let text = str::from_utf8(&buffer[..length]).unwrap();
    let waited_ns: f64 = text.split(' ').nth(1).unwrap().parse().unwrap();
    waited_ns / 1000.0
}

/// How long the job waited for its core in one round.
struct Delay {
    mean_us_per_s: f64,
    /// The longest wait during one piece of work.
    worst_us: f64,
}

/// Does pieces of fixed work on the job's core for one round.
fn run_job() -> Delay {
    pin_this_thread(JOB_CORE);
    let schedstat = File::open("/proc/thread-self/schedstat").unwrap();
    let start = Instant::now();
    let first_us = waited_us(&schedstat);
    let mut last_us = first_us;
    let mut worst_us = 0.0_f64;
    while start.elapsed() < Duration::from_secs(ROUND_SECONDS as u64) {
        for number in 0..1_000_000 {
            std::hint::black_box(number);
        }
        let now_us = waited_us(&schedstat);
        worst_us = worst_us.max(now_us - last_us);
        last_us = now_us;
    }
    Delay {
        mean_us_per_s: (last_us - first_us) / ROUND_SECONDS as f64,
        worst_us,
    }
}

/// What shares the job's core, and the delays that were measured beside it.
#[derive(Default)]
struct Neighbour {
    name: &'static str,
    /// The agent's process, or `None` when the job has the core to itself.
    pid: Option<u32>,
    mean_us_per_s: Figure,
    worst_us: Figure,
}

pub fn compare() {
    let directory = tempfile::tempdir().unwrap();
    let mut agents = agents::start_all(directory.path());
    let mut neighbours = vec![Neighbour {
        name: "nothing",
        ..Neighbour::default()
    }];
    for agent in &agents {
        pin_process(agent.pid, OTHER_CORE);
        neighbours.push(Neighbour {
            name: agent.name,
            pid: Some(agent.pid),
            ..Neighbour::default()
        });
    }
    pin_process(std::process::id(), OTHER_CORE);
    // The first samples cost more than the later ones, and are not measured.
    agents::sample_each_second(&mut agents, 2);

    for _ in 0..ROUNDS {
        for neighbour in &mut neighbours {
            if let Some(pid) = neighbour.pid {
                pin_process(pid, JOB_CORE);
            }
            let job = std::thread::spawn(run_job);
            agents::sample_each_second(&mut agents, ROUND_SECONDS);
            let delay = job.join().unwrap();
            neighbour.mean_us_per_s.push(delay.mean_us_per_s);
            neighbour.worst_us.push(delay.worst_us);
            if let Some(pid) = neighbour.pid {
                pin_process(pid, OTHER_CORE);
            }
        }
    }

    println!();
    println!("| On the job's core | Mean delay, µs a second | Worst delay, µs |");
    println!("|---|---|---|");
    for row in neighbours {
        println!(
            "| {} | {} | {} |",
            row.name, row.mean_us_per_s, row.worst_us
        );
    }
    pin_process(std::process::id(), BOTH_CORES);
}
