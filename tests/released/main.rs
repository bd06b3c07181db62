//! Holds today's code to what each release has promised. README.md says what is frozen, and why.

mod agent;
mod checksums;
mod commands;
mod daemon;
mod harness;
#[cfg(feature = "system-tests")]
mod libraries;
#[cfg(feature = "system-tests")]
mod nats;
mod rust_programs;
mod service;
mod stored;
