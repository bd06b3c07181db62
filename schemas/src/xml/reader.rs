//! Reads XML a tag at a time. This adds the guards that quick-xml lacks: limits, a refusal of
//! control characters, and a refusal of a document that stops short.

use std::borrow::Cow;

use quick_xml::XmlVersion;
use quick_xml::errors::SyntaxError;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use rollcall_support::text::excerpt;

/// A whole cluster of 10,000 nodes takes about a tenth of this.
const MAX_BYTES: usize = 256 << 20;
/// The model itself nests five elements deep.
const MAX_DEPTH: usize = 32;
/// The model's widest element has some twenty attributes.
const MAX_ATTRIBUTES: usize = 256;

/// Why a document was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum XmlError {
    /// The document is past the limit on size.
    #[error("the document is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The document is past the limit on depth.
    #[error("elements are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// An element is past the limit on attributes.
    #[error("an element has more than {MAX_ATTRIBUTES} attributes")]
    TooManyAttributes,
    /// The document ends before its root element does.
    #[error("the document is cut off")]
    CutOff,
    /// The document is of some other kind.
    #[error("the root element is <{found}>, not <{expected}>")]
    WrongRoot {
        /// The root that was asked for.
        expected: &'static str,
        /// The root that is there.
        found: String,
    },
    /// The document is not well-formed XML in UTF-8.
    #[error("malformed XML: {0}")]
    Malformed(String),
}

fn malformed(cause: impl ToString) -> XmlError {
    XmlError::Malformed(excerpt(&cause.to_string(), 100))
}

/// An element whose start tag has been read.
pub(crate) struct Tag<'a> {
    start: BytesStart<'a>,
    /// Whether the tag also ends the element, as `<cpu/>` does.
    is_empty: bool,
}

impl Tag<'_> {
    pub(crate) fn name(&self) -> &str {
        self.start.name().into_inner()
    }

    /// Calls `visit` with the name and the unescaped value of each attribute.
    pub(crate) fn attributes(&self, mut visit: impl FnMut(&str, &str)) -> Result<(), XmlError> {
        let has_plain_values = is_plain(self.start.attributes_raw());
        // To refuse repeated names would cost an allocation for each element. The last one wins.
        for (index, attribute) in self.start.attributes().with_checks(false).enumerate() {
            if index == MAX_ATTRIBUTES {
                return Err(XmlError::TooManyAttributes);
            }
            let attribute = attribute.map_err(malformed)?;
            if has_plain_values {
                visit(attribute.key.into_inner(), &attribute.value);
                continue;
            }
            let value = attribute
                .normalized_value(XmlVersion::Implicit1_0)
                .map_err(malformed)?;
            // The raw text has been checked, but a reference such as `&#27;` can still add a
            // control character.
            if let Cow::Owned(resolved) = &value {
                refuse_controls(resolved)?;
            }
            visit(attribute.key.into_inner(), &value);
        }
        Ok(())
    }
}

/// Whether `text` has no reference, tab or line break, which are all that unescaping changes.
fn is_plain(text: &str) -> bool {
    // The loop has no early exit, so that the compiler can vectorise it.
    let mut has_special = false;
    for byte in text.bytes() {
        has_special |= byte < b' ' || byte == b'&';
    }
    !has_special
}

fn refuse_controls(text: &str) -> Result<(), XmlError> {
    // The loop has no early exit, so that the compiler can vectorise it.
    let mut has_control = false;
    for byte in text.bytes() {
        has_control |= byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    }
    if has_control {
        return Err(malformed("it holds a control character"));
    }
    Ok(())
}

fn syntax_error(error: quick_xml::Error) -> XmlError {
    match error {
        // Every other kind of syntax error means that the input ended inside some markup.
        quick_xml::Error::Syntax(kind) if kind != SyntaxError::InvalidBangMarkup => {
            XmlError::CutOff
        }
        other => malformed(other),
    }
}

/// The character for which a reference such as `&amp;` or `&#48;` stands.
fn resolve<'b>(reference: &BytesRef<'_>, buffer: &'b mut [u8; 4]) -> Result<&'b str, XmlError> {
    let text = match reference.resolve_char_ref().map_err(malformed)? {
        Some(character) => character.encode_utf8(buffer),
        None => resolve_xml_entity(reference).ok_or_else(|| malformed("an unknown entity"))?,
    };
    refuse_controls(text)?;
    Ok(text)
}

fn append(text: &mut Option<&mut String>, piece: &str) {
    if let Some(text) = text {
        text.push_str(piece);
    }
}

pub(crate) struct Reader<'a> {
    events: quick_xml::Reader<&'a [u8]>,
    /// How many elements are open.
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Checks a document's size and characters, and stands before its root.
    pub(super) fn start(xml: &'a [u8]) -> Result<Self, XmlError> {
        if xml.len() > MAX_BYTES {
            return Err(XmlError::TooLarge);
        }
        let xml = str::from_utf8(xml).map_err(|error| match error.error_len() {
            // The input ends in the middle of a character.
            None => XmlError::CutOff,
            Some(_) => malformed("it is not UTF-8"),
        })?;
        refuse_controls(xml)?;
        Ok(Self {
            events: quick_xml::Reader::from_str(xml),
            depth: 0,
        })
    }

    /// The start tag of the root element, which must be `expected`.
    pub(super) fn root(&mut self, expected: &'static str) -> Result<Tag<'a>, XmlError> {
        let tag = self.next_tag(None)?.ok_or(XmlError::CutOff)?;
        if tag.name() != expected {
            let found = excerpt(tag.name(), 40);
            return Err(XmlError::WrongRoot { expected, found });
        }
        Ok(tag)
    }

    /// Checks that nothing follows the root element.
    pub(super) fn finish(mut self) -> Result<(), XmlError> {
        match self.next_tag(None)? {
            None => Ok(()),
            Some(_) => Err(malformed("there is a second root element")),
        }
    }

    /// The next child of `parent`, or `None` at its end. Text on the way is added to `text`.
    pub(crate) fn child(
        &mut self,
        parent: &Tag<'a>,
        text: Option<&mut String>,
    ) -> Result<Option<Tag<'a>>, XmlError> {
        if parent.is_empty {
            Ok(None)
        } else {
            self.next_tag(text)
        }
    }

    /// Passes over an element that the model does not know.
    pub(crate) fn skip(&mut self, tag: Tag<'a>) -> Result<(), XmlError> {
        while let Some(child) = self.child(&tag, None)? {
            self.skip(child)?;
        }
        Ok(())
    }

    /// The next start tag, or `None` at the end of the open element or of the document.
    fn next_tag(&mut self, mut text: Option<&mut String>) -> Result<Option<Tag<'a>>, XmlError> {
        loop {
            let event = self.events.read_event().map_err(syntax_error)?;
            match event {
                Event::Start(_) | Event::Empty(_) if self.depth == MAX_DEPTH => {
                    return Err(XmlError::TooDeep);
                }
                Event::Start(start) => {
                    self.depth += 1;
                    return Ok(Some(Tag {
                        start,
                        is_empty: false,
                    }));
                }
                Event::Empty(start) => {
                    return Ok(Some(Tag {
                        start,
                        is_empty: true,
                    }));
                }
                // quick-xml has checked that it closes the open element.
                Event::End(_) => {
                    self.depth -= 1;
                    return Ok(None);
                }
                Event::Eof if self.depth == 0 => return Ok(None),
                Event::Eof => return Err(XmlError::CutOff),
                Event::DocType(_) => return Err(malformed("a DOCTYPE is not accepted")),
                Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
                Event::Text(space) if self.depth == 0 && space.trim_ascii().is_empty() => {}
                _ if self.depth == 0 => {
                    return Err(malformed("there is text outside the root element"));
                }
                Event::Text(piece) => append(&mut text, &piece.xml10_content()),
                Event::CData(piece) => append(&mut text, &piece.xml10_content()),
                Event::GeneralRef(reference) => {
                    let mut buffer = [0; 4];
                    append(&mut text, resolve(&reference, &mut buffer)?);
                }
            }
        }
    }
}
