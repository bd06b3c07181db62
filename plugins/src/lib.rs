//! What runs as a child of the daemon: the built-in benchmarks, and the probes of GPUs.
//!
//! Nothing here starts a process or knows when to run. That is the work of the daemon's plug-in
//! host. The daemon uses only [`gpu`], so the linker leaves the benchmarks' kernels out of it.
//!
//! The crate is a part of the programs, and no library for others. It is fully optimised in every
//! profile, for the kernels' sake, so it keeps to few dependencies.
#![doc(hidden)]

pub mod benchmark;
mod exit;
pub mod gpu;

pub use exit::{Exit, ExitError};
