//! How long to wait before trying again.

use std::time::Duration;

/// Delays that grow with each failure, up to a limit.
///
/// Each delay is multiplied by a random factor, the jitter, so that callers which failed together
/// do not return together.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    growth: f64,
    least_jitter: f64,
    most_jitter: f64,
    retries: u32,
}

impl Backoff {
    /// Delays that start at `first` and double up to `longest`, with a jitter from 0.5 to 1.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            growth: 2.0,
            least_jitter: 0.5,
            most_jitter: 1.0,
            retries: 0,
        }
    }

    /// Makes each delay `factor` times the one before.
    pub const fn growth(mut self, factor: f64) -> Self {
        self.growth = factor;
        self
    }

    /// Multiplies each delay by a random factor from `least` to `most`.
    pub const fn jitter(mut self, least: f64, most: f64) -> Self {
        self.least_jitter = least;
        self.most_jitter = most;
        self
    }

    /// The delay that follows `retries` earlier delays, for a caller that keeps its own count.
    pub fn delay(&self, retries: u32) -> Duration {
        // The product may be infinite, which the limit then replaces.
        let exponent = i32::try_from(retries).unwrap_or(i32::MAX);
        let grown_s = self.first.as_secs_f64() * self.growth.powi(exponent);
        self.limit_and_jitter(grown_s)
    }

    /// The delay for a caller that has already waited this long. The whole wait then grows by the
    /// factor with each try, however long the tries themselves take.
    pub fn delay_after(&self, waited: Duration) -> Duration {
        let grown_s = waited.as_secs_f64() * (self.growth - 1.0);
        self.limit_and_jitter(grown_s.max(self.first.as_secs_f64()))
    }

    /// The next delay of the series.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.delay(self.retries);
        self.retries = self.retries.saturating_add(1);
        delay
    }

    /// Starts the series again, as after a success.
    pub fn reset(&mut self) {
        self.retries = 0;
    }

    fn limit_and_jitter(&self, delay_s: f64) -> Duration {
        let limited_s = delay_s.min(self.longest.as_secs_f64());
        let jitter = self.least_jitter + fastrand::f64() * (self.most_jitter - self.least_jitter);
        Duration::try_from_secs_f64(limited_s * jitter).unwrap_or(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_grow_to_the_limit_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(SECOND, SECOND * 10).jitter(1.0, 1.0);
        let seconds = [(); 6].map(|()| backoff.next_delay().as_secs());
        assert_eq!(seconds, [1, 2, 4, 8, 10, 10]);

        backoff.reset();
        assert_eq!(backoff.next_delay(), SECOND);
        assert_eq!(backoff.growth(3.0).delay(2), SECOND * 9);
        assert_eq!(backoff.delay(u32::MAX), SECOND * 10);
    }

    #[test]
    fn a_delay_can_follow_the_time_already_waited() {
        let backoff = Backoff::new(SECOND, SECOND * 10)
            .growth(1.25)
            .jitter(1.0, 1.0);
        let seconds = [0, 20, 400].map(|waited| backoff.delay_after(SECOND * waited).as_secs());
        assert_eq!(seconds, [1, 5, 10]);
    }

    #[test]
    fn jitter_spreads_delays_over_its_whole_range() {
        fastrand::seed(1);
        let backoff = Backoff::new(SECOND, SECOND);
        let mut delays = [(); 1000].map(|()| backoff.delay(0).as_millis());
        delays.sort();
        assert!((500..510).contains(&delays[0]));
        assert!((990..=1000).contains(&delays[999]));
    }
}
