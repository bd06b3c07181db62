//! xmlsysd's framing of a reply: `Content-Length: N`, two line feeds, and N bytes.

use rollcall_support::text::excerpt;

use crate::layout::Layout;
use crate::model::Document;
use crate::text::Bytes;

const PREFIX: &[u8] = b"Content-Length: ";
/// Another daemon may end its header as HTTP does.
const HEADER_ENDINGS: [&[u8]; 2] = [b"\n\n", b"\r\n\r\n"];
/// This leaves room for the prefix, any 64-bit length and the line ends.
const MAX_HEADER_BYTES: usize = 48;

/// Appends `document` to `out` as one reply.
pub fn write(document: &Document, layout: Layout, out: &mut Vec<u8>) {
    // The header needs the body's length. So it is written after the body and then rotated to the
    // front, which needs no second buffer.
    let start = out.len();
    document.write_xml(layout, out);
    let body_bytes = out.len() - start;
    out.extend_from_slice(PREFIX);
    out.extend_from_slice(itoa::Buffer::new().format(body_bytes).as_bytes());
    out.extend_from_slice(b"\n\n");
    let header_bytes = out.len() - start - body_bytes;
    out[start..].rotate_right(header_bytes);
}

/// Why bytes are not a reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The bytes do not start with the header. The text is what they start with instead.
    #[error("speaks another protocol: it said \"{0}\"")]
    OtherProtocol(String),
    /// The header announces more than the reader takes.
    #[error(
        "announced a reply of {announced} bytes, which is too large; the limit is {}",
        Bytes(*.limit as u64)
    )]
    TooLarge {
        /// The digits in the header.
        announced: String,
        /// The reader's limit, in bytes.
        limit: usize,
    },
}

/// The offset of the first header in `bytes`, or of what may become one when more bytes arrive.
/// If there is neither, this is the length of `bytes`.
///
/// ```
/// use rollcall_schemas::frame;
///
/// assert_eq!(frame::start(b"Come in\nContent-Length: 3"), 8);
/// assert_eq!(frame::start(b"hi\nCont"), 3);
/// assert_eq!(frame::start(b"hi\n"), 3);
/// ```
pub fn start(bytes: &[u8]) -> usize {
    for offset in 0..bytes.len() {
        let rest = &bytes[offset..];
        if rest.starts_with(PREFIX) || PREFIX.starts_with(rest) {
            return offset;
        }
    }
    bytes.len()
}

/// A reply's document, and the bytes that follow it.
pub type BodyAndRest<'a> = (&'a [u8], &'a [u8]);

/// Splits the first reply off `bytes`, or returns `None` while that reply is incomplete.
///
/// A wrong or oversized header is refused as soon as it shows, so that no caller waits for its
/// body or buffers it.
///
/// ```
/// use rollcall_schemas::frame;
///
/// assert_eq!(frame::split(b"Content-Length: 3\n\nab", 100), Ok(None));
///
/// let reply = frame::split(b"Content-Length: 3\n\nab\nC", 100);
/// assert_eq!(reply, Ok(Some((&b"ab\n"[..], &b"C"[..]))));
/// ```
pub fn split(bytes: &[u8], limit: usize) -> Result<Option<BodyAndRest<'_>>, FrameError> {
    let head = &bytes[..bytes.len().min(MAX_HEADER_BYTES)];
    let Some(after_prefix) = head.strip_prefix(PREFIX) else {
        if PREFIX.starts_with(head) {
            return Ok(None);
        }
        return Err(other_protocol(head));
    };

    let digit_count = after_prefix
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let (digits, after_digits) = after_prefix.split_at(digit_count);
    let body_bytes = saturating_number(digits);
    if body_bytes > limit {
        return Err(FrameError::TooLarge {
            announced: String::from_utf8_lossy(digits).into_owned(),
            limit,
        });
    }

    for ending in HEADER_ENDINGS {
        if after_digits.starts_with(ending) {
            if digits.is_empty() {
                break;
            }
            let header_bytes = PREFIX.len() + digits.len() + ending.len();
            return Ok(bytes[header_bytes..].split_at_checked(body_bytes));
        }
        if ending.starts_with(after_digits) && head.len() < MAX_HEADER_BYTES {
            return Ok(None);
        }
    }
    Err(other_protocol(head))
}

/// The value of decimal `digits`, or the largest `usize` if that is less.
fn saturating_number(digits: &[u8]) -> usize {
    let mut number = 0_usize;
    for digit in digits {
        number = number.saturating_mul(10);
        number = number.saturating_add(usize::from(digit - b'0'));
    }
    number
}

fn other_protocol(head: &[u8]) -> FrameError {
    let text = String::from_utf8_lossy(head);
    let first_line = text.trim().lines().next().unwrap_or_default();
    FrameError::OtherProtocol(excerpt(first_line, 40))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_incomplete_until_its_last_byte() {
        let mut wire = b"earlier".to_vec();
        write(&Document::default(), Layout::Compact, &mut wire);
        let wire = &wire[7..];
        assert_eq!(
            wire,
            b"Content-Length: 33\n\n<?xml version=\"1.0\"?>\n<xmlsysd/>\n"
        );
        for end in 0..wire.len() {
            assert_eq!(split(&wire[..end], 100), Ok(None));
        }
        assert_eq!(split(wire, 100), Ok(Some((&wire[20..], &b""[..]))));
    }

    #[test]
    fn another_protocol_is_quoted() {
        let error = split(b"SSH-2.0-OpenSSH_9.2\r\n", 100).unwrap_err();
        assert_eq!(
            error.to_string(),
            "speaks another protocol: it said \"SSH-2.0-OpenSSH_9.2\""
        );
        let endless_zeros = [PREFIX, &[b'0'; 40]].concat();
        for bytes in [
            &b"Content-Length: -1\n\n"[..],
            b"Content-Length: \n\n",
            b"Content-Length: 1\nx",
            &endless_zeros,
        ] {
            assert!(matches!(
                split(bytes, 100),
                Err(FrameError::OtherProtocol(_))
            ));
        }
    }

    #[test]
    fn a_huge_length_is_refused_before_its_body() {
        for bytes in [
            &b"Content-Length: 101\n\n"[..],
            b"Content-Length: 99999999999999999999999999",
        ] {
            assert!(matches!(
                split(bytes, 100),
                Err(FrameError::TooLarge { .. })
            ));
        }
    }
}
