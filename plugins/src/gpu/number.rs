//! Numbers as the vendors' tools print them.

/// The number that starts a text such as `45 C`. `N/A`, a negative number and the like are unknown.
pub(super) fn leading_number(text: &str) -> Option<f64> {
    let number: f64 = text.split_whitespace().next()?.parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

/// A percentage such as `45 %`, as a fraction from 0 to 1.
pub(super) fn fraction(percentage: &str) -> Option<f64> {
    let percent = leading_number(percentage)?;
    (percent <= 100.0).then_some(percent / 100.0)
}
