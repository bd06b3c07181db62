//! How long to wait, and how often to ask.

use std::time::Duration;

use rollcall_schemas::{Section, Sections};

const LONGEST: Duration = Duration::from_secs(86_400);

/// How nodes are asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    pub(crate) timeout: Duration,
    pub(crate) interval: Duration,
    processes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), interval: Duration::from_secs(1), processes: false }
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

    /// Whether to ask for each node's processes too. The default is not to.
    pub fn processes(self, processes: bool) -> Self {
        Self { processes, ..self }
    }

    /// What a node is asked for at first. After that, `identity` and `capability` are left out.
    pub fn sections(&self) -> Sections {
        let answers = Sections::ANSWERS.with(Section::Identity.into());
        if self.processes { answers.with(Section::Pids.into()) } else { answers }
    }

    /// The three answers of a large node take some 20 KiB, and 20,000 processes with command lines 8 MiB.
    pub(crate) fn max_reply_bytes(&self) -> usize {
        if self.processes { 32 << 20 } else { 4 << 20 }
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
