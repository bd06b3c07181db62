//! Fixtures for Rollcall's tests and benchmarks. Unlike the product, they panic when something goes wrong.
#![doc(hidden)]

mod booted;
mod browser;
mod captures;
mod certificates;
mod daemon;
mod figure;
mod fleet;
mod hosts;
mod http;
mod idle_cpus;
mod lab;
mod large_fleet;
mod machine;
mod process;
mod quota;
mod service;
mod typical;
mod waiting;

pub use booted::BootedHost;
pub use browser::Browser;
pub use captures::captures;
pub use certificates::Authority;
pub use daemon::{Daemon, Peer};
pub use figure::{Figure, milliseconds};
pub use fleet::{Behaviour, Fleet, SimulatedNode};
pub use hosts::{TestHost, TestNetwork};
pub use http::{Response, request};
pub use lab::Lab;
pub use large_fleet::LargeFleet;
pub use machine::{Machine, nvidia_document};
pub use process::raise_descriptor_limit;
pub use process::{
    Finished, Running, SIGHUP, SIGTERM, Signal, finish, finish_long_work, finish_with_input,
    is_alive,
};
pub use quota::CpuQuota;
pub use service::{Served, free_port};
pub use waiting::{PATIENCE, wait_for, wait_until};
