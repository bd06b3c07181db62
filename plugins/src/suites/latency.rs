//! The time of one load from each cache and from memory: a chase in which each load gives the next address.

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BRIEF, BenchError, Figure, Kernel, measure};
use crate::memory::Region;

/// Words from one link to the next. Processors fetch lines of 64 bytes in pairs.
const STRIDE: usize = 16;
const STEP: usize = 4096;
/// The chain is a linear congruential sequence. With these it visits every link of a power of two, in an order
/// that no prefetcher follows.
const MULTIPLIER: usize = 1_664_525;
const INCREMENT: usize = 1_013_904_223;

struct Chase {
    region: Region,
    links: usize,
    place: usize,
    loads: usize,
}

impl Chase {
    fn new(bytes: usize) -> Result<Self, BenchError> {
        let links = 1 << (bytes / (STRIDE * size_of::<usize>())).max(1).ilog2();
        let mut region = Region::new(links * STRIDE * size_of::<usize>())?;
        for (link, word) in region
            .items::<usize>()
            .iter_mut()
            .step_by(STRIDE)
            .enumerate()
        {
            *word = link.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % links * STRIDE;
        }
        Ok(Self {
            region,
            links,
            place: 0,
            loads: 0,
        })
    }
}

impl Kernel for Chase {
    fn step(&mut self) -> Result<f64, BenchError> {
        let words = self.region.items::<usize>();
        let end = (0..STEP).try_fold(self.place, |place, _| words.get(place).copied());
        self.place = end.ok_or(BenchError::WrongResult("a link leads outside the chain"))?;
        self.loads += STEP;
        Ok(STEP as f64)
    }

    /// Jumps as many links ahead by repeated squaring.
    fn check(&mut self) -> Result<(), BenchError> {
        let (mut link, mut multiplier, mut increment) = (0_usize, MULTIPLIER, INCREMENT);
        for bit in 0..usize::BITS {
            if self.loads >> bit & 1 == 1 {
                link = link.wrapping_mul(multiplier).wrapping_add(increment);
            }
            (multiplier, increment) = (
                multiplier.wrapping_mul(multiplier),
                increment.wrapping_mul(multiplier.wrapping_add(1)),
            );
        }
        BenchError::unless(
            link % self.links * STRIDE == self.place,
            "the chase ended at the wrong link",
        )
    }
}

pub(super) fn run(bench: &Bench, scope: Scope<'_>) -> Figures {
    let (mut sizes, mut inner) = (Vec::new(), None);
    for cache in scope.caches() {
        // Well inside this cache, and well outside the one before.
        let bytes = (scope.share_of(&cache) / 2).min(inner.map_or(usize::MAX, |inner| 8 * inner));
        if inner.is_none_or(|inner| bytes >= 2 * inner) {
            sizes.push((format!("latency.l{}", cache.level), bytes));
        }
        inner = Some(scope.share_of(&cache));
    }
    let beyond = scope.beyond_caches().next_power_of_two();
    sizes.push(("latency.memory".into(), bench.allot(scope, beyond, beyond)?));
    let figure = |(name, bytes): (String, usize)| {
        let rates = measure(scope, BRIEF, || Chase::new(bytes))?;
        Ok(Figure::new(
            &name,
            scope,
            "ns",
            rates
                .into_iter()
                .map(|rate| 1e9 * scope.cpus.len() as f64 / rate),
        ))
    };
    sizes.into_iter().map(figure).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chase_visits_every_link_and_notices_a_wrong_one() {
        let mut chase = Chase::new(4 << 20).unwrap();
        let (links, words) = (chase.links, chase.region.items::<usize>());
        assert_eq!(
            std::iter::successors(Some(words[0]), |place| Some(words[*place]))
                .position(|place| place == 0),
            Some(links - 1)
        );
        assert!(chase.step().is_ok() && chase.check().is_ok());
        chase.region.items::<usize>()[chase.place] ^= STRIDE;
        assert!(chase.step().is_ok() && chase.check().is_err());
    }
}
