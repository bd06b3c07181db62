//! Sizes and times as people write and read them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

const DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);

/// The text is not a time that [`parse_duration`] takes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected a time from 1ms to 365 days, such as 500ms, 5s or 2m")]
#[non_exhaustive]
pub struct DurationError;

/// Reads a time such as `500ms` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // The text is made lower case because humantime reads `M` as a month.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match duration {
        Some(duration) if DURATIONS.contains(&duration) => Ok(duration),
        _ => Err(DurationError),
    }
}

/// An amount of memory or storage. Units are binary, as in Slurm.
///
/// ```
/// use rollcall_schemas::text::Bytes;
///
/// let size: Bytes = "1.5g".parse()?;
/// assert_eq!(size, Bytes(3 << 29));
/// assert_eq!(size.to_string(), "1.5 GiB");
/// # Ok::<(), rollcall_schemas::text::SizeError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

impl fmt::Display for Bytes {
    /// Rounds down, so that what falls short of a request never prints as enough.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let tenths = (u128::from(self.0) * 10) >> (10 * power);
        let whole = tenths / 10;
        let tenth = tenths % 10;
        let unit = UNITS[power as usize];
        if tenth == 0 || whole >= 100 {
            f.pad(&format!("{whole} {unit}"))
        } else {
            f.pad(&format!("{whole}.{tenth} {unit}"))
        }
    }
}

/// Why a size was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SizeError {
    /// The text is a bare number, which some tools read as bytes and others as MiB.
    #[error("a size needs a unit: write {0}M or {0}G")]
    NoUnit(String),
    /// The text is not a number followed by a known unit.
    #[error("a size is a number and a unit (B, K, M, G, T or P), such as 512M or 1.5G")]
    Malformed,
    /// The size does not fit 64 bits.
    #[error("a size must be under 16 EiB")]
    TooLarge,
}

impl FromStr for Bytes {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let digits = &text[..text.len() - unit.len()];
        let number: f64 = digits.parse().map_err(|_| SizeError::Malformed)?;
        if unit.is_empty() {
            return Err(SizeError::NoUnit(digits.to_owned()));
        }
        let unit_bytes = bytes_per_unit(unit.trim()).ok_or(SizeError::Malformed)?;
        let bytes = (number * unit_bytes as f64).ceil();
        if bytes < u64::MAX as f64 {
            Ok(Self(bytes as u64))
        } else {
            Err(SizeError::TooLarge)
        }
    }
}

/// Reads a unit such as `B`, `g`, `GB` or `GiB`.
fn bytes_per_unit(unit: &str) -> Option<u64> {
    let prefix = match unit.to_ascii_uppercase().as_bytes() {
        b"B" => return Some(1),
        [prefix] | [prefix, b'B' | b'I'] | [prefix, b'I', b'B'] => *prefix,
        _ => return None,
    };
    let power = 1 + b"KMGTP".iter().position(|known| *known == prefix)?;
    Some(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for text in ["8G", "8GiB", "8 gb", "8g", "8192M", " 8 Gi "] {
            assert_eq!(text.parse(), Ok(Bytes(8 << 30)), "{text}");
        }
    }

    #[test]
    fn bad_sizes_say_what_is_wrong() {
        assert_eq!(
            "8".parse::<Bytes>().unwrap_err().to_string(),
            "a size needs a unit: write 8M or 8G"
        );
        for text in ["", "G", "-1G", "1e3G", "8X", "8GG", "1.2.3G"] {
            assert_eq!(text.parse::<Bytes>(), Err(SizeError::Malformed), "{text}");
        }
        assert_eq!("99999P".parse::<Bytes>(), Err(SizeError::TooLarge));
    }

    #[test]
    fn a_size_just_short_of_a_round_one_prints_as_less() {
        let shown = |bytes| Bytes(bytes).to_string();
        assert_eq!(shown((32 << 30) - 1), "31.9 GiB");
        assert_eq!(shown(32 << 30), "32 GiB");
        assert_eq!(shown(0), "0 B");
        assert_eq!(shown(270_000_000_000), "251 GiB");
        assert_eq!(shown(u64::MAX), "15.9 EiB");
    }
}
