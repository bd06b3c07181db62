//! `rollcall serve`: keeps a live view of a cluster, and serves it over HTTP, with a web page.
//!
//! `openapi.json` describes the routes, and `rollcall_client::api` has their types. No request
//! makes the service run a program, or contact a host that it was not given.
//!
//! The crate is a part of the programs, and no library for others.
#![doc(hidden)]

// The modules stand on floors, listed from the top. Each imports only from lower ones.

// Starts and stops the whole.
mod service;

// Listeners and connections; and the work that is done unasked.
mod net;
mod upkeep;

// Answers one request.
mod routes;

// What all requests share.
mod state;

// Who asks, and whether they may.
mod access;

// Plain types.
mod reply;
mod settings;

pub use service::{Service, StartError};
pub use settings::Settings;
pub use upkeep::{HostListSource, reload_certificates};
