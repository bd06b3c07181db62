//! Peak double-precision arithmetic: fused multiply-adds in registers.

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, LONG_REPEAT, measure};
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;
use crate::benchmark::vector::InstructionSet;

const ROUNDS_PER_STEP: u32 = 100_000;

pub(super) fn run(_: &Resources, scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    let rates = measure(scope, LONG_REPEAT, || Ok(Flops(InstructionSet::widest())))?;
    Ok(vec![Figure::giga("flops", scope, "GFLOP/s", &rates)])
}

struct Flops(InstructionSet);

impl Kernel for Flops {
    fn step(&mut self) -> Result<f64, BenchError> {
        let operations = self.0.flops(ROUNDS_PER_STEP);
        operations.ok_or(BenchError::WrongResult("a sum is off"))
    }
}
