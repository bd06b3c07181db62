//! What a caller and `rollcall agent links` say to each other, each as a line of JSON. To change any
//! of it, raise `rollcall_ssh::PROTOCOL`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use rollcall_links::Transfer;
use rollcall_links::probe::Token;
use rollcall_schemas::model::{Benchmark, Capability};
use serde::{Deserialize, Serialize};

/// Neither end reads a longer line.
pub(super) const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// Asks for the node's addresses and ports.
    Describe,
    /// Asks the node to listen until the next order.
    Listen {
        address: SocketAddr,
        partner: IpAddr,
        token: Token,
    },
    StopListening,
    Send {
        from: IpAddr,
        to: SocketAddr,
        token: Token,
    },
    Store(Vec<Benchmark>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Described(Box<Capability>),
    /// This holds the port.
    Listening(u16),
    Stopped,
    Sent(Transfer),
    /// This holds the history's file.
    Stored(PathBuf),
    /// The order could not be carried out, for this reason.
    Failed(String),
}
