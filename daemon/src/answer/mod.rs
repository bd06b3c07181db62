//! Works out documents from the latest readings. Nothing here reads a file.

mod availability;
mod benchmarks;
mod capability;
mod claims;
mod composer;
mod core_load;
mod cpu_time;
mod free_cores;
mod free_memory;
pub(crate) mod plugins;
mod processes;
mod processor;
mod query;
mod rates;
mod revision;
mod rounding;
mod sampler;
mod status;
mod usable;
mod user_limits;

#[cfg(any(test, fuzzing))]
pub(crate) use composer::Composer;
pub(crate) use query::{ProcessFilter, Query};
pub(crate) use rates::SECTOR_BYTES;
pub use sampler::Sampler;
