//! Memory bandwidth: STREAM's triad, `a = b + s * c`, counted as 24 bytes an element.

use std::time::{Duration, Instant};

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BenchError, Figure, Kernel, THOROUGH, measure, rate};
use crate::memory::Region;
use crate::vector::{BLOCK, Vector};

const FACTOR: f64 = 3.0;
const STEP: usize = 1 << 17;
/// Keeps the three arrays' elements out of one cache set.
const STAGGER: usize = 43 * BLOCK;
/// A virtual machine may not tell the true size of its caches, so all threads together take this if they may.
const WANTED_BYTES: usize = 960 << 20;
const TRIALS: usize = 12;
const TRIAL: Duration = Duration::from_millis(5);

struct Triad {
    region: Region,
    length: usize,
    /// The elements done so far, in all passes.
    done: usize,
    /// The instructions, and whether stores pass the caches by.
    variant: (Vector, bool),
}

impl Triad {
    fn new(bytes: usize) -> Result<Self, BenchError> {
        let length = (bytes / 24 / STEP).max(1) * STEP;
        let mut triad = Self {
            region: Region::new(24 * (length + STAGGER))?,
            length,
            done: 0,
            variant: (Vector::widest(), true),
        };
        let [a, b, c] = triad.arrays();
        a.fill(-1.0);
        b.iter_mut()
            .zip(c)
            .enumerate()
            .for_each(|(place, (b, c))| (*b, *c) = (place as f64, (place % 7) as f64));
        Ok(triad)
    }

    fn arrays(&mut self) -> [&mut [f64]; 3] {
        let (length, mut arrays) = (
            self.length,
            self.region.items().chunks_exact_mut(self.length + STAGGER),
        );
        std::array::from_fn(|_| {
            arrays
                .next()
                .map_or(&mut [][..], |array| &mut array[..length])
        })
    }

    /// Which variant is fastest differs between processors, and between one core and all.
    fn tuned(mut self) -> Result<Self, BenchError> {
        let variants: Vec<_> = Vector::available()
            .into_iter()
            .rev()
            .take(3)
            .flat_map(|set| [(set, true), (set, false)])
            .collect();
        // In turns, so that a disturbance hits all alike.
        let mut sums = vec![0.0; variants.len()];
        for place in (0..variants.len()).cycle().take(TRIALS * variants.len()) {
            self.variant = variants[place];
            sums[place] += rate(&mut self, Instant::now() + TRIAL)?;
        }
        let best = sums
            .into_iter()
            .zip(variants)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Self {
            variant: best.map_or(self.variant, |(_, variant)| variant),
            ..self
        })
    }
}

impl Kernel for Triad {
    fn step(&mut self) -> Result<f64, BenchError> {
        let (start, (vector, past_caches)) = (self.done % self.length, self.variant);
        let [a, b, c] = self.arrays().map(|array| &mut array[start..start + STEP]);
        vector.triad(a, b, c, FACTOR, past_caches);
        self.done += STEP;
        Ok(24.0 * STEP as f64)
    }

    fn check(&mut self) -> Result<(), BenchError> {
        let (done, [a, ..]) = (self.done, self.arrays());
        let is_right =
            |(place, sum): (usize, &f64)| *sum == place as f64 + FACTOR * (place % 7) as f64;
        BenchError::unless(
            a.iter().take(done).enumerate().all(is_right),
            "an element of the triad is off",
        )
    }
}

pub(super) fn run(bench: &Bench, scope: Scope<'_>) -> Figures {
    let bytes = bench.allot(
        scope,
        3 * scope.beyond_caches(),
        WANTED_BYTES / scope.cpus.len(),
    )?;
    Ok(vec![Figure::giga(
        "triad",
        scope,
        "GB/s",
        measure(scope, THOROUGH, || Triad::new(bytes)?.tuned())?,
    )])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_found() {
        let mut triad = Triad::new(0).unwrap();
        assert!(triad.step().is_ok() && triad.check().is_ok());
        let [_, b, _] = triad.arrays();
        b[999] = f64::from_bits(b[999].to_bits() ^ 1 << 20);
        assert!(triad.step().is_ok() && triad.check().is_err());
    }
}
