//! The answer to a request: a placement, or a refusal with a reason for each node.

mod assignment;
mod no_fit;
mod rejection;
mod wire;

pub use assignment::{Assignment, Placement};
pub use no_fit::{MapError, NoFit};
pub use rejection::Rejection;
pub(crate) use rejection::{Cause, Figure};
pub use wire::{WireError, WirePlacement};
