//! What the owner of slots is told.

use std::time::{Duration, Instant};

use rollcall_claims::on_node::FoundClaim;

use crate::base::outcome::Cause;
use crate::base::process_result::ProcessResult;
use crate::base::signals::Signal;
use crate::pool::RequestSender;
use crate::wire::Request;
use crate::wire::task::{Output, TaskOrder};

/// Names a slot. No number is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotId(pub(super) u64);

/// What has happened to a slot, or to this process.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum SlotEvent {
    /// The slot has its claim, and takes commands.
    Ready(SlotId),
    /// The slot is gone, since these claims or a waiting job are in its way.
    Outbid(SlotId, Vec<FoundClaim>),
    /// The slot is gone, since its node cannot run the job.
    Refused {
        slot: SlotId,
        cause: Cause,
        reason: String,
    },
    /// The slot's oldest command has written this, and output is not printed.
    Output(SlotId, CommandOutput),
    /// The slot's oldest command has ended.
    Ended {
        slot: SlotId,
        result: ProcessResult,
        duration: Duration,
    },
    /// The commands with these numbers have not started, and will not in this slot.
    Returned(SlotId, Vec<u64>),
    /// The slot starts no more commands, and should be closed.
    Yielded(SlotId),
    /// The slot is gone with its node. Its commands may run on until `gone_by`.
    Lost {
        slot: SlotId,
        result: ProcessResult,
        gone_by: Instant,
    },
    /// The slot is gone. The commands whose ends it has not told have never started.
    Closed(SlotId),
    /// A signal asks the sweep to end, and all slots are being stopped. PIPE stands for output that
    /// cannot be written.
    Interrupted(Signal),
}

/// A piece of a command's output. The node sends more only when this is dropped.
#[derive(Debug)]
pub struct CommandOutput {
    pub(super) output: Output,
    pub(super) bytes: Vec<u8>,
    pub(super) source: RequestSender,
}

impl CommandOutput {
    /// Whether it was written to standard error, and not to standard output.
    pub fn is_error(&self) -> bool {
        self.output == Output::Err
    }

    /// What was written.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for CommandOutput {
    fn drop(&mut self) {
        let written = TaskOrder::Written(self.bytes.len());
        self.source.send(Request::Task(written));
    }
}
