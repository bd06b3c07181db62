//! The time of day.

use std::time::SystemTime;

/// The seconds since 1970, to the millisecond.
pub fn unix_s() -> f64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as f64 / 1000.0
}
