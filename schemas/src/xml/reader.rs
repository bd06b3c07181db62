//! Reads XML into the model. It adds to quick-xml the guards that it lacks: limits, a refusal of control
//! characters, and a refusal of a document that stops short.

use std::borrow::Cow;

use quick_xml::XmlVersion;
use quick_xml::errors::SyntaxError;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use crate::element::Element;
use rollcall_support::text::excerpt;

/// A whole cluster of 10,000 nodes takes about a tenth of this.
const MAX_BYTES: usize = 256 << 20;
/// The model is five deep.
const MAX_DEPTH: usize = 32;
/// The model's widest element has some twenty.
const MAX_ATTRIBUTES: usize = 256;

/// Why a document was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum XmlError {
    /// It is past the limit on size.
    #[error("the document is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// It is past the limit on depth.
    #[error("elements are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// An element is past the limit on attributes.
    #[error("an element has more than {MAX_ATTRIBUTES} attributes")]
    TooManyAttributes,
    /// It ends before its root element does.
    #[error("the document is cut off")]
    CutOff,
    /// It is some other kind of document.
    #[error("the root element is <{found}>, not <{expected}>")]
    WrongRoot {
        /// The root that was asked for.
        expected: &'static str,
        /// The root that is there.
        found: String,
    },
    /// It is not well-formed XML in UTF-8.
    #[error("malformed XML: {0}")]
    Malformed(String),
}

fn malformed(cause: impl ToString) -> XmlError {
    XmlError::Malformed(excerpt(&cause.to_string(), 100))
}

/// An element whose start tag has been read.
pub(crate) struct Tag<'a> {
    start: BytesStart<'a>,
    is_empty: bool,
}

impl Tag<'_> {
    pub(crate) fn name(&self) -> &str {
        self.start.name().into_inner()
    }

    pub(crate) fn attributes(&self, mut visit: impl FnMut(&str, &str)) -> Result<(), XmlError> {
        // Looking for repeated names costs an allocation an element; the last value wins instead.
        for (index, attribute) in self.start.attributes().with_checks(false).enumerate() {
            if index == MAX_ATTRIBUTES {
                return Err(XmlError::TooManyAttributes);
            }
            let attribute = attribute.map_err(malformed)?;
            let value = attribute
                .normalized_value(XmlVersion::Implicit1_0)
                .map_err(malformed)?;
            if let Cow::Owned(resolved) = &value {
                refuse_controls(resolved)?;
            }
            visit(attribute.key.into_inner(), &value);
        }
        Ok(())
    }
}

fn refuse_controls(text: &str) -> Result<(), XmlError> {
    // A fold has no early exit, so it is vectorised.
    let is_control = |byte: u8| byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    if text
        .bytes()
        .fold(false, |found, byte| found | is_control(byte))
    {
        return Err(malformed("it holds a control character"));
    }
    Ok(())
}

pub(crate) struct Reader<'a> {
    events: quick_xml::Reader<&'a [u8]>,
    depth: usize,
}

pub(crate) fn read_document<T: Element>(root: &'static str, xml: &[u8]) -> Result<T, XmlError> {
    if xml.len() > MAX_BYTES {
        return Err(XmlError::TooLarge);
    }
    let xml = str::from_utf8(xml).map_err(|error| match error.error_len() {
        None => XmlError::CutOff,
        Some(_) => malformed("it is not UTF-8"),
    })?;
    refuse_controls(xml)?;
    let mut reader = Reader {
        events: quick_xml::Reader::from_str(xml),
        depth: 0,
    };
    let tag = reader.next_tag(None)?.ok_or(XmlError::CutOff)?;
    if tag.name() != root {
        return Err(XmlError::WrongRoot {
            expected: root,
            found: excerpt(tag.name(), 40),
        });
    }
    let value = T::read(&mut reader, tag)?;
    match reader.next_tag(None)? {
        None => Ok(value),
        Some(_) => Err(malformed("there is a second root element")),
    }
}

impl<'a> Reader<'a> {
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

    fn next_tag(&mut self, mut text: Option<&mut String>) -> Result<Option<Tag<'a>>, XmlError> {
        let mut keep = |piece: &str| text.iter_mut().for_each(|text| text.push_str(piece));
        loop {
            let event = self.events.read_event().map_err(|error| match error {
                // The other syntax errors are each some markup that the input ended in.
                quick_xml::Error::Syntax(kind) if kind != SyntaxError::InvalidBangMarkup => {
                    XmlError::CutOff
                }
                other => malformed(other),
            })?;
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
                Event::Text(piece) => keep(&piece.xml10_content()),
                Event::CData(piece) => keep(&piece.xml10_content()),
                Event::GeneralRef(reference) => {
                    let mut buffer = [0; 4];
                    let piece = match reference.resolve_char_ref().map_err(malformed)? {
                        Some(character) => character.encode_utf8(&mut buffer),
                        None => resolve_xml_entity(&reference)
                            .ok_or_else(|| malformed("an unknown entity"))?,
                    };
                    refuse_controls(piece)?;
                    keep(piece);
                }
            }
        }
    }
}
