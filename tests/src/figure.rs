//! The results of a benchmark's rounds, and their median.

use std::fmt;
use std::time::Instant;

/// Runs `work`, and returns how long it took.
pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// One value for each round of a measurement. It prints as their median and their range.
#[derive(Clone, Default)]
pub struct Figure(pub Vec<f64>);

impl Figure {
    /// Calls `measure` once for each round.
    pub fn of(rounds: usize, measure: impl FnMut() -> f64) -> Self {
        Self(std::iter::repeat_with(measure).take(rounds).collect())
    }

    /// Adds the value of one more round.
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    /// The smallest value.
    pub fn least(&self) -> f64 {
        self.sorted()[0]
    }

    /// The middle value, or the larger of the two in the middle.
    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    /// The largest value.
    pub fn most(&self) -> f64 {
        self.sorted()[self.0.len() - 1]
    }

    fn sorted(&self) -> Vec<f64> {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        let decimals = if median < 100.0 { 1 } else { 0 };
        write!(f, "{median:.decimals$}")?;

        let least = self.least();
        let most = self.most();
        if least < most {
            write!(f, " ({least:.decimals$}–{most:.decimals$})")?;
        }
        Ok(())
    }
}
