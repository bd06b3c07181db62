//! `rollcall serve`: keeps a live view of a cluster, and serves it over HTTP, with a web page.
//!
//! `openapi.json` describes the routes. No request makes it run a program, or contact a host that it was not given.
//!
//! It is a part of the programs, and no library for others.
#![doc(hidden)]

mod access;
mod connection;
mod events;
mod listen;
mod page;
mod reply;
mod routes;
mod service;
mod tokens;
mod upkeep;

pub use listen::StartError;
pub use service::{Service, Settings};
pub use upkeep::{HostListSource, HostSource};
