//! The one XML reader, the one XML writer, and the macros that tie the model's types to them.

#[macro_use]
mod macros;

#[cfg(test)]
pub(crate) mod description;
mod element;
mod escape;
mod reader;
mod value;
mod writer;

pub(crate) use element::{Children, Element, read_document, write_document};
pub(crate) use escape::escape;
pub use reader::XmlError;
pub(crate) use reader::{Reader, Tag};
pub(crate) use value::{Attribute, Value};
pub(crate) use writer::Writer;
