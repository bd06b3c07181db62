//! Runs benchmarks only where they disturb nobody, and keeps only results that nobody disturbed.
//!
//! A benchmark needs the node's capability, so this stands above `answer`. What the answers need
//! of benchmarks, their stored history and their activity, is in `plugin_host`.

mod benchmarker;
mod load;
pub(crate) mod schedule;

pub use benchmarker::{BenchmarkError, Benchmarker, Measurement};
