//! Plumbing that Rollcall's crates share, so that each piece is written once.
//!
//! Nothing here knows of nodes or jobs. The crate is a part of the programs, and no library for
//! others.
#![doc(hidden)]

mod backoff;
pub mod exposition;
pub mod file;
pub mod helper_threads;
pub mod os;
#[cfg(feature = "server")]
pub mod server;
pub mod slow_file;
mod sync;
pub mod text;

pub use backoff::Backoff;
pub use sync::lock;
