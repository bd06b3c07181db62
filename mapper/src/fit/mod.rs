//! Whether one node suits a request, and how many ranks it can take.

mod ceiling;
pub(crate) mod cores;
pub(crate) mod filter;
pub(crate) mod gpus;
mod holders;
pub(crate) mod room;
mod rounding;
mod user_share;
pub(crate) mod weight;

pub use ceiling::ClaimCeiling;
