//! Finds things in the output of programs.

/// The text between the first `start` and the next `end`.
pub fn text_between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(start)?;
    let (between, _) = rest.split_once(end)?;
    Some(between)
}

/// The word after the first `label`, if that word is a number.
pub fn number_after(text: &str, label: &str) -> Option<f64> {
    let (_, rest) = text.split_once(label)?;
    rest.split_whitespace().next()?.parse().ok()
}

/// Asserts that `text` holds `part`, and shows the whole text if it does not.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
