//! The answer to a request: a placement, or a refusal with a reason for each node.

mod assignment;
mod holders;
mod no_fit;
mod rejection;
mod wire;

pub use assignment::{Assignment, Placement};
pub(crate) use holders::Holders;
pub(crate) use no_fit::ClaimsInTheWay;
pub use no_fit::{MapError, NoFit};
pub use rejection::Rejection;
pub(crate) use rejection::{Cause, Figure};
pub use wire::{WireError, WirePlacement};
