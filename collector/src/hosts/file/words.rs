//! Splits the lines of the formats that quote as a shell does.

use crate::hosts::error::HostError;

/// The words of `line`, without its `#` comment. `key = value` is one word, as `key=value` is.
pub(super) fn quoted_words(line: &str) -> Result<Vec<String>, HostError> {
    let plain_spaces = line.replace(char::is_whitespace, " ");
    let Some(pieces) = shlex::split(&plain_spaces) else {
        return Err(HostError::entry(first_word(line), "a quote is not closed"));
    };

    let mut words: Vec<String> = Vec::with_capacity(pieces.len());
    for piece in pieces {
        // After `key=` with an empty value, the next setting is a word of its own.
        let is_value = |last: &str| last.ends_with(['=', ',']) && !piece.contains('=');
        match words.last_mut() {
            Some(last) if piece.starts_with(['=', ',']) || is_value(last) => last.push_str(&piece),
            _ => words.push(piece),
        }
    }
    Ok(words)
}

/// The key in lower case and the value of a word `key=value`.
pub(super) fn setting(word: &str) -> Option<(String, &str)> {
    let (key, value) = word.split_once('=')?;
    Some((key.trim().to_lowercase(), value.trim()))
}

/// As much of a line as a message may quote, since the rest can hold a password.
pub(super) fn first_word(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or_default()
}
