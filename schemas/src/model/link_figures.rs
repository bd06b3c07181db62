//! What `rollcall links` has measured of a node's link, which the node keeps as benchmarks.

use super::benchmark::Benchmark;
use super::capability::Capability;

const BYTES_PER_GB: f64 = 1e9;

/// The benchmarks' names and units, in the order of [`LinkFigures::values`].
const BENCHMARKS: [(&str, &str); 7] = [
    ("network.send", "GB/s"),
    ("network.receive", "GB/s"),
    ("network.expected", "GB/s"),
    ("network.latency", "us"),
    ("network.loss", "%"),
    ("network.mtu", "bytes"),
    ("network.expected_mtu", "bytes"),
];

/// A node's own figures. A bad partner has no part in them.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LinkFigures {
    pub send_bytes_per_s: f64,
    pub receive_bytes_per_s: f64,
    /// The rate that the node is held to. Only a slow node is far under it.
    pub expected_bytes_per_s: f64,
    /// Half of a round trip.
    pub latency_us: f64,
    /// The share of the packets that are lost without congestion.
    pub loss: f64,
    /// The largest packet that the node sends and that arrives.
    pub mtu: u32,
    /// This differs from `mtu` only on a node with a fault in that.
    pub expected_mtu: u32,
}

impl LinkFigures {
    /// The figures that a node keeps, if it has all of them.
    pub fn of(capability: &Capability) -> Option<Self> {
        let mut values = BENCHMARKS
            .iter()
            .map(|(name, _)| capability.benchmark(name));
        let mut next = || values.next().flatten();
        Some(Self {
            send_bytes_per_s: next()? * BYTES_PER_GB,
            receive_bytes_per_s: next()? * BYTES_PER_GB,
            expected_bytes_per_s: next()? * BYTES_PER_GB,
            latency_us: next()?,
            loss: next()? / 100.0,
            mtu: next()? as u32,
            expected_mtu: next()? as u32,
        })
    }

    /// The time since a node's figures were measured, in seconds.
    pub fn age_s(capability: &Capability) -> Option<f64> {
        let mut benchmarks = capability.benchmarks.iter();
        benchmarks.find(|benchmark| benchmark.is_of_link())?.age_s
    }

    /// The figures as the node keeps them.
    pub fn to_benchmarks(self) -> Vec<Benchmark> {
        let benchmarks = BENCHMARKS
            .into_iter()
            .zip(self.values())
            .map(|((name, unit), value)| {
                Benchmark::with(|benchmark| {
                    benchmark.name = Some(name.into());
                    benchmark.unit = Some(unit.into());
                    benchmark.value = Some((value * 1e6).round() / 1e6);
                })
            });
        benchmarks.collect()
    }

    fn values(self) -> [f64; BENCHMARKS.len()] {
        [
            self.send_bytes_per_s / BYTES_PER_GB,
            self.receive_bytes_per_s / BYTES_PER_GB,
            self.expected_bytes_per_s / BYTES_PER_GB,
            (self.latency_us * 10.0).round() / 10.0,
            self.loss * 100.0,
            self.mtu.into(),
            self.expected_mtu.into(),
        ]
    }
}

#[doc(hidden)]
impl Benchmark {
    /// Whether this is one of the [`LinkFigures`].
    pub fn is_of_link(&self) -> bool {
        let own = self.name.as_deref().unwrap_or_default();
        BENCHMARKS.iter().any(|(name, _)| *name == own)
    }
}

#[doc(hidden)]
impl Capability {
    /// The results of the benchmarks that have measured the node itself, and not its link.
    pub fn own_benchmarks(&self) -> impl Iterator<Item = &Benchmark> {
        self.benchmarks
            .iter()
            .filter(|benchmark| !benchmark.is_of_link())
    }
}
