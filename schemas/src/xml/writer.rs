//! Writes XML that is well-formed whatever the model holds: names are literals of the model, an element is
//! closed by the call that opened it, and all text passes through [`escape`].

use crate::element::Element;
use crate::value::Value;

/// Whether XML or JSON is laid out for people or for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// An element or a key a line.
    Indented,
    /// One line, after XML's declaration.
    Compact,
}

/// What has been written of the innermost open element.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    StartTag,
    Text,
    Children,
}

pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    layout: Layout,
    depth: usize,
    progress: Progress,
}

/// Appends a whole document, which ends in a line feed.
pub(crate) fn write_document(
    tag: &'static str,
    root: &impl Element,
    layout: Layout,
    out: &mut Vec<u8>,
) {
    // No `encoding`: UTF-8 is the default, and nmap knows an xmlsysd by this very line.
    out.extend_from_slice(b"<?xml version=\"1.0\"?>");
    if layout == Layout::Compact {
        out.push(b'\n');
    }
    Writer {
        out,
        layout,
        depth: 0,
        progress: Progress::Children,
    }
    .element(tag, root);
    out.push(b'\n');
}

impl Writer<'_> {
    pub(crate) fn element(&mut self, tag: &'static str, element: &impl Element) {
        self.open(tag);
        element.write(self);
        self.close(tag);
    }

    /// `opening` is the literal ` name="`. The model writes attributes before any content.
    pub(crate) fn attribute(&mut self, opening: &'static str, value: &impl Value) {
        debug_assert!(self.progress == Progress::StartTag);
        self.out.extend_from_slice(opening.as_bytes());
        value.write(self.out);
        self.out.push(b'"');
    }

    pub(crate) fn text(&mut self, text: &str) {
        self.end_start_tag();
        self.progress = Progress::Text;
        escape(text, self.out);
    }

    fn open(&mut self, tag: &str) {
        self.end_start_tag();
        self.new_line();
        self.out.push(b'<');
        self.out.extend_from_slice(tag.as_bytes());
        self.depth += 1;
        self.progress = Progress::StartTag;
    }

    fn close(&mut self, tag: &str) {
        self.depth -= 1;
        if self.progress == Progress::StartTag {
            self.out.extend_from_slice(b"/>");
        } else {
            if self.progress == Progress::Children {
                self.new_line();
            }
            self.out.extend_from_slice(b"</");
            self.out.extend_from_slice(tag.as_bytes());
            self.out.push(b'>');
        }
        self.progress = Progress::Children;
    }

    fn end_start_tag(&mut self) {
        if self.progress == Progress::StartTag {
            self.out.push(b'>');
        }
    }

    fn new_line(&mut self) {
        if self.layout == Layout::Indented {
            self.out.push(b'\n');
            self.out.resize(self.out.len() + 2 * self.depth, b' ');
        }
    }
}

/// Appends `text` so that it is safe in an attribute, in content, and on the terminal of someone using `nc`.
pub(crate) fn escape(text: &str, out: &mut Vec<u8>) {
    if text
        .bytes()
        .all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'<' | b'>' | b'&' | b'"'))
    {
        out.extend_from_slice(text.as_bytes());
        return;
    }
    let mut buffer = [0; 4];
    for character in text.chars() {
        let escaped = match character {
            '<' => "&lt;",
            '>' => "&gt;",
            '&' => "&amp;",
            '"' => "&quot;",
            '\t' => "&#9;",
            '\n' => "&#10;",
            '\r' => "&#13;",
            // XML 1.0 cannot carry most of these, even as references.
            '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => "\u{fffd}",
            other => other.encode_utf8(&mut buffer),
        };
        out.extend_from_slice(escaped.as_bytes());
    }
}
