//! The typed model. Its names are those of the XML and the JSON, and its doc comments are the XSD's.

mod availability;
mod capability;
mod cluster;
mod document;
mod proc;
mod status;
mod system;

pub use availability::*;
pub use capability::*;
pub use cluster::*;
pub use document::*;
pub use proc::*;
pub use status::*;
pub use system::*;
