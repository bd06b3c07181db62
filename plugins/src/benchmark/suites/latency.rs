//! The time of one load from each cache and from memory. It is measured by chasing a chain of
//! links, in which each load gives the address of the next.

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, SHORT_REPEAT, measure};
use crate::benchmark::memory::Region;
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;

/// The distance between links. Processors fetch lines of 64 bytes in pairs.
const WORDS_PER_LINK: usize = 16;
const BYTES_PER_LINK: usize = WORDS_PER_LINK * size_of::<usize>();
const LOADS_PER_STEP: usize = 4096;

// The chain is a linear congruential sequence. With these constants it visits each of a power of
// two of links, in an order that no prefetcher follows.
const MULTIPLIER: usize = 1_664_525;
const INCREMENT: usize = 1_013_904_223;

/// A cache or the memory, and the size of a chain whose loads it serves.
struct Level {
    name: String,
    chain_bytes: usize,
}

pub(super) fn run(resources: &Resources, scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    let mut levels = cache_levels(scope);
    let memory_bytes = scope.bytes_beyond_caches().next_power_of_two();
    levels.push(Level {
        name: "latency.memory".into(),
        chain_bytes: resources.bytes_per_thread(scope, memory_bytes, memory_bytes)?,
    });

    let mut figures = Vec::new();
    for level in levels {
        let rates = measure(scope, SHORT_REPEAT, || Chase::new(level.chain_bytes))?;
        let nanoseconds = rates
            .iter()
            .map(|loads_per_s| 1e9 * scope.threads() as f64 / loads_per_s)
            .collect();
        figures.push(Figure::new(&level.name, scope, "ns", nanoseconds));
    }
    Ok(figures)
}

/// A chain must lie well inside its cache, and well outside the cache before that. A cache that
/// leaves no room for such a chain is not measured.
fn cache_levels(scope: Scope<'_>) -> Vec<Level> {
    let mut levels = Vec::new();
    let mut inner_bytes = None;
    for cache in scope.caches() {
        let share_bytes = scope.share_of(&cache);
        let chain_bytes = match inner_bytes {
            Some(inner_bytes) => (share_bytes / 2).min(8 * inner_bytes),
            None => share_bytes / 2,
        };
        if inner_bytes.is_none_or(|inner_bytes| chain_bytes >= 2 * inner_bytes) {
            levels.push(Level {
                name: format!("latency.l{}", cache.level),
                chain_bytes,
            });
        }
        inner_bytes = Some(share_bytes);
    }
    levels
}

struct Chase {
    /// The first word of each link holds the index of the next link's first word.
    region: Region,
    links: usize,
    /// The index of the word that is loaded next.
    position: usize,
    loads_done: usize,
}

impl Chase {
    /// The longest chain of a power of two of links that fits in `bytes`.
    fn new(bytes: usize) -> Result<Self, BenchError> {
        let links = 1 << (bytes / BYTES_PER_LINK).max(1).ilog2();
        let mut region = Region::new(links * BYTES_PER_LINK)?;
        let words = region.items::<usize>();
        for link in 0..links {
            let next = link.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % links;
            words[link * WORDS_PER_LINK] = next * WORDS_PER_LINK;
        }
        Ok(Self {
            region,
            links,
            position: 0,
            loads_done: 0,
        })
    }

    /// The link that the loads so far should have led to. Repeated squaring finds it without
    /// taking every step.
    fn expected_link(&self) -> usize {
        let mut link = 0_usize;
        let mut multiplier = MULTIPLIER;
        let mut increment = INCREMENT;
        for bit in 0..usize::BITS {
            if (self.loads_done >> bit) & 1 == 1 {
                link = link.wrapping_mul(multiplier).wrapping_add(increment);
            }
            increment = increment.wrapping_mul(multiplier.wrapping_add(1));
            multiplier = multiplier.wrapping_mul(multiplier);
        }
        link % self.links
    }
}

impl Kernel for Chase {
    fn step(&mut self) -> Result<f64, BenchError> {
        let words = self.region.items::<usize>();
        let mut position = self.position;
        for _ in 0..LOADS_PER_STEP {
            let Some(&next) = words.get(position) else {
                return Err(BenchError::WrongResult("a link leads outside the chain"));
            };
            position = next;
        }
        self.position = position;
        self.loads_done += LOADS_PER_STEP;
        Ok(LOADS_PER_STEP as f64)
    }

    fn check(&mut self) -> Result<(), BenchError> {
        if self.position != self.expected_link() * WORDS_PER_LINK {
            return Err(BenchError::WrongResult("the chase ended at the wrong link"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chase_visits_every_link() {
        let mut chase = Chase::new(4 << 20).unwrap();
        let words = chase.region.items::<usize>();
        let mut positions = std::iter::successors(Some(words[0]), |&at| Some(words[at]));
        let back_at_start = positions.position(|position| position == 0);
        assert_eq!(back_at_start, Some(chase.links - 1));
    }

    #[test]
    fn a_wrong_link_is_found() {
        let mut chase = Chase::new(4 << 20).unwrap();
        chase.step().unwrap();
        chase.check().unwrap();

        chase.region.items::<usize>()[chase.position] ^= WORDS_PER_LINK;
        chase.step().unwrap();
        assert!(chase.check().is_err());
    }
}
