//! Tests Rollcall beside the real tools, on hosts in network namespaces.
//!
//! `tests/system/run` runs these tests side by side, and then those in `alone` one at a time. A
//! test outside `alone` must therefore not depend on this machine's cores being free.

mod alone;
mod claims;
mod common;
mod consumers;
mod each;
mod gpus;
mod laptop;
mod launch;
mod library;
mod mpi;
mod nats;
mod node;
mod packages;
mod page;
mod plugins;
mod recovery;
mod security;
mod service;
mod sites;
mod slurm;
mod ssh;
mod ssh_reuse;
mod stores;
mod tools;
mod top;
