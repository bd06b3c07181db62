//! Keeps earlier values of a counter, so that a rate can be taken over a window of fitting length.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::read::source::SHORTEST_WINDOW;

/// Counters move in ticks of 10 ms, so a window of about a second is used when there is a choice.
const PREFERRED_WINDOW: Duration = Duration::from_millis(1100);
pub(super) const LONGEST_WINDOW: Duration = Duration::from_secs(5);

/// Two values of a counter, and the time between them.
pub(crate) struct Window<'a, V> {
    pub(crate) before: &'a V,
    pub(crate) after: &'a V,
    pub(crate) length: Duration,
}

struct Baseline<V> {
    at: Instant,
    value: Arc<V>,
}

/// The values at which a window can start: oldest first, and at least the shortest window apart.
#[derive(Default)]
pub(super) struct Baselines<V>(VecDeque<Baseline<V>>);

impl<V> Baselines<V> {
    /// Whether a value that was read at `at` is far enough from the last one to be worth keeping.
    pub(super) fn has_room_at(&self, at: Instant) -> bool {
        let newest = self.0.back();
        newest.is_none_or(|newest| at - newest.at >= SHORTEST_WINDOW)
    }

    pub(super) fn push(&mut self, at: Instant, value: Arc<V>) {
        self.0.push_back(Baseline { at, value });
    }

    /// Removes the oldest value, if a window from it to `now` would be longer than it need be.
    pub(super) fn pop_outdated(&mut self, now: Instant) -> Option<Arc<V>> {
        let oldest = self.0.front()?;
        let longest = match self.0.get(1) {
            Some(next) if now - next.at >= SHORTEST_WINDOW => PREFERRED_WINDOW,
            _ => LONGEST_WINDOW,
        };
        if now - oldest.at <= longest {
            return None;
        }
        Some(self.0.pop_front()?.value)
    }

    /// When the oldest value was read that starts a window of at most `longest` up to `end`.
    pub(super) fn earliest_start(&self, end: Instant, longest: Duration) -> Option<Instant> {
        let mut starts = self.0.iter().map(|baseline| baseline.at);
        starts.find(|start| end - *start <= longest)
    }

    /// The window from the oldest value to `after`, which was read at `end`, if it is long enough.
    pub(super) fn window_to<'a>(&'a self, after: &'a V, end: Instant) -> Option<Window<'a, V>> {
        let oldest = self.0.front()?;
        let window = Window {
            before: &*oldest.value,
            after,
            length: end - oldest.at,
        };
        (window.length >= SHORTEST_WINDOW).then_some(window)
    }
}
