//! The suites. A new one is a file here, and a line in [`Suite::ALL`].

mod disk;
mod flops;
mod integer;
mod latency;
mod solve;
mod triad;

use super::error::BenchError;
use super::figure::Figure;
use super::resources::Resources;
use super::scope::Scope;

type RunInScope = fn(&Resources, Scope<'_>) -> Result<Vec<Figure>, BenchError>;

/// Benchmarks that are run together.
#[derive(Debug)]
pub struct Suite {
    name: &'static str,
    run_in_scope: RunInScope,
    is_default: bool,
}

impl Suite {
    /// Every suite, in the order in which they run.
    pub const ALL: &[Self] = &[
        Self::new("flops", flops::run),
        Self::new("triad", triad::run),
        Self::new("latency", latency::run),
        Self::new("integer", integer::run),
        Self::new("solve", solve::run),
        // Nothing is written to a disk unasked.
        Self::new("disk", disk::run).only_on_request(),
    ];

    const fn new(name: &'static str, run_in_scope: RunInScope) -> Self {
        Self {
            name,
            run_in_scope,
            is_default: true,
        }
    }

    const fn only_on_request(mut self) -> Self {
        self.is_default = false;
        self
    }

    /// The suite with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|suite| suite.name == name)
    }

    /// The suites that run when none is named.
    pub fn defaults() -> impl Iterator<Item = &'static Self> {
        Self::ALL.iter().filter(|suite| suite.is_default)
    }

    /// The suite's name, such as `flops`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Measures one core, and then the whole node.
    pub fn run(&self, resources: &Resources) -> Result<Vec<Figure>, BenchError> {
        let mut figures = Vec::new();
        for scope in resources.scopes() {
            figures.extend((self.run_in_scope)(resources, scope)?);
        }
        Ok(figures)
    }
}
