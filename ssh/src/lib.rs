//! Starts Rollcall on a node through the user's own OpenSSH client, and brings it along where it is missing.
//!
//! What is started is `rollcall agent ROLE`. [`Ssh::open`] gives its standard input and output as a [`Channel`].

mod binary;
mod bootstrap;
mod channel;
mod error;
mod login;
mod settings;
mod sharing;

#[doc(hidden)]
pub use channel::Channel;
#[doc(hidden)]
pub use error::SshError;
#[doc(hidden)]
pub use login::Target;
pub use settings::{Copying, Ssh};

/// The version of all that an agent and its caller say to each other. A program fits if it speaks this one.
#[doc(hidden)]
pub const PROTOCOL: u32 = 1;

/// What an agent is started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Role {
    /// The daemon's protocol.
    Daemon,
    /// Supervising a job's ranks.
    Ranks,
    /// Running benchmarks.
    Bench,
}

impl Role {
    fn word(self) -> &'static str {
        match self {
            Self::Daemon => "daemon",
            Self::Ranks => "ranks",
            Self::Bench => "bench",
        }
    }
}
