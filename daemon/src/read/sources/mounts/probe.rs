//! Asks file systems for their size, which may hang for ever on NFS, Lustre or FUSE.
//!
//! One thread works through a queue of paths. When it stalls, another takes over the rest. A path
//! is not asked about while a call for it, or for a directory above it, is in flight. So a dead
//! server holds one thread for each of its mounts, however often they are probed.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rollcall_support::{helper_threads, lock};
use rustix::io::Errno;

/// How long one round of probes may take. It is well within the time that a source is waited for.
const ROUND_TIMEOUT: Duration = Duration::from_millis(400);
/// How long a call must have been in flight for its file system to count as hung.
const HUNG_AFTER: Duration = Duration::from_millis(200);
/// How long the threads may make no progress before another is started.
const STALL_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_THREADS: usize = 64;

/// The size of a file system, and what an unprivileged user can still take of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Space {
    pub(super) device: u64,
    pub(super) total_bytes: u64,
    pub(super) free_bytes: u64,
    /// `None` on a file system that has no fixed number of inodes.
    pub(super) free_files: Option<u64>,
}

/// What came of probing one path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ProbeOutcome {
    Measured(Space),
    Failed(Errno),
    /// The call for this path, or for a directory above it, has been in flight for this long.
    Hung(Duration),
    /// The round ended before the path had a fair chance.
    NotAsked,
}

/// The call that may hang. Tests put another in its place.
type Measure = fn(&Path) -> Result<Space, Errno>;

pub(super) struct Prober {
    pool: Arc<ProbePool>,
}

/// What a [`Prober`] shares with its threads.
struct ProbePool {
    measure: Measure,
    probes: Mutex<Probes>,
    /// Notified when a thread finds nothing more to do.
    thread_finished: Condvar,
}

/// Each path is queued, then in flight, and then answered.
#[derive(Default)]
struct Probes {
    queued: VecDeque<PathBuf>,
    /// When each call that has not returned was made.
    in_flight: HashMap<PathBuf, Instant>,
    answered: HashMap<PathBuf, ProbeOutcome>,
}

impl Default for Prober {
    fn default() -> Self {
        Self::new(measure_space)
    }
}

impl Prober {
    fn new(measure: Measure) -> Self {
        let pool = ProbePool {
            measure,
            probes: Mutex::default(),
            thread_finished: Condvar::new(),
        };
        Self {
            pool: Arc::new(pool),
        }
    }

    /// Runs one round of probes, and gives an outcome for each of `paths`, in their order.
    pub(super) fn probe(&self, paths: &[PathBuf]) -> Vec<ProbeOutcome> {
        let started_at = Instant::now();
        let mut probes = lock(&self.pool.probes);
        // An answer that came after the last round had ended shows that its mount is only slow.
        let late_answers = mem::take(&mut probes.answered);
        probes.enqueue(paths);

        let mut answered_before = None;
        while started_at.elapsed() < ROUND_TIMEOUT {
            let can_start_more = probes.next_startable().is_some();
            // A call that already hung in an earlier round is not waited for again.
            let awaits_answer = probes.in_flight.values().any(|at| *at >= started_at);
            if !can_start_more && !awaits_answer {
                break;
            }

            let answered = probes.answered.len();
            let has_progressed = answered_before.is_some_and(|before| before != answered);
            answered_before = Some(answered);
            if can_start_more && !has_progressed && probes.in_flight.len() < MAX_THREADS {
                self.start_thread();
            }

            let woken = self
                .pool
                .thread_finished
                .wait_timeout(probes, STALL_TIMEOUT);
            (probes, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }

        let outcomes = paths
            .iter()
            .map(|path| probes.outcome(path, &late_answers))
            .collect();
        probes.queued.clear();
        probes.answered.clear();
        outcomes
    }

    fn start_thread(&self) {
        let pool = Arc::clone(&self.pool);
        // If no thread can be had, the paths stay queued, and are reported as not asked.
        let _ = helper_threads::run("statfs", Box::new(move || pool.work_through_queue()));
    }
}

impl ProbePool {
    fn work_through_queue(&self) {
        let mut probes = lock(&self.probes);
        while let Some(path) = probes.start_next() {
            drop(probes);
            let outcome = match (self.measure)(&path) {
                Ok(space) => ProbeOutcome::Measured(space),
                Err(errno) => ProbeOutcome::Failed(errno),
            };

            probes = lock(&self.probes);
            probes.in_flight.remove(&path);
            probes.answered.insert(path, outcome);
        }
        self.thread_finished.notify_all();
    }
}

impl Probes {
    /// Queues those of `paths` that are not in flight. Parents come first, so that what lies below
    /// a hung mount is not tried.
    fn enqueue(&mut self, paths: &[PathBuf]) {
        let mut queue = paths.to_vec();
        queue.retain(|path| !self.in_flight.contains_key(path));
        queue.sort();
        queue.dedup();
        self.queued = queue.into();
    }

    /// When the call was made that `path` has to wait for, if there is one.
    fn blocked_since(&self, path: &Path) -> Option<Instant> {
        path.ancestors()
            .find_map(|above| self.in_flight.get(above))
            .copied()
    }

    /// The index of the first queued path that need not wait.
    fn next_startable(&self) -> Option<usize> {
        self.queued
            .iter()
            .position(|path| self.blocked_since(path).is_none())
    }

    /// Takes the first path that need not wait from the queue, and marks it as in flight.
    fn start_next(&mut self) -> Option<PathBuf> {
        let index = self.next_startable()?;
        let path = self.queued.remove(index)?;
        self.in_flight.insert(path.clone(), Instant::now());
        Some(path)
    }

    fn outcome(&self, path: &Path, late_answers: &HashMap<PathBuf, ProbeOutcome>) -> ProbeOutcome {
        if let Some(outcome) = self.answered.get(path).or_else(|| late_answers.get(path)) {
            return *outcome;
        }
        match self.blocked_since(path).map(|since| since.elapsed()) {
            Some(waited) if waited >= HUNG_AFTER => ProbeOutcome::Hung(waited),
            _ => ProbeOutcome::NotAsked,
        }
    }
}

fn measure_space(path: &Path) -> Result<Space, Errno> {
    let sizes = rustix::fs::statvfs(path)?;
    Ok(Space {
        device: rustix::fs::stat(path)?.st_dev,
        total_bytes: sizes.f_blocks.saturating_mul(sizes.f_frsize),
        free_bytes: sizes.f_bavail.saturating_mul(sizes.f_frsize),
        free_files: (sizes.f_files > 0).then_some(sizes.f_favail),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const REFUSED: ProbeOutcome = ProbeOutcome::Failed(Errno::ACCESS);

    fn hang() -> ! {
        loop {
            std::thread::park();
        }
    }

    /// Probes until a round has asked about every path, which a busy machine may delay.
    fn probe_all(prober: &Prober, paths: &[PathBuf]) -> Vec<ProbeOutcome> {
        loop {
            let outcomes = prober.probe(paths);
            if !outcomes.contains(&ProbeOutcome::NotAsked) {
                return outcomes;
            }
        }
    }

    #[test]
    fn a_mount_that_answered_late_is_not_hung() {
        let prober = Prober::new(|_| hang());
        let paths = [PathBuf::from("/slow")];
        lock(&prober.pool.probes)
            .answered
            .insert(paths[0].clone(), REFUSED);

        assert_eq!(prober.probe(&paths), [REFUSED]);
        assert!(matches!(prober.probe(&paths)[0], ProbeOutcome::Hung(_)));
    }

    #[test]
    fn a_hung_mount_is_asked_once_and_spares_the_others() {
        static HUNG_CALLS: AtomicUsize = AtomicUsize::new(0);
        let prober = Prober::new(|path| {
            if path.starts_with("/dead") {
                HUNG_CALLS.fetch_add(1, Ordering::SeqCst);
                hang();
            }
            Err(Errno::ACCESS)
        });

        let paths = ["/dead/below", "/dead", "/", "/home"].map(PathBuf::from);
        for _ in 0..3 {
            let outcomes = probe_all(&prober, &paths);
            assert!(matches!(outcomes[0], ProbeOutcome::Hung(_)));
            assert!(matches!(outcomes[1], ProbeOutcome::Hung(_)));
            assert_eq!(outcomes[2..], [REFUSED, REFUSED]);
        }
        assert_eq!(HUNG_CALLS.load(Ordering::SeqCst), 1);
    }
}
