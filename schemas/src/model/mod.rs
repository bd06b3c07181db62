//! The typed model. Its names are those of the XML and the JSON, and its doc comments become the
//! XSD's documentation.

#[macro_use]
mod unavailable;

mod availability;
mod benchmark;
mod capability;
mod cluster;
mod document;
mod gpu;
mod gpu_use;
mod link_figures;
mod placement;
mod proc;
mod processes;
mod slurm;
mod status;
mod storage;
mod system;

pub use availability::*;
pub use benchmark::*;
pub use capability::*;
pub use cluster::*;
pub use document::*;
pub use gpu::*;
pub use gpu_use::*;
pub use link_figures::*;
pub use placement::*;
pub use proc::*;
pub use processes::*;
pub use slurm::*;
pub use status::*;
pub use storage::*;
pub use system::*;
pub use unavailable::*;
