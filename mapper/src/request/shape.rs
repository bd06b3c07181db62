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
            other => {
                let factor = other.strip_prefix("multiple:").ok_or(ShapeError)?;
                match factor.parse() {
                    Ok(factor @ 1..) => Ok(Self::Multiple(factor)),
                    _ => Err(ShapeError),
                }
            }
        }
    }
}

impl Shape {
    /// The text that parses to this shape.
    pub(super) fn to_text(self) -> String {
        match self {
            Self::Square => "square".into(),
            Self::Cube => "cube".into(),
            Self::PowerOfTwo => "pow2".into(),
            Self::Multiple(factor) => format!("multiple:{}", factor.max(1)),
        }
    }

    /// The highest count of this shape that is at most `ranks`, or 0 if there is none.
    pub(super) fn round_down(self, ranks: u32) -> u32 {
        self.nth_count(self.counts_up_to(ranks)) as u32
    }

    /// The lowest count of this shape that is at least `ranks`.
    pub(super) fn round_up(self, ranks: u32) -> u64 {
        let counts_below = self.counts_up_to(ranks.saturating_sub(1));
        self.nth_count(counts_below + 1)
    }

    /// The `n`th count of this shape, from 1. For an `n` of 0 it is 0.
    fn nth_count(self, n: u64) -> u64 {
        match self {
            Self::Square => n.pow(2),
            Self::Cube => n.pow(3),
            Self::PowerOfTwo => (1 << n) / 2,
            Self::Multiple(factor) => n * u64::from(factor.max(1)),
        }
    }

    /// How many counts of this shape are `ranks` or less.
    fn counts_up_to(self, ranks: u32) -> u64 {
        match self {
            Self::Square => ranks.isqrt().into(),
            Self::Cube => {
                let roots = (1..).take_while(|n| self.nth_count(*n) <= ranks.into());
                roots.count() as u64
            }
            Self::PowerOfTwo => (u32::BITS - ranks.leading_zeros()).into(),
            Self::Multiple(factor) => (ranks / factor.max(1)).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_rounded_to_the_shape() {
        let shapes =
            ["square", "cube", "POW2", "multiple:5"].map(|name| name.parse::<Shape>().unwrap());
        assert_eq!(shapes.map(|shape| shape.round_down(23)), [16, 8, 16, 20]);
        assert_eq!(shapes.map(|shape| shape.round_up(16)), [16, 27, 16, 20]);
        assert_eq!(shapes.map(|shape| shape.round_down(0)), [0, 0, 0, 0]);
        assert_eq!(shapes.map(|shape| shape.round_up(1)), [1, 1, 1, 5]);
        for shape in shapes {
            assert!(shape.round_up(u32::MAX) >= u32::MAX.into());
        }
    }

    #[test]
    fn a_multiple_of_zero_is_no_shape() {
        assert!("multiple:0".parse::<Shape>().is_err());
    }
}
