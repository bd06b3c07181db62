//! A measured speed, of a node or of one of its GPUs.

elements! {
    /// A measured speed.
    Benchmark {
        attributes {
            /// What was measured, such as `flops.core`.
            name: Option<String>,
            /// The result, in `unit`.
            value: Option<f64>,
            /// The unit, such as `GFLOP/s`.
            unit: Option<String>,
            /// How far the repeats of the run lay apart, as a fraction of `value`.
            spread: Option<f64>,
            /// Time since the measurement, in seconds.
            age_s: Option<f64>,
            /// The last few runs' results in `unit`, newest first, with spaces between.
            recent: Option<String>,
        }
    }
}

impl Benchmark {
    /// The value of the one of `benchmarks` that has this name.
    pub(super) fn value_of(benchmarks: &[Self], name: &str) -> Option<f64> {
        benchmarks
            .iter()
            .find(|benchmark| benchmark.name.as_deref() == Some(name))?
            .value
    }
}
