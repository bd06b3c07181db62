//! The answer to a request: a placement, or a refusal with a reason for each node.

mod addresses;
mod amounts;
mod assignment;
mod gpu_cause;
mod gpu_selection;
mod holders;
mod no_fit;
mod rejection;
mod wire;

pub use addresses::addresses_among;
pub use assignment::{Assignment, Placement};
pub(crate) use gpu_cause::{Counted, GpuTrouble};
pub use gpu_selection::GpuSelection;
pub(crate) use gpu_selection::cuda_index;
pub(crate) use holders::Holders;
pub(crate) use no_fit::ClaimsInTheWay;
pub use no_fit::{MapError, NoFit};
pub use rejection::Rejection;
pub(crate) use rejection::{Cause, Figure};
pub use wire::{WireError, WirePlacement};
