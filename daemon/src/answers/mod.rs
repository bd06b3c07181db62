//! The three answers, worked out from the sources' readings. Nothing here reads a file.

mod availability;
mod capability;
mod cpu_time;
pub(crate) mod plugins;
mod processes;
mod rates;
mod revision;
mod status;

pub(crate) use availability::availability;
pub(crate) use processes::pids;
pub(crate) use revision::CapabilityCache;
pub(crate) use status::status;

/// Rounds to hundredths, which is finer than any counter that the answers come from.
fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
