//! Peak double-precision arithmetic: fused multiply-adds in registers.

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BenchError, Figure, Kernel, THOROUGH, measure};
use crate::vector::Vector;

struct Flops(Vector);

impl Kernel for Flops {
    fn step(&mut self) -> Result<f64, BenchError> {
        self.0
            .flops(100_000)
            .ok_or(BenchError::WrongResult("a sum is off"))
    }
}

pub(super) fn run(_: &Bench, scope: Scope<'_>) -> Figures {
    Ok(vec![Figure::giga(
        "flops",
        scope,
        "GFLOP/s",
        measure(scope, THOROUGH, || Ok(Flops(Vector::widest())))?,
    )])
}
