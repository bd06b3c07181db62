//! Asks file systems for their size, which may hang for ever on NFS, Lustre or FUSE.
//!
//! One thread works through the list. When it stalls, another takes over the rest. A path is not asked again
//! while it, or a directory above it, has a question outstanding, so a dead server holds one thread a mount.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use rollcall_support::lock;

/// How long a round may take. It is well within the time that a source is waited for.
const ROUND: Duration = Duration::from_millis(400);
/// How long a thread may make no progress before another is started.
const STALL: Duration = Duration::from_millis(10);
const MAX_THREADS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Space {
    pub(super) device: u64,
    pub(super) total_bytes: u64,
    pub(super) free_bytes: u64,
    pub(super) free_files: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Answered(Result<Space, Errno>),
    Hung(Duration),
    /// The round ended before it had a fair chance.
    NotAsked,
}

#[derive(Default)]
struct Work {
    queue: VecDeque<PathBuf>,
    outstanding: HashMap<PathBuf, Instant>,
    answers: HashMap<PathBuf, Result<Space, Errno>>,
}

pub(super) struct Prober {
    shared: Arc<(Mutex<Work>, Condvar)>,
    ask: fn(&Path) -> Result<Space, Errno>,
}

impl Default for Prober {
    fn default() -> Self {
        Self {
            shared: Arc::default(),
            ask: space,
        }
    }
}

fn space(path: &Path) -> Result<Space, Errno> {
    let (fs, device) = (rustix::fs::statvfs(path)?, rustix::fs::stat(path)?.st_dev);
    let bytes = |blocks: u64| blocks.saturating_mul(fs.f_frsize);
    let free_files = (fs.f_files > 0).then_some(fs.f_favail);
    Ok(Space {
        device,
        total_bytes: bytes(fs.f_blocks),
        free_bytes: bytes(fs.f_bavail),
        free_files,
    })
}

impl Work {
    /// When the question was put that `path` has to wait for.
    fn blocked_since(&self, path: &Path) -> Option<Instant> {
        path.ancestors()
            .find_map(|above| self.outstanding.get(above))
            .copied()
    }

    fn next_place(&self) -> Option<usize> {
        self.queue
            .iter()
            .position(|path| self.blocked_since(path).is_none())
    }
}

impl Prober {
    /// One outcome for each path.
    pub(super) fn round(&self, paths: &[PathBuf]) -> Vec<Outcome> {
        let (start, (work, finished)) = (Instant::now(), &*self.shared);
        let mut work = lock(work);
        // What came after the last round had ended is from a mount that is slow, and not hung.
        let late = std::mem::take(&mut work.answers);
        let mut queue: Vec<_> = paths
            .iter()
            .filter(|path| !work.outstanding.contains_key(*path))
            .cloned()
            .collect();
        // Parents first, so that what lies below a hung mount is not tried.
        queue.sort();
        queue.dedup();
        work.queue = queue.into();
        let mut answered = None;
        while start.elapsed() < ROUND {
            let has_more = work.next_place().is_some();
            // What already hung in an earlier round is not waited for again.
            if !has_more && work.outstanding.values().all(|since| *since < start) {
                break;
            }
            let is_stalled = answered
                .replace(work.answers.len())
                .is_none_or(|before| before == work.answers.len());
            if has_more && is_stalled && work.outstanding.len() < MAX_THREADS {
                self.start_thread();
            }
            work = finished
                .wait_timeout(work, STALL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        work.queue.clear();
        let outcome = |path: &PathBuf| match (
            work.answers.get(path),
            work.blocked_since(path).map(|since| since.elapsed()),
        ) {
            (Some(answer), _) => Outcome::Answered(*answer),
            (None, _) if late.contains_key(path) => Outcome::Answered(late[path]),
            (None, Some(waited)) if waited >= ROUND / 2 => Outcome::Hung(waited),
            _ => Outcome::NotAsked,
        };
        let outcomes = paths.iter().map(outcome).collect();
        work.answers.clear();
        outcomes
    }

    /// If no thread can be had, the paths are simply not asked.
    fn start_thread(&self) {
        let (shared, ask) = (Arc::clone(&self.shared), self.ask);
        let _ = crate::helper_threads::run(
            "statfs",
            Box::new(move || {
                let mut work = lock(&shared.0);
                while let Some(path) = work.next_place().and_then(|place| work.queue.remove(place))
                {
                    work.outstanding.insert(path.clone(), Instant::now());
                    drop(work);
                    let answer = ask(&path);
                    work = lock(&shared.0);
                    work.outstanding.remove(&path);
                    work.answers.insert(path, answer);
                }
                shared.1.notify_all();
            }),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_mount_that_answered_late_is_not_hung() {
        let ask = |_: &Path| loop {
            std::thread::park();
        };
        let (prober, paths) = (
            Prober {
                ask,
                ..Prober::default()
            },
            [PathBuf::from("/slow")],
        );
        lock(&prober.shared.0)
            .answers
            .insert(paths[0].clone(), Err(Errno::ACCESS));
        assert!(!matches!(prober.round(&paths)[0], Outcome::Hung(_)));
        assert!(matches!(prober.round(&paths)[0], Outcome::Hung(_)));
    }

    #[test]
    fn a_hung_mount_is_asked_once_and_spares_the_others() {
        static STUCK: AtomicUsize = AtomicUsize::new(0);
        let ask = |path: &Path| {
            if path.starts_with("/dead") {
                STUCK.fetch_add(1, Ordering::SeqCst);
                loop {
                    std::thread::park();
                }
            }
            Err(Errno::ACCESS)
        };
        let (prober, paths) = (
            Prober {
                ask,
                ..Prober::default()
            },
            ["/dead/below", "/dead", "/", "/home"].map(PathBuf::from),
        );
        let settled =
            || Some(prober.round(&paths)).filter(|outcomes| !outcomes.contains(&Outcome::NotAsked));
        for outcomes in std::iter::repeat_with(settled).flatten().take(3) {
            assert!(matches!(
                outcomes[..],
                [
                    Outcome::Hung(_),
                    Outcome::Hung(_),
                    Outcome::Answered(_),
                    Outcome::Answered(_)
                ]
            ));
        }
        assert_eq!(STUCK.load(Ordering::SeqCst), 1);
    }
}
