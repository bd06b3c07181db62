//! xmlsysd's framing of a reply: `Content-Length: N`, two line feeds, and N bytes.

use crate::Layout;
use crate::model::Document;
use crate::text::Bytes;
use rollcall_support::text::excerpt;

const PREFIX: &[u8] = b"Content-Length: ";
/// Room for the prefix, any 64-bit length and the line ends.
const MAX_HEADER_BYTES: usize = 48;

/// Appends `document` to `out` as one reply.
pub fn write(document: &Document, layout: Layout, out: &mut Vec<u8>) {
    let start = out.len();
    document.write_xml(layout, out);
    let length = out.len() - start;
    out.extend_from_slice(PREFIX);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\n\n");
    let header = out.len() - start - length;
    out[start..].rotate_right(header);
}

/// Why bytes are not a reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// They do not start with the header; this is how they do start.
    #[error("speaks another protocol: it said \"{0}\"")]
    OtherProtocol(String),
    /// The header announces more than the reader takes.
    #[error("announced a reply of {announced} bytes, which is too large; the limit is {}", Bytes(*.limit as u64))]
    TooLarge {
        /// The digits in the header.
        announced: String,
        /// The reader's limit, in bytes.
        limit: usize,
    },
}

/// Where the first header in `bytes` starts, or may turn out to; else their length.
///
/// ```
/// use rollcall_schemas::frame;
///
/// assert_eq!([&b"Come in\nContent-Length: 3"[..], b"hi\nCont", b"hi\n"].map(frame::start), [8, 3, 3]);
/// ```
pub fn start(bytes: &[u8]) -> usize {
    let may_start =
        |place: &usize| bytes[*place..].starts_with(PREFIX) || PREFIX.starts_with(&bytes[*place..]);
    (0..bytes.len()).find(may_start).unwrap_or(bytes.len())
}

/// A reply's document, and the bytes that follow it.
pub type BodyAndRest<'a> = (&'a [u8], &'a [u8]);

/// Splits the first reply off `bytes`. `None` while it is incomplete.
///
/// A wrong or oversized header is refused as soon as it shows, so no caller waits or buffers for it.
///
/// ```
/// use rollcall_schemas::frame;
///
/// assert_eq!(frame::split(b"Content-Length: 3\n\nab", 100), Ok(None));
/// assert_eq!(frame::split(b"Content-Length: 3\n\nab\nC", 100), Ok(Some((&b"ab\n"[..], &b"C"[..]))));
/// ```
pub fn split(bytes: &[u8], limit: usize) -> Result<Option<BodyAndRest<'_>>, FrameError> {
    let head = &bytes[..bytes.len().min(MAX_HEADER_BYTES)];
    let foreign = || {
        let text = String::from_utf8_lossy(head);
        FrameError::OtherProtocol(excerpt(text.trim().lines().next().unwrap_or_default(), 40))
    };
    let Some(rest) = head.strip_prefix(PREFIX) else {
        return if PREFIX.starts_with(head) {
            Ok(None)
        } else {
            Err(foreign())
        };
    };
    let (digits, rest) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let length = digits.iter().fold(0_usize, |length, digit| {
        length
            .saturating_mul(10)
            .saturating_add(usize::from(digit - b'0'))
    });
    if length > limit {
        return Err(FrameError::TooLarge {
            announced: String::from_utf8_lossy(digits).into_owned(),
            limit,
        });
    }
    // Another daemon may end its header as HTTP does.
    let endings = [&b"\n\n"[..], b"\r\n\r\n"];
    match endings.iter().find(|ending| rest.starts_with(ending)) {
        Some(ending) if !digits.is_empty() => {
            Ok(bytes[PREFIX.len() + digits.len() + ending.len()..].split_at_checked(length))
        }
        None if head.len() < MAX_HEADER_BYTES
            && endings.iter().any(|ending| ending.starts_with(rest)) =>
        {
            Ok(None)
        }
        _ => Err(foreign()),
    }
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
