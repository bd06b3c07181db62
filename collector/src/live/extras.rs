//! The sections that nodes report to a live view only while someone is interested in them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rollcall_schemas::{Section, Sections};

const EXTRA_SECTIONS: [Section; 3] = [Section::Pids, Section::Mounts, Section::Time];
pub(super) const EXTRAS: Sections = Sections::of(&EXTRA_SECTIONS);
/// How long a section stays wanted after the last request for it.
const INTEREST_MS: u64 = 60_000;

/// Which of the extra sections are wanted. Every node's task asks at each report, so this takes no
/// lock.
#[derive(Debug)]
pub(super) struct Extras {
    start: Instant,
    interests: [Interest; 3],
}

/// From when and until when a section is wanted, in milliseconds since the start.
#[derive(Debug)]
struct Interest {
    section: Section,
    since_ms: AtomicU64,
    /// It is zero if the section has never been wanted.
    until_ms: AtomicU64,
}

impl Extras {
    pub(super) fn new() -> Self {
        Self {
            start: Instant::now(),
            interests: EXTRA_SECTIONS.map(|section| Interest {
                section,
                since_ms: AtomicU64::new(0),
                until_ms: AtomicU64::new(0),
            }),
        }
    }

    /// Makes the extras among `sections` wanted for another minute. It returns since when all of
    /// them have been wanted, or `None` if `sections` has no extras.
    pub(super) fn want(&self, sections: Sections) -> Option<Instant> {
        let now_ms = self.now_ms();
        let mut latest_start_ms = None;
        for interest in &self.interests {
            if sections.contains(interest.section) {
                let since_ms = interest.prolong(now_ms);
                latest_start_ms = latest_start_ms.max(Some(since_ms));
            }
        }
        Some(self.start + Duration::from_millis(latest_start_ms?))
    }

    /// The extras that are wanted now.
    pub(super) fn wanted(&self) -> Sections {
        let mut wanted = Sections::NONE;
        for interest in &self.interests {
            let until_ms = interest.until_ms.load(Ordering::Relaxed);
            // The first test saves a look at the clock in the usual case.
            if until_ms > 0 && until_ms > self.now_ms() {
                wanted = wanted.with(interest.section.into());
            }
        }
        wanted
    }

    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}

impl Interest {
    /// Returns since when the section has been wanted without a break.
    fn prolong(&self, now_ms: u64) -> u64 {
        let ended_ms = self.until_ms.swap(now_ms + INTEREST_MS, Ordering::Relaxed);
        if ended_ms <= now_ms {
            self.since_ms.store(now_ms, Ordering::Relaxed);
        }
        self.since_ms.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_wanted_until_a_minute_after_the_last_request() {
        let mut extras = Extras::new();
        assert_eq!(extras.want(Sections::ANSWERS), None);
        assert_eq!(extras.wanted(), Sections::NONE);

        let mounts = Section::Mounts.into();
        let since = extras.want(mounts);
        assert_eq!(extras.want(mounts), since);
        assert_eq!(extras.wanted(), mounts);

        extras.start -= Duration::from_millis(INTEREST_MS + 1);
        assert_eq!(extras.wanted(), Sections::NONE);
    }
}
