//! Claims on the nodes, among two users who share no store and have installed nothing.
//!
//! The races of many callers take all of this machine's cores, and so are in `alone::claim_races`.

mod alloc;
pub mod fixtures;
mod kills;
mod owners;
mod partitions;
mod stopped;
mod views;
