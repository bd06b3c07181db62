//! Runs a kernel on pinned threads, side by side and several times.

use std::fmt;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rollcall_schemas::text::Bytes;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::bench::Scope;

const REPEATS: u32 = 5;
/// A whole number of a CPU quota's usual periods, so that no repeat slips through between two stops.
pub(crate) const BRIEF: Duration = Duration::from_millis(100);
pub(crate) const THOROUGH: Duration = Duration::from_millis(200);

/// Why a benchmark gave no figure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BenchError {
    /// The kernel's check of its own result failed.
    #[error("wrong result: {0}; suspect the processor or the memory")]
    WrongResult(&'static str),
    /// A smaller run would have measured the caches.
    #[error("it needs {0} of memory, which is over half of what is free")]
    TooLittleMemory(Bytes),
    /// The system refused something.
    #[error("cannot {what}: {cause}")]
    System {
        /// What was tried.
        what: String,
        /// The system's error.
        cause: io::Error,
    },
}

impl BenchError {
    pub(crate) fn system(what: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::System {
            what: what.into(),
            cause: cause.into(),
        }
    }

    pub(crate) fn unless(is_right: bool, what: &'static str) -> Result<(), Self> {
        if is_right {
            Ok(())
        } else {
            Err(Self::WrongResult(what))
        }
    }
}

/// One result. It prints as a plug-in's lines do.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// Such as `flops.core`.
    pub name: String,
    /// The median of the repeats.
    pub value: f64,
    /// Such as `GFLOP/s`.
    pub unit: &'static str,
    /// The range of the repeats, as a fraction of `value`.
    pub spread: f64,
}

impl Figure {
    pub(crate) fn new(
        name: &str,
        scope: Scope<'_>,
        unit: &'static str,
        repeats: impl IntoIterator<Item = f64>,
    ) -> Self {
        let mut repeats: Vec<f64> = repeats.into_iter().collect();
        repeats.sort_by(f64::total_cmp);
        let value = repeats[repeats.len() / 2];
        Self {
            name: format!("{name}.{}", scope.name),
            value,
            unit,
            spread: (repeats[repeats.len() - 1] - repeats[0]) / value,
        }
    }

    /// From work a second, in billions.
    pub(crate) fn giga(name: &str, scope: Scope<'_>, unit: &'static str, rates: Vec<f64>) -> Self {
        Self::new(name, scope, unit, rates.into_iter().map(|rate| rate / 1e9))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            value,
            unit,
            spread,
        } = self;
        let decimals = (3.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
        write!(
            f,
            "{name}={value:.decimals$} {unit}\n{name}.spread={spread:.3}"
        )
    }
}

/// One thread's work.
pub(crate) trait Kernel {
    /// Works for a millisecond or so, and says how much was done.
    fn step(&mut self) -> Result<f64, BenchError>;

    /// Checks what `step` could not afford to.
    fn check(&mut self) -> Result<(), BenchError> {
        Ok(())
    }
}

/// The work a second of all threads together, for each repeat.
///
/// `prepare` runs on the pinned thread, so the memory that it touches first is that core's own.
pub(crate) fn measure<K: Kernel>(
    scope: Scope<'_>,
    repeat: Duration,
    prepare: impl Fn() -> Result<K, BenchError> + Sync,
) -> Result<Vec<f64>, BenchError> {
    let work = |cpu: usize, ready: Sender<()>, go: Receiver<Instant>| {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only)
            .map_err(|errno| BenchError::system(format!("run on CPU {cpu}"), errno))?;
        let mut kernel = prepare()?;
        drop(ready);
        let Ok(start) = go.recv() else {
            return Ok(Vec::new());
        };
        // The clock keeps the threads in step. The first stretch lets the processor reach its speed.
        rate(&mut kernel, start + repeat / 2)?;
        let rates =
            (1..=REPEATS).map(|number| rate(&mut kernel, start + repeat / 2 + repeat * number));
        let rates = rates.collect::<Result<Vec<_>, _>>()?;
        kernel.check().map(|()| rates)
    };
    std::thread::scope(|threads| {
        let (ready, all_ready) = mpsc::channel();
        let spawn = |cpu: &usize| {
            let ((go, start), ready, cpu, work) = (mpsc::channel(), ready.clone(), *cpu, &work);
            std::thread::Builder::new()
                .spawn_scoped(threads, move || work(cpu, ready, start))
                .map(|thread| (go, thread))
        };
        let workers = scope.cpus.iter().map(spawn).collect::<io::Result<Vec<_>>>();
        let workers = workers.map_err(|cause| BenchError::system("start a thread", cause))?;
        drop(ready);
        // This ends when every thread has dropped its sender.
        let _ = all_ready.recv();
        let start = Instant::now();
        workers.iter().for_each(|(go, _)| _ = go.send(start));
        let mut sums = vec![0.0; REPEATS as usize];
        for (_, thread) in workers {
            let rates = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            sums.iter_mut()
                .zip(rates)
                .for_each(|(sum, rate)| *sum += rate);
        }
        Ok(sums)
    })
}

/// The work a second from now until `end`.
pub(crate) fn rate(kernel: &mut impl Kernel, end: Instant) -> Result<f64, BenchError> {
    let (start, mut work) = (Instant::now(), 0.0);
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

    struct Faulty;

    impl Kernel for Faulty {
        fn step(&mut self) -> Result<f64, BenchError> {
            Ok(1.0)
        }

        fn check(&mut self) -> Result<(), BenchError> {
            BenchError::unless(false, "as planned")
        }
    }

    #[test]
    fn a_wrong_result_gives_no_figure() {
        let bench = crate::Bench::here().unwrap();
        let outcome = measure(
            bench.scopes().last().unwrap(),
            Duration::from_millis(1),
            || Ok(Faulty),
        );
        assert!(matches!(outcome, Err(BenchError::WrongResult(_))));
    }

    #[test]
    fn a_figure_is_the_median_with_the_range_as_its_spread() {
        let figure = Figure::new(
            "x",
            Scope {
                name: "core",
                cpus: &[0],
            },
            "ns",
            [20.0, 19.0, 24.0],
        );
        assert_eq!(figure.to_string(), "x.core=20.00 ns\nx.core.spread=0.250");
    }
}
