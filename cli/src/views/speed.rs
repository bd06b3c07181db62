//! The view of measured speeds.

use super::cell::Cell::{self, Real, Seconds};
use super::resources::{CPU_MODEL, of_nodes};
use super::view::{Row, View, column};

/// The sources that can say why a node has no speeds.
const SPEED_SOURCES: [&str; 2] = ["benchmarks", "rollcall-bench"];

pub(super) const SPEED: View = View {
    remark: missing_speeds,
    ..of_nodes(
        "speed",
        &[
            column("GFLOP/S", "flops.node", |row| speed(row, "flops.node")),
            column("A CORE", "flops.core", |row| speed(row, "flops.core")),
            column("GB/S", "triad.node", |row| speed(row, "triad.node")),
            column("A CORE", "triad.core", |row| speed(row, "triad.core")),
            column("AGE", "age_s", oldest_result),
            CPU_MODEL,
        ],
    )
};

fn speed(row: Row<'_>, benchmark: &str) -> Option<Cell> {
    Some(Real(row.capability()?.benchmark(benchmark)?, 1))
}

fn oldest_result(row: Row<'_>) -> Option<Cell> {
    let results = row.capability()?.own_benchmarks();
    let ages_s = results.filter_map(|result| Some(result.age_s? as u64));
    ages_s.max().map(Seconds)
}

fn missing_speeds(row: Row<'_>) -> Option<String> {
    let gap = row.capability()?.unavailable.iter().find(|gap| {
        let source = gap.source.as_deref().unwrap_or_default();
        SPEED_SOURCES.contains(&source)
    })?;
    Some(gap.to_string())
}
