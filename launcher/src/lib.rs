//! Starts, watches and signals the ranks of a job.
//!
//! A [`Launcher`] runs a job's attempts. It does so through an *agent* on each node, which is the
//! `rollcall` program at the far end of one connection. That connection carries the node's samples,
//! the job's claim, its processes and their signals.
//!
//! An attempt has three steps, and each is taken only if all nodes have taken the one before. The
//! agents take the claims, check that they could start their ranks, and start them.
//!
//! # How the code is laid out
//!
//! Each folder is a floor, and imports only from the floors below it.
//!
//! | Floor | Job |
//! |---|---|
//! | `drivers` | What a caller does over the pool: reserve nodes, launch ranks, escort a command, keep slots |
//! | `pool`, `agent` | The caller's and the node's end of the connection |
//! | `wire` | What the two ends say to each other |
//! | `os` | Processes, programs and blocking files |
//! | `base` | Signals, outcomes, the clock, and the steps of a stop |

mod agent;
mod base;
mod drivers;
mod os;
mod pool;
mod wire;

pub use self::base::outcome::{Attempt, Cause, Outcome, RankReport, Verdict};
pub use self::base::signals::{Signal, SignalError, Signals};
pub use self::drivers::{Job, Launcher};
// `rollcall-client` maps a job and drives its attempts with these, and the `rollcall` program calls
// `serve_as_agent` on a node. Library users need none of them.
#[doc(hidden)]
pub use self::{
    agent::serve_as_agent,
    base::process_result::ProcessResult,
    drivers::{CommandOutput, SlotEvent, SlotId, SlotPlan, Slots},
    drivers::{Contest, Handover, LostBid, NodeBid, Part, Reservation, SlotDirectory},
    os::scratch::ScratchDirectory,
    pool::{ByteStream, Pool, RoomRequest, Route, SlurmStep, StreamGuard},
    wire::stream::Service,
};
