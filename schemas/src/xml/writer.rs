//! Writes XML that is well-formed whatever the model holds. Tags and the names of attributes are
//! literals of the model, and all other text passes through [`escape`].

use super::escape::escape;
use super::value::Value;
use crate::layout::Layout;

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

impl<'a> Writer<'a> {
    /// Starts a document at the end of `out`.
    pub(super) fn start(layout: Layout, out: &'a mut Vec<u8>) -> Self {
        // The line has no `encoding`: UTF-8 is the default, and nmap knows xmlsysd by these bytes.
        out.extend_from_slice(b"<?xml version=\"1.0\"?>");
        if layout == Layout::Compact {
            out.push(b'\n');
        }
        Self {
            out,
            layout,
            depth: 0,
            progress: Progress::Children,
        }
    }

    /// Ends the document with a line feed.
    pub(super) fn finish(self) {
        self.out.push(b'\n');
    }

    /// Adds an attribute to the open element, which must have no content yet. `opening` is the
    /// literal ` name="`, so that one copy writes all of it.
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

    pub(super) fn open(&mut self, tag: &str) {
        self.end_start_tag();
        self.new_line();
        self.out.push(b'<');
        self.out.extend_from_slice(tag.as_bytes());
        self.depth += 1;
        self.progress = Progress::StartTag;
    }

    pub(super) fn close(&mut self, tag: &str) {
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
