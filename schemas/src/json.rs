//! Writes JSON that is also safe on a terminal.

use std::io::Write;

use serde::Serialize;

use crate::layout::Layout;

const DEL: u8 = 0x7f;
/// In UTF-8, each C1 control starts with this byte, as do a few signs such as `°`.
const FIRST_BYTE_OF_C1: u8 = 0xc2;

/// Appends `value` to `out`, with a line feed at its end.
///
/// JSON allows DEL and the C1 controls in a string, but terminals act on them. So they are escaped
/// along with the other control characters.
///
/// ```
/// let mut out = Vec::new();
/// rollcall_schemas::write_json(&["\u{9b}2J"], rollcall_schemas::Layout::Compact, &mut out)?;
/// assert_eq!(out, b"[\"\\u009b2J\"]\n");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn write_json(
    value: &impl Serialize,
    layout: Layout,
    out: &mut Vec<u8>,
) -> std::io::Result<()> {
    let start = out.len();
    let written = match layout {
        Layout::Indented => serde_json::to_writer_pretty(&mut *out, value),
        Layout::Compact => serde_json::to_writer(&mut *out, value),
    };
    if let Err(error) = written {
        out.truncate(start);
        return Err(error.into());
    }

    // A reply may have many megabytes, and seldom has either of these bytes.
    if let Some(offset) = memchr::memchr2(DEL, FIRST_BYTE_OF_C1, &out[start..]) {
        let rest = out.split_off(start + offset);
        append_without_controls(&String::from_utf8_lossy(&rest), out)?;
    }
    out.push(b'\n');
    Ok(())
}

fn append_without_controls(text: &str, out: &mut Vec<u8>) -> std::io::Result<()> {
    let mut written = 0;
    for (offset, character) in text.char_indices() {
        if matches!(character, '\u{7f}'..='\u{9f}') {
            out.extend_from_slice(&text.as_bytes()[written..offset]);
            write!(out, "\\u{:04x}", u32::from(character))?;
            written = offset + character.len_utf8();
        }
    }
    out.extend_from_slice(&text.as_bytes()[written..]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn only_the_controls_of_the_new_value_are_escaped() {
        let mut out = Vec::from("\u{7f}");
        write_json(&"é°\u{80}a\u{7f}€\u{9f}\u{a0}", Layout::Compact, &mut out).unwrap();
        let expected = "\u{7f}\"é°\\u0080a\\u007f€\\u009f\u{a0}\"\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn a_value_that_json_cannot_hold_leaves_nothing_behind() {
        let keyed_by_pairs = BTreeMap::from([((1, 2), 3)]);
        let mut out = Vec::from("before");
        assert!(write_json(&keyed_by_pairs, Layout::Compact, &mut out).is_err());
        assert_eq!(out, b"before");
    }
}
