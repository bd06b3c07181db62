//! How long to wait, and how often to ask.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(86_400);

/// How nodes are asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    pub(crate) timeout: Duration,
    pub(crate) interval: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), interval: Duration::from_secs(1) }
    }
}

impl Options {
    /// The deadline of a survey, and of a live view's first answer from a node. The default is 2 s, and the
    /// most is a day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST), ..self }
    }

    /// How often nodes report to a live view. The default is 1 s, and it is kept between 0.1 s and a day.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.clamp(Duration::from_millis(100), LONGEST), ..self }
    }

    /// One report may be lost or slow; at the second, the node is late.
    pub(crate) fn late_after(&self) -> Duration {
        (self.interval * 5 / 2).max(Duration::from_millis(500))
    }

    /// Long, because a node under full load answers late and is not down.
    pub(crate) fn down_after(&self) -> Duration {
        (self.interval * 10).max(self.timeout * 2)
    }
}
