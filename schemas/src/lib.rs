//! What Rollcall's parts say to each other: the data model, its XML and JSON forms, the commands
//! and the framing of replies. Nothing here does I/O.
//!
//! JSON comes from the types' `serde` implementations. An attribute that a node could not read is
//! `None`, which always means unknown, and never zero.
//!
//! ```
//! use rollcall_schemas::model::Document;
//!
//! let reply = br#"<xmlsysd><availability><cpu free_cores="45.9"/></availability></xmlsysd>"#;
//! let document = Document::from_xml(reply)?;
//! assert_eq!(document.availability.and_then(|free| free.free_cores()), Some(45.9));
//! # Ok::<(), rollcall_schemas::XmlError>(())
//! ```

// The floors, from the lowest: `layout` and `text`; `xml` and `json`; the types of attributes in
// `ids` and `words`; `model`; and above that `shared`, and the protocol in `section`, `command`
// and `frame`.
#[macro_use]
mod xml;

mod command;
pub mod frame;
mod ids;
mod json;
mod layout;
pub mod model;
pub mod nodeset;
mod section;
#[doc(hidden)]
pub mod shared;
pub mod text;
mod words;
#[cfg(test)]
mod xsd;

pub use command::{Command, CommandError, Switches};
pub use ids::IdSet;
pub use json::write_json;
pub use layout::Layout;
pub use section::{Section, Sections};
pub use words::Words;
pub use xml::XmlError;

/// The daemon's usual TCP port, which is also that of xmlsysd.
pub const DEFAULT_PORT: u16 = 7887;

/// The XML Schema of every document.
pub const XSD: &str = include_str!("../rollcall.xsd");
