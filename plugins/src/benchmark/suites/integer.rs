//! Integer work: 64-bit multiplications, rotations and additions, which are then undone.

use std::hint::black_box;

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, SHORT_REPEAT, measure};
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;

const ROUNDS_PER_STEP: u32 = 20_000;
/// Three operations mix a word, and three undo that.
const OPERATIONS_PER_ROUND: u32 = 6;
/// The words are independent, so the processor can work on several at once.
const START: [u64; 8] = [1, 2, 3, 5, 8, 13, 21, 34];
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(FACTOR.wrapping_mul(INVERSE) == 1);

pub(super) fn run(_: &Resources, scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    let rates = measure(scope, SHORT_REPEAT, || Ok(Mixer))?;
    Ok(vec![Figure::giga("integer", scope, "Gop/s", &rates)])
}

struct Mixer;

impl Kernel for Mixer {
    fn step(&mut self) -> Result<f64, BenchError> {
        let mixed = (0..ROUNDS_PER_STEP).fold(black_box(START), |words, _| words.map(mix));
        let undone = (0..ROUNDS_PER_STEP).fold(black_box(mixed), |words, _| words.map(unmix));
        if undone != START || mixed == START {
            return Err(BenchError::WrongResult(
                "mixing words and undoing it changed them",
            ));
        }
        Ok(f64::from(OPERATIONS_PER_ROUND * ROUNDS_PER_STEP) * START.len() as f64)
    }
}

fn mix(word: u64) -> u64 {
    word.wrapping_mul(FACTOR).rotate_left(23).wrapping_add(7)
}

fn unmix(word: u64) -> u64 {
    word.wrapping_sub(7).rotate_right(23).wrapping_mul(INVERSE)
}
