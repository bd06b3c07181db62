//! Memory bandwidth: STREAM's triad, `a = b + s * c`.

use std::time::{Duration, Instant};

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, LONG_REPEAT, measure, rate_until};
use crate::benchmark::memory::Region;
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;
use crate::benchmark::vector::{BLOCK, InstructionSet};

const FACTOR: f64 = 3.0;
/// As in STREAM, an element counts as two doubles read and one written.
const BYTES_PER_ELEMENT: usize = 24;
const ELEMENTS_PER_STEP: usize = 1 << 17;
/// The gap after each array. It keeps like elements of the three arrays out of one cache set.
const PADDING_ELEMENTS: usize = 43 * BLOCK;
/// A virtual machine may not tell the true size of its caches, so all threads together take this
/// much memory if they may.
const WANTED_BYTES: usize = 960 << 20;
/// Tuning tries each variant this often, for `TRIAL_TIME` each.
const TRIALS: usize = 12;
const TRIAL_TIME: Duration = Duration::from_millis(5);

pub(super) fn run(resources: &Resources, scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    let needed_bytes = 3 * scope.bytes_beyond_caches();
    let wanted_bytes = WANTED_BYTES / scope.threads();
    let bytes = resources.bytes_per_thread(scope, needed_bytes, wanted_bytes)?;

    let rates = measure(scope, LONG_REPEAT, || {
        let mut triad = Triad::new(bytes)?;
        triad.tune()?;
        Ok(triad)
    })?;
    Ok(vec![Figure::giga("triad", scope, "GB/s", &rates)])
}

/// One way to compute the triad.
#[derive(Clone, Copy)]
struct Variant {
    instructions: InstructionSet,
    /// Whether stores bypass the caches.
    streams: bool,
}

struct Triad {
    /// The arrays `a`, `b` and `c`, each followed by its padding.
    region: Region,
    /// The number of elements in each array.
    length: usize,
    /// The elements computed so far, in all passes over the arrays.
    elements_done: usize,
    variant: Variant,
}

impl Triad {
    fn new(bytes: usize) -> Result<Self, BenchError> {
        let steps = (bytes / BYTES_PER_ELEMENT / ELEMENTS_PER_STEP).max(1);
        let length = steps * ELEMENTS_PER_STEP;
        let mut triad = Self {
            region: Region::new(BYTES_PER_ELEMENT * (length + PADDING_ELEMENTS))?,
            length,
            elements_done: 0,
            variant: Variant {
                instructions: InstructionSet::widest(),
                streams: true,
            },
        };

        let [a, b, c] = triad.arrays();
        a.fill(-1.0);
        for index in 0..length {
            b[index] = b_at(index);
            c[index] = c_at(index);
        }
        Ok(triad)
    }

    fn arrays(&mut self) -> [&mut [f64]; 3] {
        let padded_length = self.length + PADDING_ELEMENTS;
        let (a, rest) = self.region.items().split_at_mut(padded_length);
        let (b, c) = rest.split_at_mut(padded_length);
        [a, b, c].map(|array| &mut array[..self.length])
    }

    /// Chooses the fastest variant, among those of the three widest instruction sets. Which that
    /// is differs between processors, and between one core and all.
    fn tune(&mut self) -> Result<(), BenchError> {
        let mut variants = Vec::new();
        for instructions in InstructionSet::available().into_iter().rev().take(3) {
            for streams in [true, false] {
                variants.push(Variant {
                    instructions,
                    streams,
                });
            }
        }

        // The variants take turns, so that a disturbance hits all alike.
        let mut totals = vec![0.0; variants.len()];
        for _ in 0..TRIALS {
            for (variant, total) in variants.iter().zip(&mut totals) {
                self.variant = *variant;
                *total += rate_until(self, Instant::now() + TRIAL_TIME)?;
            }
        }

        let fastest = (0..variants.len()).max_by(|&a, &b| totals[a].total_cmp(&totals[b]));
        if let Some(fastest) = fastest {
            self.variant = variants[fastest];
        }
        Ok(())
    }
}

// The inputs follow from the index, so that the check need not trust the memory that holds them.
fn b_at(index: usize) -> f64 {
    index as f64
}

fn c_at(index: usize) -> f64 {
    (index % 7) as f64
}

impl Kernel for Triad {
    fn step(&mut self) -> Result<f64, BenchError> {
        let variant = self.variant;
        let start = self.elements_done % self.length;
        let end = start + ELEMENTS_PER_STEP;
        let [a, b, c] = self.arrays().map(|array| &mut array[start..end]);

        variant.instructions.triad(a, b, c, FACTOR, variant.streams);
        self.elements_done += ELEMENTS_PER_STEP;
        Ok((BYTES_PER_ELEMENT * ELEMENTS_PER_STEP) as f64)
    }

    fn check(&mut self) -> Result<(), BenchError> {
        let elements_done = self.elements_done;
        let [a, ..] = self.arrays();
        for (index, sum) in a.iter().take(elements_done).enumerate() {
            if *sum != b_at(index) + FACTOR * c_at(index) {
                return Err(BenchError::WrongResult("an element of the triad is off"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_found() {
        let mut triad = Triad::new(0).unwrap();
        triad.step().unwrap();
        triad.check().unwrap();

        let [_, b, _] = triad.arrays();
        b[999] = f64::from_bits(b[999].to_bits() ^ (1 << 20));
        triad.step().unwrap();
        assert!(triad.check().is_err());
    }
}
