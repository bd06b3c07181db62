//! The processes. Each file is closed before the next is opened, so descriptors do not grow with them.

pub(crate) mod commands;
pub(crate) mod hidepid;
mod names;

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::Process;

use self::names::Names;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::{lines, number, text, words};
use crate::read::source::SHORTEST_WINDOW;
use crate::read::source::{Needs, ReadRequest, Source};

/// The CPU time of one process. With its start, a pid that is used again is told from its former owner.
#[derive(Clone, Copy)]
struct Usage {
    pid: u32,
    start_ticks: u64,
    cpu_ticks: u64,
}

/// When a process started, counted from boot, and the CPU time that it has used since.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Life {
    pub(crate) start_s: f64,
    pub(crate) cpu_s: f64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Listing {
    pub(crate) processes: Vec<(Process, Option<Life>)>,
    /// Without it, no process has its `cpu` yet.
    pub(crate) window_ms: Option<u64>,
    pub(crate) lacks_names: bool,
}

/// Sorted by pid.
struct Baseline {
    at: Instant,
    usage: Vec<Usage>,
}

#[derive(Default)]
pub(crate) struct Reader {
    names: Names,
    /// The last two that are a window apart, newest first.
    baselines: Vec<Baseline>,
}

impl Source for Reader {
    type Value = Listing;
    const NAME: &'static str = "pids";
    const NEEDED_BY: Needs = &[(&[Section::Pids], max_age::SAMPLE)];
    const DECIDES_PLACEMENT: bool = false;
    // A loaded machine with very many processes would otherwise never report them.
    const STALE_LIMIT: Duration = Duration::from_secs(30);

    fn read(
        &mut self,
        files: &mut Files,
        request: &ReadRequest,
        listing: &mut Listing,
    ) -> Result<(), ReadError> {
        self.baselines
            .retain(|baseline| baseline.at.elapsed() <= max_age::SLOW);
        let mut at = Instant::now();
        let mut found = scan(files)?;
        // A second look gives the use of CPU now, if there is time for one. A copy of /proc stands still.
        if self.baselines.is_empty() && files.is_live() && at.elapsed() < SHORTEST_WINDOW {
            self.baselines.push(Baseline {
                at,
                usage: found.drain(..).filter_map(|(_, usage)| usage).collect(),
            });
            std::thread::sleep(SHORTEST_WINDOW.saturating_sub(at.elapsed()));
            at = Instant::now();
            found = scan(files)?;
        }
        let baseline = self
            .baselines
            .iter()
            .find(|baseline| at - baseline.at >= SHORTEST_WINDOW);
        let ticks_per_s = rustix::param::clock_ticks_per_second() as f64;
        self.names.update(
            &request.settings.root,
            found
                .iter()
                .filter_map(|(process, _)| process.uid)
                .collect(),
        );
        for (process, usage) in &mut found {
            process.user = process.uid.and_then(|uid| self.names.of(uid));
            process.cpu = usage.as_ref().zip(baseline).and_then(|(usage, baseline)| {
                let cpus = baseline.ticks_since(usage)? as f64
                    / ticks_per_s
                    / (at - baseline.at).as_secs_f64();
                Some((cpus * 100.0).round() / 100.0)
            });
        }
        listing.window_ms = baseline.map(|baseline| (at - baseline.at).as_millis() as u64);
        listing.lacks_names = self.names.is_looking();
        if self
            .baselines
            .first()
            .is_none_or(|newest| at - newest.at >= SHORTEST_WINDOW)
        {
            self.baselines.truncate(1);
            self.baselines.insert(
                0,
                Baseline {
                    at,
                    usage: found.iter().filter_map(|(_, usage)| *usage).collect(),
                },
            );
        }
        let life = |usage: Usage| Life {
            start_s: usage.start_ticks as f64 / ticks_per_s,
            cpu_s: usage.cpu_ticks as f64 / ticks_per_s,
        };
        listing.processes = found
            .into_iter()
            .map(|(process, usage)| (process, usage.map(life)))
            .collect();
        Ok(())
    }
}

impl Baseline {
    fn ticks_since(&self, now: &Usage) -> Option<u64> {
        let before = self
            .usage
            .binary_search_by_key(&now.pid, |usage| usage.pid)
            .ok()
            .map(|place| self.usage[place]);
        now.cpu_ticks.checked_sub(
            before
                .filter(|before| before.start_ticks == now.start_ticks)
                .map_or(0, |before| before.cpu_ticks),
        )
    }
}

/// A process that ends between the listing and the read is skipped.
fn scan(files: &mut Files) -> Result<Vec<(Process, Option<Usage>)>, ReadError> {
    let pids = files.numbered("proc", "")?;
    let mut found = Vec::with_capacity(pids.len());
    found.extend(pids.into_iter().filter_map(|pid| {
        let (mut process, usage) = parse_stat(pid, files.read(&format!("proc/{pid}/stat")).ok()?)?;
        process.uid = owner(files, pid);
        Some((process, usage))
    }));
    Ok(found)
}

/// The effective user. The kernel makes it the directory's owner, which is far cheaper to ask than `status`.
fn owner(files: &mut Files, pid: u32) -> Option<u32> {
    if files.is_live() {
        let uid = files.metadata(&format!("proc/{pid}")).ok()?.uid();
        files.record(|| (format!("proc/{pid}/status"), format!("Uid:\t{uid}\n")));
        return Some(uid);
    }
    let ids = lines(files.read(&format!("proc/{pid}/status")).ok()?)
        .find_map(|line| line.strip_prefix(b"Uid:"))?;
    number(words(ids).take(2).last()?)?.try_into().ok()
}

/// The name in a process's `stat`, and what follows it. It may hold any bytes, brackets too.
pub(crate) fn split_at_name(stat: &[u8]) -> Option<(&[u8], &[u8])> {
    let (open, close) = (memchr::memchr(b'(', stat)?, memchr::memrchr(b')', stat)?);
    Some((stat.get(open + 1..close)?, &stat[close + 1..]))
}

fn parse_stat(pid: u32, stat: &[u8]) -> Option<(Process, Option<Usage>)> {
    let (name, rest) = split_at_name(stat)?;
    let mut words = words(rest);
    let fields: [_; 22] = std::array::from_fn(|_| words.next());
    // proc(5) counts from 1, with the pid and the name.
    let field = |number_in_manual: usize| fields[number_in_manual - 3].and_then(number);
    let process = Process::with(|process| {
        process.pid = Some(pid);
        process.name = Some(text(&name[..name.len().min(64)]));
        process.state = fields[0].filter(|state| state.len() == 1).map(text);
        process.ppid = field(4).and_then(|ppid| ppid.try_into().ok());
        process.threads = field(20).and_then(|threads| threads.try_into().ok());
        process.rss_bytes =
            field(24).and_then(|pages| pages.checked_mul(rustix::param::page_size() as u64));
    });
    let usage = || {
        Some(Usage {
            pid,
            start_ticks: field(22)?,
            cpu_ticks: field(14)? + field(15)?,
        })
    };
    Some((process, usage()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn add(tree: &Tree, pid: u32, name: &[u8], cpu_ticks: u64, start_ticks: u64) {
        let rest =
            format!(") R 1 0 0 0 0 0 0 0 0 0 {cpu_ticks} 0 0 0 20 0 3 0 {start_ticks} 0 2 0\n");
        tree.write(
            &format!("proc/{pid}/stat"),
            [format!("{pid} (").as_bytes(), name, rest.as_bytes()].concat(),
        );
        tree.write(
            &format!("proc/{pid}/status"),
            "Name:\tx\nUid:\t0\t1234\t0\t0\n",
        );
    }

    #[test]
    fn a_name_may_hold_anything_and_a_process_that_has_gone_is_skipped() {
        let tree = Tree::new(&[("proc/8/status", ""), ("proc/9/stat", "")]);
        add(&tree, 7, b"a) S 9 (b\n\xff", 0, 4000);
        let pids = tree.read::<Reader>().unwrap();
        let [(process, life)] = &pids.processes[..] else {
            panic!("{pids:?}")
        };
        assert_eq!(
            (process.name.as_deref(), process.state.as_deref()),
            (Some("a) S 9 (b\n\u{fffd}"), Some("R"))
        );
        assert_eq!(
            (
                process.ppid,
                process.uid,
                process.threads,
                life.map(|life| life.start_s)
            ),
            (Some(1), Some(1234), Some(3), Some(40.0))
        );
        assert_eq!(
            process.rss_bytes,
            Some(2 * rustix::param::page_size() as u64)
        );
    }

    #[test]
    fn cpu_is_the_use_since_the_last_look_even_if_a_pid_is_used_again() {
        let tree = Tree::new(&[]);
        add(&tree, 1, b"steady", 1_000_400, 5);
        add(&tree, 2, b"reborn", 200, 999);
        let usage = vec![
            Usage {
                pid: 1,
                start_ticks: 5,
                cpu_ticks: 1_000_000,
            },
            Usage {
                pid: 2,
                start_ticks: 6,
                cpu_ticks: 150,
            },
        ];
        let baselines = vec![Baseline {
            at: Instant::now() - Duration::from_secs(2),
            usage,
        }];
        let pids = tree
            .read_with(
                &mut Reader {
                    baselines,
                    ..Reader::default()
                },
                tree.settings(),
            )
            .unwrap();
        let seconds_used = |(process, _): &(Process, _)| {
            (process.cpu.unwrap() * pids.window_ms.unwrap() as f64 / 1000.0).round()
        };
        assert_eq!(
            pids.processes.iter().map(seconds_used).collect::<Vec<_>>(),
            [4.0, 2.0]
        );
    }
}
