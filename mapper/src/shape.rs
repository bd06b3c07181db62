//! The counts of ranks that a job can use.

use std::str::FromStr;

/// Which counts of ranks a job can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// 1, 4, 9, ...
    Square,
    /// 1, 8, 27, ...
    Cube,
    /// 1, 2, 4, ...
    PowerOfTwo,
    /// K, 2K, 3K, ...
    Multiple(u32),
}

/// The text is not a [`Shape`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected square, cube, pow2 or multiple:K")]
#[non_exhaustive]
pub struct ShapeError;

impl FromStr for Shape {
    type Err = ShapeError;

    fn from_str(text: &str) -> Result<Self, ShapeError> {
        match &*text.trim().to_lowercase() {
            "square" => Ok(Self::Square),
            "cube" => Ok(Self::Cube),
            "pow2" => Ok(Self::PowerOfTwo),
            other => other
                .strip_prefix("multiple:")
                .and_then(|k| k.parse().ok())
                .filter(|k| *k > 0)
                .map(Self::Multiple)
                .ok_or(ShapeError),
        }
    }
}

impl Shape {
    /// The count at this place in the series, from 1. At 0 it is 0.
    fn count(self, place: u64) -> u64 {
        match self {
            Self::Square => place.pow(2),
            Self::Cube => place.pow(3),
            Self::PowerOfTwo => (1 << place) / 2,
            Self::Multiple(k) => place * u64::from(k.max(1)),
        }
    }

    /// How many counts are `ranks` or less.
    fn places(self, ranks: u32) -> u64 {
        match self {
            Self::Square => ranks.isqrt().into(),
            Self::Cube => (1..)
                .take_while(|place| self.count(*place) <= ranks.into())
                .count() as u64,
            Self::PowerOfTwo => (u32::BITS - ranks.leading_zeros()).into(),
            Self::Multiple(k) => (ranks / k.max(1)).into(),
        }
    }

    pub(crate) fn at_most(self, ranks: u32) -> u32 {
        self.count(self.places(ranks)) as u32
    }

    pub(crate) fn at_least(self, ranks: u32) -> u64 {
        self.count(self.places(ranks.saturating_sub(1)) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_rounded_to_the_shape() {
        let shapes =
            ["square", "cube", "POW2", "multiple:5"].map(|name| name.parse::<Shape>().unwrap());
        assert_eq!(shapes.map(|shape| shape.at_most(23)), [16, 8, 16, 20]);
        assert_eq!(shapes.map(|shape| shape.at_least(16)), [16, 27, 16, 20]);
        assert_eq!(
            shapes.map(|shape| (shape.at_most(0), shape.at_least(1))),
            [(0, 1), (0, 1), (0, 1), (0, 5)]
        );
        assert!(
            shapes
                .iter()
                .all(|shape| shape.at_least(u32::MAX) >= u32::MAX.into())
                && "multiple:0".parse::<Shape>().is_err()
        );
    }
}
