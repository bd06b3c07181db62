//! Ansible's patterns of host names, such as `web[01:20]`, `db-[a:f]` and `n[0:6:2]:2222`.

use rollcall_schemas::nodeset::{self, MAX_NAMES};

use crate::hosts::error::HostError;
use crate::hosts::host::is_ipv6;

/// The order of the letters in a range.
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const MAX_PATTERN_BYTES: usize = 400;

/// Whether `word` has a range as only Ansible writes it.
pub(super) fn has_range(word: &str) -> bool {
    let insides = word
        .split('[')
        .skip(1)
        .filter_map(|rest| rest.split(']').next());
    insides.into_iter().any(|inside| {
        let is_plain = inside
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == ':');
        is_plain && inside.contains(':') && !inside.contains("::") && !is_ipv6(inside)
    })
}

/// Splits the port off a pattern, and takes an IPv6 address out of its brackets.
pub(super) fn split_port(word: &str) -> (&str, Option<&str>) {
    let (pattern, port) = match word.rsplit_once(':') {
        Some((pattern, port)) if !is_ipv6(word) && !port.contains(']') => (pattern, Some(port)),
        _ => (word, None),
    };
    let inside = pattern
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    (
        inside.filter(|inside| is_ipv6(inside)).unwrap_or(pattern),
        port,
    )
}

/// The names of a pattern without a port.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>, HostError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        let cause = format!("it is longer than {MAX_PATTERN_BYTES} characters");
        return Err(HostError::entry(pattern, cause));
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let Some((range, after)) = after.split_once(']') else {
            return Err(HostError::entry(pattern, "a '[' has no ']'"));
        };
        let items = expand_range(range, pattern)?;
        if names.len().saturating_mul(items.len()) > MAX_NAMES {
            return Err(HostError::too_many(pattern));
        }
        let mut longer_names = Vec::with_capacity(names.len() * items.len());
        for name in &names {
            longer_names.extend(items.iter().map(|item| format!("{name}{text}{item}")));
        }
        names = longer_names;
        rest = after;
    }
    for name in &mut names {
        name.push_str(rest);
    }
    Ok(names)
}

/// The numbers or letters of `FIRST:LAST` or `FIRST:LAST:STEP`.
fn expand_range(range: &str, pattern: &str) -> Result<Vec<String>, HostError> {
    let wrong = || HostError::entry(pattern, "a range is like [01:16], [a:f] or [0:6:2]");
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err(wrong()),
    };
    let Ok(step @ 1..) = step.parse::<usize>() else {
        return Err(wrong());
    };

    let place_of = |letter: &str| LETTERS.find(letter).filter(|_| letter.len() == 1);
    if let (Some(first), Some(last)) = (place_of(first), place_of(last)) {
        let letters = LETTERS
            .get(first..=last)
            .filter(|letters| !letters.is_empty());
        let letters = letters.ok_or_else(wrong)?.chars();
        return Ok(letters.step_by(step).map(String::from).collect());
    }
    let first = if first.is_empty() { "0" } else { first };
    match nodeset::expand(&format!("[{first}-{last}/{step}]")) {
        Ok(numbers) => Ok(numbers),
        Err(nodeset::NodesetError::TooMany(_)) => Err(HostError::too_many(pattern)),
        Err(_) => Err(wrong()),
    }
}
