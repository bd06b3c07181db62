//! Fixtures for Rollcall's tests and benchmarks.
//!
//! Unlike the product, the fixtures panic when something goes wrong. They offer three kinds of
//! node, from the cheapest to the most real:
//!
//! - A [`Fleet`] holds scripted nodes that speak the protocol on loopback.
//! - A [`Machine`] is a made-up /proc and /sys, which a real [`Daemon`] reads.
//! - A [`TestNetwork`], a [`Lab`] and a [`BootedHost`] are hosts in namespaces. They need root.

// The fixtures serve only the tests of this repository, and are no part of the promised interface.
#![doc(hidden)]

mod bench_options;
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
mod nats;
mod process;
mod quota;
mod service;
mod slurm;
mod stalled_mount;
mod stand_in_driver;
mod text;
mod typical;
pub mod usage;
mod waiting;

pub use bench_options::{is_selected, setting};
pub use booted::BootedHost;
pub use browser::{Browser, Input};
pub use captures::captures;
pub use certificates::Authority;
pub use daemon::{Daemon, Peer};
pub use figure::{Figure, milliseconds};
pub use fleet::{Behaviour, Fleet, SimulatedNode};
pub use hosts::{TestHost, TestNetwork};
pub use http::{Response, request};
pub use lab::{Account, Lab};
pub use large_fleet::LargeFleet;
pub use machine::{Machine, nvidia_document};
pub use nats::NatsCluster;
pub use process::{
    Finished, Running, SIGHUP, SIGTERM, Signal, finish, finish_long_work, finish_with_input,
    is_alive, raise_descriptor_limit,
};
pub use quota::CpuQuota;
pub use service::{Served, free_port};
pub use slurm::{SlurmPlan, SlurmSite};
pub use stand_in_driver::StandInDriver;
pub use text::{assert_contains, number_after, text_between};
pub use waiting::{PATIENCE, wait_for, wait_until, wait_within};
