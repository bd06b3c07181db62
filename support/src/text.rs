//! Text that a node or a user wrote: decoding it, and making it safe to print.

use std::borrow::Cow;

/// `text` with all that could move a terminal's cursor, or reorder its line, replaced.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let replace = |c: char| if c.is_whitespace() { ' ' } else { '\u{fffd}' };
    text.chars()
        .map(|c| if acts(c) { replace(c) } else { c })
        .collect()
}

/// The first `max_chars` characters of `text`, printable, to quote in a message.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// The text of a file, however an editor saved it: in UTF-8 or UTF-16, with or without a byte order mark,
/// and with any line ends. Bytes of another encoding, as in a comment, become U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(u16::from_be_bytes),
        // In Latin-1 and Windows-1252, this byte alone is a no-break space.
        _ => bytes
            .utf8_chunks()
            .flat_map(|chunk| {
                [
                    chunk.valid(),
                    match chunk.invalid() {
                        [] => "",
                        [0xa0] => " ",
                        _ => "\u{fffd}",
                    },
                ]
            })
            .collect(),
    };
    // Files that were joined have a mark in the middle; DOS ends a file with Ctrl-Z.
    text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
}

/// `1 core`, `2 cores`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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
