//! Tests that measure this machine's real cores or memory, or that take all of them.
//!
//! `tests/system/run` runs these one at a time, after the others.

mod benchmarks;
mod calls;
mod claim_races;
mod figures;
mod links;
mod load;
mod sweeps;
