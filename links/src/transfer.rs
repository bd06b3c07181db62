//! What is measured from one node to another.

use serde::{Deserialize, Serialize};

/// A link is slow under this share of what is expected of it.
pub const SLOW_UNDER: f64 = 0.7;
/// A link loses packets if this share of them is sent again, while it is only half full.
pub const LOSSY_FROM: f64 = 0.0025;

/// The outcome of a test in one direction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Transfer {
    Measured(Figures),
    /// The receiver listened, and the sender did not get through. This holds what it met.
    Blocked(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub bytes_per_s: f64,
    /// Half of the usual round trip of a small message.
    pub latency_us: f64,
    /// The share of the packets that were sent again at full speed. Congestion adds to it.
    pub retransmitted: f64,
    /// The share that was sent again without congestion.
    pub loss: f64,
    /// The MTU of the sender's route.
    pub senders_mtu: u32,
    /// The largest packet that is known to arrive.
    pub path_mtu: u32,
    /// Whether larger packets vanish without an error, though both ends would take them.
    pub is_black_hole: bool,
}

impl Transfer {
    /// The figures, unless the sender was blocked.
    pub fn figures(&self) -> Option<&Figures> {
        match self {
            Self::Measured(figures) => Some(figures),
            Self::Blocked(_) => None,
        }
    }
}

/// A rate as people who run networks read it, such as `941 Mbit/s`.
pub fn bit_rate(bytes_per_s: f64) -> String {
    let mbit = bytes_per_s / 125_000.0;
    match mbit {
        ..10.0 => format!("{mbit:.1} Mbit/s"),
        10.0..9999.5 => format!("{mbit:.0} Mbit/s"),
        _ => format!("{:.1} Gbit/s", mbit / 1000.0),
    }
}
