//! The precision of the figures in the answers.

/// Rounds to hundredths, which is finer than any counter that the answers come from.
pub(super) fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
