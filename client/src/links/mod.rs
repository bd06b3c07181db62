//! `rollcall links`: measures the network between nodes, through their agents.
//!
//! | File | Job |
//! |---|---|
//! | `driver` | Plays the rounds, and has the nodes keep their figures |
//! | `report` | Puts the tournament's conclusion into words |
//! | `entrants` | Chooses the nodes, logs in, and claims them |
//! | `session`, `agent`, `protocol` | The caller's end, the node's end, and what they say |

mod agent;
mod driver;
mod entrants;
mod protocol;
mod report;
mod session;

pub use rollcall_links::{Fault, Purpose, Round, bit_rate};

pub use self::agent::serve_caller;
pub use self::driver::{LinksPlan, MAX_NODES_FOR_ALL_PAIRS};
pub use self::entrants::LeftOut;
pub use self::report::{LinkFinding, LinksReport, MeasuredNode, MeasuredWay};
