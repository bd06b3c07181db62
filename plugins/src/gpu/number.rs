//! Numbers as the vendors' tools print them.

/// The number that starts a text such as `45 C`. `N/A`, a negative number and the like are unknown.
pub(super) fn leading_number(text: &str) -> Option<f64> {
    let (number, _unit) = number_and_unit(text)?;
    Some(number)
}

/// A percentage, as a fraction from 0 to 1.
pub(super) fn fraction(percent: f64) -> Option<f64> {
    (percent <= 100.0).then_some(percent / 100.0)
}

/// A size such as `24564 MiB`, in bytes. Both vendors mean 2^20 bytes by `MB` too.
pub(super) fn size_in_bytes(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let shift = match unit {
        "B" => 0,
        "KiB" | "KB" => 10,
        "MiB" | "MB" => 20,
        "GiB" | "GB" => 30,
        _ => return None,
    };
    Some((number * (1_u64 << shift) as f64) as u64)
}

fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    // With a digit further on, as in `1,024`, the start is not the whole number.
    let is_whole = !unit.contains(|c: char| c.is_ascii_digit());
    (is_whole && number.is_finite()).then_some((number, unit.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_a_whole_number_and_a_known_unit() {
        assert_eq!(size_in_bytes("3 MiB"), Some(3 << 20));
        assert_eq!(size_in_bytes(" 1.5GB"), Some(3 << 29));
        for text in ["N/A", "-1 MiB", "1,024 MiB", "3", "3 pages", ""] {
            assert_eq!(size_in_bytes(text), None, "{text}");
        }
    }
}
