//! What every element of the model can do, and the reading and writing of whole documents.

use std::sync::Arc;

#[cfg(test)]
use super::description::ElementDescription;
use super::reader::{Reader, Tag, XmlError};
use super::writer::Writer;
use crate::layout::Layout;

/// The attributes and the content of an element. Its tag is chosen by its parent.
pub(crate) trait Element: Sized {
    /// Whether JSON leaves out an empty list of these.
    const OMIT_EMPTY_LIST: bool = false;

    /// Writes the attributes and the content into the element that `writer` has open.
    fn write(&self, writer: &mut Writer<'_>);

    /// Reads the element that starts with `tag`, up to its end.
    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError>;

    /// Writes the whole element. It is closed by the call that opens it, so tags always match.
    fn write_as(&self, tag: &'static str, writer: &mut Writer<'_>) {
        writer.open(tag);
        self.write(writer);
        writer.close(tag);
    }

    #[cfg(test)]
    fn describe() -> ElementDescription;

    /// A value in which nothing is absent.
    #[cfg(test)]
    fn specimen() -> Self;
}

/// Reads a whole document, whose root must have the tag `root`.
pub(crate) fn read_document<T: Element>(root: &'static str, xml: &[u8]) -> Result<T, XmlError> {
    let mut reader = Reader::start(xml)?;
    let tag = reader.root(root)?;
    let element = T::read(&mut reader, tag)?;
    reader.finish()?;
    Ok(element)
}

/// Appends a whole document, which ends in a line feed.
pub(crate) fn write_document(
    tag: &'static str,
    root: &impl Element,
    layout: Layout,
    out: &mut Vec<u8>,
) {
    let mut writer = Writer::start(layout, out);
    root.write_as(tag, &mut writer);
    writer.finish();
}

impl Element for String {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.text(self);
    }

    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError> {
        let mut text = String::new();
        while let Some(child) = reader.child(&tag, Some(&mut text))? {
            reader.skip(child)?;
        }
        Ok(text)
    }

    #[cfg(test)]
    fn describe() -> ElementDescription {
        ElementDescription {
            has_text: true,
            ..ElementDescription::default()
        }
    }

    #[cfg(test)]
    fn specimen() -> Self {
        "some <text>".into()
    }
}

impl<T: Element> Element for Arc<T> {
    fn write(&self, writer: &mut Writer<'_>) {
        T::write(self, writer);
    }

    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError> {
        T::read(reader, tag).map(Arc::new)
    }

    #[cfg(test)]
    fn describe() -> ElementDescription {
        T::describe()
    }

    #[cfg(test)]
    fn specimen() -> Self {
        Arc::new(T::specimen())
    }
}

/// A field that holds the children with one tag: an `Option` or a `Vec`.
pub(crate) trait Children {
    type Item: Element;

    fn items(&self) -> &[Self::Item];

    /// Adds a child. An `Option` keeps only the last.
    fn add(&mut self, item: Self::Item);

    fn is_omitted_from_json(&self) -> bool;
}

impl<T: Element> Children for Option<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self.as_slice()
    }

    fn add(&mut self, item: T) {
        *self = Some(item);
    }

    fn is_omitted_from_json(&self) -> bool {
        self.is_none()
    }
}

impl<T: Element> Children for Vec<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self
    }

    fn add(&mut self, item: T) {
        // Most lists have one item, and a collector keeps those of thousands of nodes. A first push
        // would make room for four.
        if self.is_empty() {
            self.reserve_exact(1);
        }
        self.push(item);
    }

    fn is_omitted_from_json(&self) -> bool {
        T::OMIT_EMPTY_LIST && self.is_empty()
    }
}
