//! How fast a node and a GPU are, by their benchmarks.

use rollcall_schemas::model::{Benchmark, GpuCapability, Node};

/// Speeds within 10% of the best count as equal to it, since benchmarks are no more exact.
pub(crate) const EQUAL_SPEED_RATIO: f64 = 0.9;

/// A node could report any figure. Ignoring those from here on keeps sums of speeds finite.
const IMPLAUSIBLE_SPEED: f64 = 1e100;

/// What limits a job's speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// Arithmetic, of which each core and each GPU has its own.
    Compute,
    /// Memory bandwidth, which the ranks on a node share, and of which each GPU has its own.
    Memory,
    /// The node's measured link, which its ranks share.
    Network,
}

impl Bound {
    /// Every bound.
    pub const ALL: &[Self] = &[Self::Compute, Self::Memory, Self::Network];

    /// The bound's name, as `--bound` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Network => "network",
        }
    }
}

/// How fast a node runs ranks, in the unit of the benchmark that the job's [`Bound`] names.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Speed {
    /// The speed of a rank that has the node to itself.
    pub(crate) alone: f64,
    /// The most that the speeds of all ranks on the node can add up to.
    pub(crate) total: f64,
}

impl Speed {
    /// The speed of a job that is bound by the network, on a node that holds all of its ranks.
    pub(crate) const WITHOUT_NETWORK: Self = Self {
        alone: IMPLAUSIBLE_SPEED,
        total: f64::INFINITY,
    };

    /// The speed of ranks of `cores` cores each, or `None` if the node is not measured.
    pub(crate) fn of(node: &Node, bound: Bound, cores: u32) -> Option<Self> {
        let benchmarks = &node.capability.as_ref()?.benchmarks;
        let per_core;
        let total;
        match bound {
            Bound::Compute => {
                let core_speed = result(benchmarks.iter(), "flops.core")?;
                return Some(Self::of_cores(core_speed, cores));
            }
            Bound::Memory => {
                // A daemon lists these two last, so the search starts at the end.
                let one_core = result(benchmarks.iter().rev(), "triad.core");
                let all_cores = result(benchmarks.iter().rev(), "triad.node");
                per_core = one_core.or(all_cores)?;
                total = all_cores.or(one_core)?;
            }
            Bound::Network => {
                let send = result(benchmarks.iter(), "network.send")?;
                total = send.min(result(benchmarks.iter(), "network.receive")?);
                per_core = total;
            }
        }
        Some(Self {
            alone: (per_core * f64::from(cores)).min(total),
            total,
        })
    }

    /// The speed of ranks of `cores` cores each, for a job that is bound by arithmetic.
    pub(crate) fn of_cores(core_speed: f64, cores: u32) -> Self {
        Self {
            alone: core_speed * f64::from(cores),
            total: f64::INFINITY,
        }
    }

    /// The speed of each rank when the node runs `ranks` of them.
    pub(crate) fn per_rank(self, ranks: u32) -> f64 {
        self.alone.min(self.total / f64::from(ranks))
    }
}

/// The GPU's `flops` or `triad`, or without a bound the geometric mean of both.
pub(crate) fn speed_of_gpu(gpu: &GpuCapability, bound: Option<Bound>) -> Option<f64> {
    let flops = || result(gpu.benchmarks.iter(), "flops");
    let triad = || result(gpu.benchmarks.iter().rev(), "triad");
    let speed = match bound {
        Some(Bound::Compute) => flops()?,
        Some(Bound::Memory) => triad()?,
        Some(Bound::Network) | None => (flops()? * triad()?).sqrt(),
    };
    // The grades of GPUs are kept in single precision.
    (speed as f32).is_normal().then_some(speed)
}

fn result<'a>(mut benchmarks: impl Iterator<Item = &'a Benchmark>, name: &str) -> Option<f64> {
    let benchmark = benchmarks.find(|benchmark| benchmark.name.as_deref() == Some(name))?;
    benchmark
        .value
        .filter(|speed| *speed > 0.0 && *speed < IMPLAUSIBLE_SPEED)
}
