//! The rules by which claims count, and the claims that a node's kernel holds.
//!
//! - [`count`] says what claims leave of a node, wherever they are kept. It does no I/O.
//! - [`on_node`] takes and reads the claims of running jobs.
//!
//! The crate is a part of the programs and of `rollcall-client`, and no library for others.
#![doc(hidden)]

pub mod count;
pub mod on_node;
mod share;

pub use share::Share;
