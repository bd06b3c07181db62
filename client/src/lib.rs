//! The library that users call: survey a cluster, map a job onto it, and run it.
//!
//! [`Client`] is async, and [`blocking::Client`] needs no runtime.
//!
//! ```
//! use rollcall_client::{Client, Request};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! match Client::this_machine().map(&Request::range(1..=64)).await {
//!     Ok(placement) => println!("room for {} ranks", placement.nodes[0].slots),
//!     Err(why_not) => println!("{why_not}"),
//! }
//! # }
//! ```

// The modules stand on floors, listed from the top. Each imports only from its own or lower ones.

// What is built on a client.
pub mod benchmark;
pub mod blocking;
// The module is public only for `rollcall doctor` and `rollcall health`. It is no promise to others.
#[doc(hidden)]
pub mod checkup;
pub mod config;
mod draining;
pub mod each;
// The module is public only for `rollcall jobs` and the like. It is no promise to others.
#[doc(hidden)]
pub mod jobs;
// The module is public only for `rollcall links`. It is no promise to others.
#[doc(hidden)]
pub mod links;
mod list_claims;
mod opening;
// The module is public only for `rollcall status`, `top` and `serve`. It is no promise to others.
#[doc(hidden)]
pub mod overview;
pub mod run;

// The client.
mod client;
mod via_service;
mod waiting;
mod weighing;

// Survey, map and claim for any caller. The module is public only for `rollcall serve`, which
// drives an engine of its own. It is no promise to others.
#[doc(hidden)]
pub mod engine;

// What a job takes along: its files, its keeper and its ports. The module is public only for the
// `rollcall` program. It is no promise to others.
#[doc(hidden)]
pub mod extras;

// Where nodes and claims come from.
mod inventory;
pub mod store;

// The connections to a service and to NATS.
#[cfg(feature = "nats")]
mod nats;
mod remote;

// The service's HTTP interface. The module is public only for `rollcall serve`, which is its other
// side. What is promised is the wire, and not these types.
#[doc(hidden)]
pub mod api;

// The batch job that this process is in.
mod allocation;

// Plain types and rules, Slurm's commands, and the operating system.
mod claims;
mod command_scheduler;
mod config_file;
pub mod doctor;
mod error;
mod event;
mod os;
mod slurm;
mod sweep_event;

pub use allocation::{Allocation, AllocationError};
pub use client::Client;
pub use command_scheduler::CommandScheduler;
pub use draining::Resumption;
pub use error::Error;
pub use event::Event;
pub use rollcall_collector::{
    Groups, Host, HostError, HostFile, HostFormat, HostList, LiveView, Options,
};
pub use rollcall_mapper::{
    Assignment, Bound, Expression, ExpressionError, Format, FormatError, MapError, Network,
    NetworkError, NoFit, Offer, Placement, Policy, Rejection, Request, RequestError,
    RequestErrorKind, Scheduler, Shape, ShapeError, map, map_with,
};
pub use rollcall_schemas::{model, text::Bytes};
pub use rollcall_ssh::{Copying, Ssh};
pub use rollcall_tls::{Tls, TlsError};
pub use slurm::Slurm;
#[doc(hidden)]
pub use slurm::SlurmError;
