//! Integer work: 64-bit multiplies, rotations and additions, which are then undone.

use std::hint::black_box;

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BRIEF, BenchError, Figure, Kernel, measure};

const ROUNDS: u32 = 20_000;
const START: [u64; 8] = [1, 2, 3, 5, 8, 13, 21, 34];
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(FACTOR.wrapping_mul(INVERSE) == 1);

struct Mixer;

impl Kernel for Mixer {
    fn step(&mut self) -> Result<f64, BenchError> {
        let mixed = (0..ROUNDS).fold(black_box(START), |words, _| {
            words.map(|x| x.wrapping_mul(FACTOR).rotate_left(23).wrapping_add(7))
        });
        let undone = (0..ROUNDS).fold(black_box(mixed), |words, _| {
            words.map(|x| x.wrapping_sub(7).rotate_right(23).wrapping_mul(INVERSE))
        });
        BenchError::unless(
            undone == START && mixed != START,
            "mixing words and undoing it changed them",
        )?;
        Ok(f64::from(2 * 3 * ROUNDS) * START.len() as f64)
    }
}

pub(super) fn run(_: &Bench, scope: Scope<'_>) -> Figures {
    Ok(vec![Figure::giga(
        "integer",
        scope,
        "Gop/s",
        measure(scope, BRIEF, || Ok(Mixer))?,
    )])
}
