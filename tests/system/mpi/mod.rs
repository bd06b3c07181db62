//! Real MPI programs on test hosts, under each MPI.

mod alloc;
mod binding;
pub mod fixtures;
mod mapping;
mod run;
