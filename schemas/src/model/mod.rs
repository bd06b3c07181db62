//! The typed model. Its names are those of the XML and the JSON, and its doc comments become the
//! XSD's documentation.

#[macro_use]
mod unavailable;

mod availability;
mod capability;
mod cluster;
mod document;
mod placement;
mod proc;
mod processes;
mod status;
mod storage;
mod system;

pub use availability::*;
pub use capability::*;
pub use cluster::*;
pub use document::*;
pub use placement::*;
pub use proc::*;
pub use processes::*;
pub use status::*;
pub use storage::*;
pub use system::*;
pub use unavailable::*;
