//! Parsers for the flags whose duration has a range of its own.

use std::time::Duration;

use rollcall_client::store::Lease;
use rollcall_schemas::text::{DurationError, parse_duration};

/// Why a flag's value is not a duration that the flag takes.
#[derive(Debug, thiserror::Error)]
pub enum DurationFlagError {
    #[error(transparent)]
    Malformed(#[from] DurationError),
    #[error("expected a time from 100ms to 1h")]
    IntervalOutOfRange,
    #[error("a claim lasts at most 30 days")]
    ClaimTooLong,
    #[error("it must be at least 1s")]
    LinkGraceTooShort,
}

/// Reads `--interval`.
pub fn interval(text: &str) -> Result<Duration, DurationFlagError> {
    let interval = parse_duration(text)?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    if !allowed.contains(&interval) {
        return Err(DurationFlagError::IntervalOutOfRange);
    }
    Ok(interval)
}

/// Reads `--claim`.
pub fn claim(text: &str) -> Result<Duration, DurationFlagError> {
    let duration = parse_duration(text)?;
    if duration > Lease::LONGEST {
        return Err(DurationFlagError::ClaimTooLong);
    }
    Ok(duration)
}

/// Reads `--grace`, which unlike other durations may be zero.
pub fn grace(text: &str) -> Result<Duration, DurationFlagError> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => Ok(parse_duration(text)?),
    }
}

/// Reads `--link-grace`.
pub fn link_grace(text: &str) -> Result<Duration, DurationFlagError> {
    let duration = grace(text)?;
    if duration < Duration::from_secs(1) {
        return Err(DurationFlagError::LinkGraceTooShort);
    }
    Ok(duration)
}
