//! What `rollcall doctor` and `rollcall health` do: take readings until a verdict can be trusted.

mod cluster;
mod log_file;
mod this_node;

pub use self::cluster::Examination;
pub use self::this_node::{Health, HealthCheck, SlurmOutcome, accept_hardware};
