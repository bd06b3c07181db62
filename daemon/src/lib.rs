//! Reads a Linux node and answers questions about it. It needs no root, and no request changes the node.
//!
//! A [`Sampler`] turns /proc and /sys into documents.
//!
//! ```
//! use rollcall_daemon::{Sampler, Settings};
//! use rollcall_schemas::Section;
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! let sampler = Sampler::new(Settings::default());
//! let document = sampler.sample(Section::Capability.into()).await;
//! assert!(document.capability.and_then(|node| node.usable_cores()) >= Some(1));
//! # });
//! ```

mod access;
mod alarm;
mod answers;
mod capture;
mod config;
mod conversation;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod drill;
mod files;
#[cfg(test)]
mod fixture;
mod helpers;
mod http;
mod listen;
mod outbox;
mod parse;
mod plugins;
mod reply;
mod sampler;
mod server;
mod session;
mod settings;
mod slot;
mod sources;
mod trust;

#[doc(hidden)]
pub use access::admits;
pub use access::{Network, NetworkError};
#[doc(hidden)]
pub use capture::capture;
pub use config::ConfigError;
#[doc(hidden)]
pub use listen::{Listeners, StartError, check_authority};
#[doc(hidden)]
pub use plugins::benchmark::store::StoreError;
#[doc(hidden)]
pub use plugins::benchmark::{BenchmarkError, Benchmarker, Measurement};
#[doc(hidden)]
pub use plugins::trial::{TrialError, try_plugin};
pub use rollcall_tls::{Tls, TlsError};
pub use sampler::Sampler;
#[doc(hidden)]
pub use server::Server;
pub use settings::Settings;
