//! What runs as a child of the daemon: the built-in benchmarks, and the probes of GPUs.
//!
//! Nothing here starts a process or knows when to run. That is the work of the daemon's plug-in
//! host. The daemon uses only the readers in [`gpu`], so the linker leaves the benchmarks' kernels
//! and the calls into drivers out of it.
//!
//! The crate is a part of the programs, and no library for others. It is fully optimised in every
//! profile, for the kernels' sake, so it keeps to few dependencies.
#![doc(hidden)]
#![allow(missing_docs)]

pub mod benchmark;
mod exit;
pub mod gpu;
mod opencl;
mod shared_library;

pub use exit::{Exit, ExitError};
