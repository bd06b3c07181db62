//! What is measured of a process, and how it is printed.

use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use rollcall_testbed::Figure;

/// With its threads that have ended, which /proc's schedstat would miss.
pub fn cpu_us(id: u32) -> f64 {
    Duration::from(clock_gettime(clock_getcpuclockid(Pid::from_raw(id as i32)).unwrap()).unwrap())
        .as_secs_f64()
        * 1e6
}

/// The number after `key` in a file of a process's.
pub fn number(path: &str, key: &str) -> f64 {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines()
        .find_map(|line| {
            line.strip_prefix(key)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap()
}

pub fn rss_kib(id: u32) -> f64 {
    number(&format!("/proc/{id}/smaps_rollup"), "Rss:")
}

pub const TITLES: &str =
    "| Work | Rollcall | Against | Its figure | Ratio | Target | |\n|---|---|---|---|---|---|---|";

/// `target` is the most that ours may be of theirs.
pub fn row(work: &str, ours: &Figure, (peer, theirs): (&str, &Figure), target: Option<f64>) {
    let spelt = |ratio: f64, digits| {
        if ratio < 0.5 {
            format!("1/{:.digits$}", 1.0 / ratio)
        } else {
            format!("{ratio:.2}")
        }
    };
    let ratio = ours.median() / theirs.median();
    let (target, verdict) = target.map_or((String::new(), ""), |most| {
        (
            spelt(most, 0),
            if ratio <= most { "met" } else { "**missed**" },
        )
    });
    println!(
        "| {work} | {ours} | {peer} | {theirs} | {} | {target} | {verdict} |",
        spelt(ratio, 1)
    );
}
