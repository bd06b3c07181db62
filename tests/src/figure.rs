//! What a benchmark has measured.

use std::fmt;
use std::time::Instant;

/// How long `work` takes.
pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// The values of some rounds. It prints as their median and their range.
#[derive(Clone, Default)]
pub struct Figure(pub Vec<f64>);

impl Figure {
    /// Measures so many times.
    pub fn of(rounds: usize, measure: impl FnMut() -> f64) -> Self {
        Self(std::iter::repeat_with(measure).take(rounds).collect())
    }

    fn sorted(&self) -> Vec<f64> {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values
    }

    /// The middle value.
    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    /// The largest value.
    pub fn most(&self) -> f64 {
        self.sorted()[self.0.len() - 1]
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (values, digits) = (self.sorted(), usize::from(self.median() < 100.0));
        write!(f, "{:.digits$}", self.median())?;
        match values[..] {
            [least, .., most] if least < most => write!(f, " ({least:.digits$}–{most:.digits$})"),
            _ => Ok(()),
        }
    }
}
