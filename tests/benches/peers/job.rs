//! What a job feels of an agent on its core.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rollcall_testbed::{Figure, finish};

use crate::agents;

/// Several, since the kernel's own threads take the core at times too.
const ROUNDS: usize = 3;
/// One of the daemon's cycles for what it reads seldom.
const SECONDS: usize = 10;

fn pin(threads: &[&str], core: &str, id: u32) {
    finish(
        Command::new("taskset")
            .args(threads)
            .args(["-p", "-c", core, &id.to_string()]),
    )
    .success();
}

/// Does pieces of fixed work on core 0. Gives the time that it waited for the core: in each second, and at worst in one
/// piece. The kernel counts that, so time that the hypervisor takes is not in it.
fn work() -> (f64, f64) {
    pin(&[], "0", nix::unistd::gettid().as_raw() as u32);
    let (file, mut text) = (File::open("/proc/thread-self/schedstat").unwrap(), [0; 80]);
    let mut waited_us = || {
        let length = file.read_at(&mut text, 0).unwrap();
        str::from_utf8(&text[..length])
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1000.0
    };
    let (start, first) = (Instant::now(), waited_us());
    let (mut last, mut worst) = (first, 0.0_f64);
    while start.elapsed() < Duration::from_secs(SECONDS as u64) {
        (0..1_000_000).for_each(|number| _ = std::hint::black_box(number));
        let now = waited_us();
        (worst, last) = (worst.max(now - last), now);
    }
    ((last - first) / SECONDS as f64, worst)
}

pub fn compare() {
    let directory = tempfile::tempdir().unwrap();
    let mut agents = agents::start(directory.path());
    let ids = agents.each_ref().map(|agent| (agent.name, Some(agent.id)));
    ids.iter()
        .flat_map(|(_, id)| *id)
        .chain([std::process::id()])
        .for_each(|id| pin(&["-a"], "1", id));
    agents::ask_for(&mut agents, 2);
    let turns = [("nothing", None)].into_iter().chain(ids);
    let mut rows: Vec<_> = turns
        .map(|turn| (turn, Figure::default(), Figure::default()))
        .collect();
    for _ in 0..ROUNDS {
        for ((_, id), means, worsts) in &mut rows {
            id.iter().for_each(|id| pin(&["-a"], "0", *id));
            let job = std::thread::spawn(work);
            agents::ask_for(&mut agents, SECONDS);
            let (mean, worst) = job.join().unwrap();
            means.0.push(mean);
            worsts.0.push(worst);
            id.iter().for_each(|id| pin(&["-a"], "1", *id));
        }
    }
    println!("\n| On the job's core | Mean delay, µs a second | Worst delay, µs |\n|---|---|---|");
    for ((name, _), mean, worst) in rows {
        println!("| {name} | {mean} | {worst} |");
    }
    pin(&["-a"], "0-1", std::process::id());
}
