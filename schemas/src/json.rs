//! Writes JSON that is also safe on a terminal.

use std::io::Write;

use serde::Serialize;

use crate::layout::Layout;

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
    let text = match layout {
        Layout::Indented => serde_json::to_string_pretty(value)?,
        Layout::Compact => serde_json::to_string(value)?,
    };
    let mut written = 0;
    for (offset, character) in text.char_indices() {
        if matches!(character, '\u{7f}'..='\u{9f}') {
            out.extend_from_slice(&text.as_bytes()[written..offset]);
            write!(out, "\\u{:04x}", u32::from(character))?;
            written = offset + character.len_utf8();
        }
    }
    out.extend_from_slice(&text.as_bytes()[written..]);
    out.push(b'\n');
    Ok(())
}
