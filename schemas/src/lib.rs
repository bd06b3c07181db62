//! What Rollcall's parts say to each other: the data model, its XML and JSON forms, the commands and the
//! framing. Nothing here does I/O.
//!
//! JSON comes from the types' `serde` implementations. Every attribute is an `Option`, and `None` means
//! unknown.
//!
//! ```
//! use rollcall_schemas::model::Document;
//!
//! let reply = br#"<xmlsysd init="1"><availability><cpu free_cores="45.9"/></availability></xmlsysd>"#;
//! let document = Document::from_xml(reply)?;
//! assert_eq!(document.availability.and_then(|free| free.free_cores()), Some(45.9));
//! # Ok::<(), rollcall_schemas::XmlError>(())
//! ```

#[macro_use]
mod element;
mod command;
pub mod frame;
mod ids;
mod json;
pub mod model;
pub mod nodeset;
mod section;
pub mod text;
mod value;
mod xml;
#[cfg(test)]
mod xsd;

pub use command::{Command, CommandError, Switches};
pub use ids::IdSet;
pub use json::write_json;
pub use section::{Section, Sections};
pub use value::Words;
pub use xml::{Layout, XmlError};

/// The TCP port of the daemon, as it was xmlsysd's.
pub const DEFAULT_PORT: u16 = 7887;

/// The XML Schema of every document.
pub const XSD: &str = include_str!("../rollcall.xsd");
