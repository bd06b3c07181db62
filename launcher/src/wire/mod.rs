//! What a caller and an agent say to each other. To change any of it, raise
//! `rollcall_ssh::PROTOCOL`.
//!
//! The caller opens byte streams, claims and tasks on the agent, and gives each a number, its
//! *handle*. Most messages concern one handle. The rest are the heartbeat, which holds for the
//! whole connection.
//!
//! All bulk data flows against credit. So each side can always read, and a signal never waits
//! behind output.

pub(crate) mod frame;
mod handle;
pub(crate) mod mpi;
pub(crate) mod stream;
pub(crate) mod task;

use std::time::Duration;

use rollcall_claims::on_node::{Bid, FoundClaim, Waiter};
use serde::{Deserialize, Serialize};

pub(crate) use self::handle::HandleId;
use self::stream::{Service, StreamMessage};
use self::task::{TaskNotice, TaskOrder, TaskPlan};

/// A message from the caller.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// The first message.
    Hello(Heartbeat),
    /// Answers the [`Notice::Beat`] of this time.
    Echo(Duration),
    /// Stops all tasks until [`Order::Resume`], and lets them outlast any silence meanwhile.
    Suspend,
    Resume,
    For(HandleId, Request),
}

/// An order that concerns one handle.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    OpenStream(Service),
    Stream(StreamMessage),
    /// Asks for the claims of all users. The answer is the handle's last use.
    ListClaims,
    /// Asks whether this TCP port is free on loopback. The answer is the handle's last use.
    CheckPort(u16),
    Claim(Box<Bid>),
    /// Says that the claim's job has all its nodes, though its start may take a while.
    Settle,
    /// Says that the claim's job has started, with processes that are not the agent's children.
    /// Once the claim is given up, it then lasts until no process has this mark.
    ClaimForMark(String),
    /// Names the process of such a job's command, which may overwrite its mark, or says that the
    /// command has ended.
    ClaimForCommand(Option<i32>),
    /// Asks the node's sweeps to leave room, until the mark lapses or the handle is closed.
    Wait(Waiter),
    Prepare(Box<TaskPlan>),
    Task(TaskOrder),
    /// Closes a stream, gives up a claim, or stops a task without further word.
    Close,
}

/// A message from the agent.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// Asks for an echo of this time, which is by the agent's clock.
    Beat(Duration),
    /// Answers [`Order::Suspend`].
    Suspended,
    /// The agent stops its tasks unasked, for this reason, and takes no new work.
    Leaving(String),
    For(HandleId, Reply),
}

/// A notice that concerns one handle.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Stream(StreamMessage),
    Claims(Vec<FoundClaim>),
    PortIsFree(bool),
    ClaimWon,
    /// Other claims have taken the room.
    ClaimLost,
    /// The request could not be carried out, for this reason.
    Failed(String),
    Task(TaskNotice),
    /// The agent is done with the handle, and says no more of it.
    Closed,
}

/// The pace at which the two ends make sure of each other. The agent beats only while it holds a
/// claim or a task.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// How long claims and tasks outlive a silent link.
    pub(crate) link_grace: Duration,
}

impl Heartbeat {
    /// The time between two beats.
    pub(crate) fn period(self) -> Duration {
        (self.link_grace / 4).min(Duration::from_secs(1))
    }

    /// The time from a beat to the end of the lease that its echo gives. It is more than the grace,
    /// since the link may fail just before the next beat.
    pub(crate) fn lease(self) -> Duration {
        self.link_grace + self.period() * 2
    }
}
