//! Starts Rollcall on a node through the user's own OpenSSH client, and copies the program there if
//! the node has none.
//!
//! What is started is the agent, `rollcall agent ROLE`. [`Ssh::open`] logs in, runs `bootstrap.sh`
//! to find or fetch the program, and gives the agent's standard input and output. If a shared
//! connection to the node is open, `mux` starts the script there without running another ssh.

mod agent;
mod binary;
mod bootstrap;
mod byte_locks;
mod channel;
mod command;
mod config;
mod diagnosis;
mod error;
mod finder;
mod jump;
mod login;
mod mux;
mod runtime_directory;
mod settings;
mod sharing;
mod target;

pub use self::settings::{Copying, Ssh};
pub use self::target::Target;
// The collector, the launcher and the `agent` and `bench` commands talk to agents with these. What
// an agent says is no public protocol, so a library user could do nothing with them.
#[doc(hidden)]
pub use self::{
    agent::{GREETING, PROTOCOL, Role},
    channel::Channel,
    error::SshError,
};
