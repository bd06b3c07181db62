//! The one XML writer and the one XML reader.

mod reader;
mod writer;

pub use reader::XmlError;
pub(crate) use reader::{Reader, Tag, read_document};
pub use writer::Layout;
pub(crate) use writer::{Writer, escape, write_document};
