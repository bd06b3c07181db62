//! What a node or a user has written: reading it, and making it safe to print.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

/// Replaces each character that could move a terminal's cursor, or reorder its line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts_on_terminal) {
        return Cow::Borrowed(text);
    }
    text.chars().map(harmless).collect()
}

/// Whether `c` is a control character, a line or paragraph separator, or a mark that changes the
/// direction of writing.
fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn harmless(c: char) -> char {
    if !acts_on_terminal(c) {
        c
    } else if c.is_whitespace() {
        ' '
    } else {
        char::REPLACEMENT_CHARACTER
    }
}

/// The first `max_chars` characters of `text`, made printable, to quote in a message.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// The text of a file, however an editor saved it: in UTF-8 or UTF-16, with or without a byte order
/// mark, and with any line ends. Bytes of another encoding, as in a comment, become U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    // Without a byte order mark, UTF-16 shows in the zero bytes of its first two characters.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => decode_utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => decode_utf16(bytes, u16::from_be_bytes),
        _ => decode_utf8(bytes),
    };
    // Files that were joined have a byte order mark in the middle, text from a web page may have
    // zero-width spaces, and DOS ends a file with Ctrl-Z.
    text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

fn decode_utf16(bytes: &[u8], to_unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, _odd_byte) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(to_unit).collect();
    String::from_utf16_lossy(&units)
}

fn decode_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        match chunk.invalid() {
            [] => {}
            // In Latin-1 and Windows-1252, this byte alone is a no-break space.
            [0xa0] => text.push(' '),
            _ => text.push(char::REPLACEMENT_CHARACTER),
        }
    }
    text
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    1 + before.filter(|byte| *byte == b'\n').count()
}

/// A count with its noun, as in `1 core` or `2 cores`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// The order of names that puts `n2` before `n10`.
pub fn natural_order(one: &str, other: &str) -> Ordering {
    natural_sort_key(one).cmp(natural_sort_key(other))
}

/// Splits text into runs of digits and runs of other bytes. Digits compare by their length first.
fn natural_sort_key(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        let is_number = run[0].is_ascii_digit();
        (if is_number { run.len() } else { usize::MAX }, run)
    })
}

/// A number that is negative or NaN, where a time was expected.
#[derive(Debug)]
pub struct NotSeconds(f64);

impl fmt::Display for NotSeconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is no number of seconds", self.0)
    }
}

impl std::error::Error for NotSeconds {}

/// A time as C and Python programs give it. Infinity stands for the longest time there is.
pub fn duration_from_seconds(seconds: f64) -> Result<Duration, NotSeconds> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Ok(duration),
        Err(_) if seconds > 0.0 => Ok(Duration::MAX),
        Err(_) => Err(NotSeconds(seconds)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_do_not_reach_a_terminal() {
        assert_eq!(
            printable("a\x1b[2J\nb\u{9b}\u{202e}é"),
            "a\u{fffd}[2J b\u{fffd}\u{fffd}é"
        );
        assert_eq!(excerpt("ééééé", 3), "ééé...");
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let little: Vec<u8> = "\u{feff}n1\r\nn2"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let big: Vec<u8> = "\u{feff}n1\nn2"
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect();
        for bytes in [
            &little,
            &little[2..],
            &big,
            &big[2..],
            b"\xef\xbb\xbfn1\r\nn2",
            b"n1\rn2",
        ] {
            assert_eq!(decode(bytes), "n1\nn2");
        }
        assert_eq!(decode(b"n1\xa0# caf\xe9"), "n1 # caf\u{fffd}");
    }
}
