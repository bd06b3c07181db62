//! The view of measured speeds.

use super::Cell::{self, Real, Seconds};
use super::{Subject, View, column};

pub(super) const SPEED: View = View {
    remark,
    ..View::of_nodes(
        "speed",
        &[
            column("GFLOP/S", "flops.node", |row| result(row, "flops.node")),
            column("A CORE", "flops.core", |row| result(row, "flops.core")),
            column("GB/S", "triad.node", |row| result(row, "triad.node")),
            column("A CORE", "triad.core", |row| result(row, "triad.core")),
            column("AGE", "age_s", |row| {
                row.all()?
                    .benchmarks
                    .iter()
                    .filter_map(|result| Some(result.age_s? as u64))
                    .max()
                    .map(Seconds)
            }),
            super::resources::MODEL,
        ],
    )
};

fn result(row: Subject<'_>, name: &str) -> Option<Cell> {
    Some(Real(row.all()?.benchmark(name)?, 1))
}

fn remark(row: Subject<'_>) -> Option<String> {
    let is_cause = |source: &str| ["benchmarks", "rollcall-bench"].contains(&source);
    row.all()?
        .unavailable
        .iter()
        .find(|gap| gap.source.as_deref().is_some_and(is_cause))
        .map(ToString::to_string)
}
