//! Works out documents from the latest readings. Nothing here reads a file.

mod availability;
mod benchmarks;
mod capability;
mod composer;
mod cpu_time;
pub(crate) mod plugins;
mod processes;
mod query;
mod rates;
mod revision;
mod rounding;
mod sampler;
mod status;

#[cfg(any(test, fuzzing))]
pub(crate) use composer::Composer;
pub(crate) use query::{ProcessFilter, Query};
pub use sampler::Sampler;
