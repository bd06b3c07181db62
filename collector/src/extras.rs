//! The sections that nodes report to a live view only while someone is interested.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rollcall_schemas::{Section, Sections};

const EACH: [Section; 3] = [Section::Pids, Section::Mounts, Section::Time];
pub(crate) const EXTRAS: Sections = Sections::of(&EACH);
const INTEREST_MS: u64 = 60_000;

/// For each section, from when and until when it is wanted, in milliseconds since the start.
#[derive(Debug)]
pub(crate) struct Extras {
    start: Instant,
    spans: [(AtomicU64, AtomicU64); 3],
}

impl Extras {
    pub(crate) fn new() -> Self {
        Self {
            start: Instant::now(),
            spans: Default::default(),
        }
    }

    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    /// Since when all extras among `sections` have been wanted; `None` if there are none.
    pub(crate) fn want(&self, sections: Sections) -> Option<Instant> {
        let now = self.now_ms();
        let prolong = |(_, (from, until)): (&Section, &(AtomicU64, AtomicU64))| {
            if until.swap(now + INTEREST_MS, Ordering::Relaxed) <= now {
                from.store(now, Ordering::Relaxed);
            }
            self.start + Duration::from_millis(from.load(Ordering::Relaxed))
        };
        EACH.iter()
            .zip(&self.spans)
            .filter(|(section, _)| sections.contains(**section))
            .map(prolong)
            .max()
    }

    pub(crate) fn wanted(&self) -> Sections {
        let is_wanted = |until: u64| until > 0 && until > self.now_ms();
        let wanted = EACH
            .iter()
            .zip(&self.spans)
            .filter(|(_, (_, until))| is_wanted(until.load(Ordering::Relaxed)));
        wanted.fold(Sections::NONE, |all, (section, _)| {
            all.with((*section).into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_wanted_until_a_minute_after_the_last_request() {
        let mut extras = Extras::new();
        assert_eq!(
            (extras.want(Sections::ANSWERS), extras.wanted()),
            (None, Sections::NONE)
        );
        let first = extras.want(Section::Mounts.into());
        assert_eq!(
            (extras.want(Section::Mounts.into()), extras.wanted()),
            (first, Section::Mounts.into())
        );
        extras.start -= Duration::from_millis(INTEREST_MS + 1);
        assert_eq!(extras.wanted(), Sections::NONE);
    }
}
