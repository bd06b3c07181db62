//! The order of GPUs from worst to best, in which measured and unmeasured cards have their places.

use crate::speed::EQUAL_SPEED_RATIO;

/// Sizes of memory within 2% count as equal, since models of one nominal size differ by that much.
pub(super) const EQUAL_MEMORY_RATIO: f64 = 0.98;

/// How good a card is. A greater grade is a better card.
///
/// A card whose speed is known goes by that speed. Any other stands just below a given speed, and
/// among the cards that stand there, more memory comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grade {
    /// The bits of a positive float, which sort as the numbers do.
    speed_bits: u32,
    /// [`SPEED_IS_KNOWN`], or else the card's memory.
    memory_mib: u32,
}

const SPEED_IS_KNOWN: u32 = u32::MAX;

impl Grade {
    pub(super) fn by_speed(speed: f64) -> Self {
        Self {
            speed_bits: (speed as f32).to_bits(),
            memory_mib: SPEED_IS_KNOWN,
        }
    }

    pub(super) fn by_memory(memory_bytes: u64, below_speed: f64) -> Self {
        let most_mib = u64::from(SPEED_IS_KNOWN - 1);
        Self {
            speed_bits: (below_speed as f32).to_bits(),
            memory_mib: (memory_bytes >> 20).min(most_mib) as u32,
        }
    }

    pub(crate) fn speed(self) -> Option<f64> {
        (self.memory_mib == SPEED_IS_KNOWN).then(|| f32::from_bits(self.speed_bits).into())
    }

    /// The worst grade that is too near this one to tell them apart.
    pub(crate) fn least_equal(self) -> Self {
        match self.speed() {
            Some(speed) => Self::by_memory(0, speed * EQUAL_SPEED_RATIO),
            None => Self {
                memory_mib: (f64::from(self.memory_mib) * EQUAL_MEMORY_RATIO) as u32,
                ..self
            },
        }
    }
}
