//! Runs a kernel on pinned threads, side by side and several times.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};

use super::error::BenchError;
use super::scope::Scope;

const REPEATS: u32 = 5;

// A repeat lasts a whole number of a CPU quota's usual periods of 100 ms. A shorter one could slip
// through between two stops, and show a speed that no job gets.
pub(super) const SHORT_REPEAT: Duration = Duration::from_millis(100);
pub(super) const LONG_REPEAT: Duration = Duration::from_millis(200);

/// The work of one thread.
pub(super) trait Kernel {
    /// Works for a millisecond or so, and returns the amount done, such as operations or bytes.
    fn step(&mut self) -> Result<f64, BenchError>;

    /// Checks the results that `step` could not afford to check. It runs after the timing.
    fn check(&mut self) -> Result<(), BenchError> {
        Ok(())
    }
}

/// Returns, for each repeat, the work per second of all threads together.
///
/// `prepare` runs on each pinned thread, so the memory that it touches first is near that core.
pub(super) fn measure<K: Kernel>(
    scope: Scope<'_>,
    repeat_time: Duration,
    prepare: impl Fn() -> Result<K, BenchError> + Sync,
) -> Result<Vec<f64>, BenchError> {
    let prepare = &prepare;
    thread::scope(|threads| {
        let (preparing, all_prepared) = mpsc::channel();
        let mut start_senders = Vec::new();
        let mut workers = Vec::new();
        for &cpu in scope.cpus {
            let (start_sender, start) = mpsc::channel();
            let gate = StartGate {
                preparing: preparing.clone(),
                start,
            };
            let worker = thread::Builder::new()
                .spawn_scoped(threads, move || run_pinned(cpu, repeat_time, prepare, gate))
                .map_err(|cause| BenchError::system("start a thread", cause))?;
            start_senders.push(start_sender);
            workers.push(worker);
        }

        // Nothing is sent on this channel. The wait ends when every sender has been dropped.
        drop(preparing);
        let _ = all_prepared.recv();
        let start = Instant::now();
        for sender in &start_senders {
            let _ = sender.send(start);
        }

        let mut totals = vec![0.0; REPEATS as usize];
        for worker in workers {
            let rates = match worker.join() {
                Ok(rates) => rates?,
                Err(panic) => std::panic::resume_unwind(panic),
            };
            for (total, rate) in totals.iter_mut().zip(rates) {
                *total += rate;
            }
        }
        Ok(totals)
    })
}

/// Holds a thread back until all are prepared. Unlike a barrier, it does not wait for a thread
/// that has failed, because that thread drops its gate.
struct StartGate {
    preparing: Sender<()>,
    start: Receiver<Instant>,
}

impl StartGate {
    /// The common time of the start, or `None` if the measurement was called off.
    fn wait(self) -> Option<Instant> {
        drop(self.preparing);
        self.start.recv().ok()
    }
}

/// One thread's part of [`measure`].
fn run_pinned<K: Kernel>(
    cpu: usize,
    repeat_time: Duration,
    prepare: impl Fn() -> Result<K, BenchError>,
    gate: StartGate,
) -> Result<Vec<f64>, BenchError> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    sched_setaffinity(None, &cpus)
        .map_err(|errno| BenchError::system(format!("run on CPU {cpu}"), errno))?;
    let mut kernel = prepare()?;
    let Some(start) = gate.wait() else {
        return Ok(Vec::new());
    };

    // A warm-up lets the processor reach its speed.
    let warm = start + repeat_time / 2;
    rate_until(&mut kernel, warm)?;

    // Every thread ends each repeat at the same time by the clock, which keeps them in step.
    let mut rates = Vec::new();
    for repeat in 1..=REPEATS {
        rates.push(rate_until(&mut kernel, warm + repeat_time * repeat)?);
    }
    kernel.check()?;
    Ok(rates)
}

/// Runs the kernel until `end`, and returns its work per second.
pub(super) fn rate_until(kernel: &mut impl Kernel, end: Instant) -> Result<f64, BenchError> {
    let start = Instant::now();
    let mut work = 0.0;
    loop {
        work += kernel.step()?;
        let now = Instant::now();
        if now >= end {
            return Ok(work / (now - start).as_secs_f64());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::resources::Resources;

    struct Faulty;

    impl Kernel for Faulty {
        fn step(&mut self) -> Result<f64, BenchError> {
            Ok(1.0)
        }

        fn check(&mut self) -> Result<(), BenchError> {
            Err(BenchError::WrongResult("as planned"))
        }
    }

    #[test]
    fn a_wrong_result_gives_no_figure() {
        let resources = Resources::of_this_process().unwrap();
        let whole_node = resources.scopes().pop().unwrap();
        let outcome = measure(whole_node, Duration::from_millis(1), || Ok(Faulty));
        assert!(matches!(outcome, Err(BenchError::WrongResult(_))));
    }
}
