//! The suites: one file each, and one line each in the list below.

mod disk;
mod flops;
mod integer;
mod latency;
mod solve;
mod triad;

use crate::bench::{Bench, Scope};
use crate::harness::{BenchError, Figure};

type Figures = Result<Vec<Figure>, BenchError>;

/// Benchmarks that are run together.
#[derive(Debug)]
pub struct Suite {
    name: &'static str,
    in_scope: fn(&Bench, Scope<'_>) -> Figures,
}

impl Suite {
    /// Every suite.
    pub const ALL: &[Self] = &[
        Self {
            name: "flops",
            in_scope: flops::run,
        },
        Self {
            name: "triad",
            in_scope: triad::run,
        },
        Self {
            name: "latency",
            in_scope: latency::run,
        },
        Self {
            name: "integer",
            in_scope: integer::run,
        },
        Self {
            name: "solve",
            in_scope: solve::run,
        },
        Self {
            name: "disk",
            in_scope: disk::run,
        },
    ];

    /// The suite with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|suite| suite.name == name)
    }

    /// Such as `flops`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it runs unasked. What writes to a disk does not.
    pub fn is_default(&self) -> bool {
        self.name != "disk"
    }

    /// Its figures for one core, and then for the whole node.
    pub fn run(&self, bench: &Bench) -> Result<Vec<Figure>, BenchError> {
        Ok(bench
            .scopes()
            .map(|scope| (self.in_scope)(bench, scope))
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }
}
