//! The library that users call: survey a cluster, map a job onto it, and run it. [`Client`] is async, and
//! [`blocking::Client`] needs no runtime.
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

mod allocation;
mod aside;
pub mod benchmark;
pub mod blocking;
mod client;
mod command_scheduler;
pub mod config;
pub mod doctor;
mod event;
#[cfg(feature = "nats")]
mod nats;
mod opening;
mod os;
mod remote;
pub mod run;
mod source;
pub mod store;
mod this_machine;

use std::io::{self, Read};

use os::user;

pub use allocation::{Allocation, AllocationError};
pub use client::{Client, Error};
pub use command_scheduler::CommandScheduler;
pub use event::Event;
#[cfg(feature = "nats")]
#[doc(hidden)]
pub use nats::Publisher;
#[doc(hidden)]
pub use os::user::name as user_name;
pub use rollcall_collector::{
    Groups, Host, HostError, HostFile, HostFormat, HostList, LiveView, Options,
};
pub use rollcall_mapper::{
    Assignment, Bound, Expression, ExpressionError, Format, FormatError, MapError, NoFit, Offer,
    Placement, Policy, Rejection, Request, RequestError, RequestErrorKind, Scheduler, Shape,
    ShapeError, map, map_with,
};
pub use rollcall_schemas::{model, text::Bytes};
pub use rollcall_ssh::{Copying, Ssh};
pub use rollcall_tls::{Tls, TlsError};

/// The content of a host file or a config, up to 64 MiB, which is room for the longest host list. `-` is standard
/// input.
#[doc(hidden)]
pub fn read_limited(path: &std::path::Path) -> io::Result<Vec<u8>> {
    const MAX_BYTES: u64 = 64 << 20;
    let source: Box<dyn Read> = if path.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut content = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!(
            "larger than the limit of {} MiB",
            MAX_BYTES >> 20
        )));
    }
    Ok(content)
}
