//! Reads a Linux node and answers questions about it.
//!
//! It needs no root, and no request changes the node.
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
//!
//! # How the code is laid out
//!
//! Each folder is a floor, and imports only from the floors below it.
//!
//! | Floor | Job |
//! |---|---|
//! | `serve` | Sockets, who may ask, the text protocol, HTTP |
//! | `benchmark`, `capture`, `hardware`, `trial` | Work that the daemon does for itself or for its admin |
//! | `answer` | Turns the latest readings into a document. [`Sampler`] is here |
//! | `sample` | Starts the reads that a request needs, waits for them, and keeps their values |
//! | `plugin_host` | Runs checks, probes and GPU tools as children; stores benchmark results |
//! | `read` | The sources, which parse /proc and /sys |
//! | `config` | The settings and their file |

mod answer;
pub mod benchmark;
mod capture;
mod config;
#[cfg(test)]
mod fixture;
mod hardware;
mod plugin_host;
mod read;
mod sample;
mod serve;
mod trial;

pub use answer::Sampler;
pub use config::{ConfigError, Network, NetworkError, Settings, admits};
pub use rollcall_tls::{Tls, TlsError};

// What the programs in `cli` are made of. `rollcalld` needs all of it, `rollcall agent` the server,
// and `rollcall serve` the check of the authority. It is not promised to others, since it acts on
// the whole process and follows those programs' flags.
#[doc(hidden)]
pub use self::{
    capture::capture,
    hardware::BaselineError,
    plugin_host::bench_program::use_this_program_as_bench,
    serve::{Listeners, Server, StartError, check_authority, check_settings},
    trial::{TrialError, try_plugin},
};

// Only the fuzzer's build has this.
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
