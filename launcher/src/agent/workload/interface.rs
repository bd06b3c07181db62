//! What a task asks of its processes, whoever has started them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rollcall_claims::on_node::ClaimSockets;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::agent::children::Children;
use crate::agent::link::Replies;
use crate::agent::waiters::Waiters;
use crate::base::outcome::Refusal;
use crate::base::signals::Signal;
use crate::base::stop::StopPlan;
use crate::os::guard::{Guard, GuardPlan, SHELL};
use crate::os::processes::Exit;
use crate::wire::task::TaskOrder;

/// How long what a rank or a command has left in the background may take to end by itself.
pub(in crate::agent) const LINGER: Duration = Duration::from_secs(1);
/// How often a stop looks for processes that are left.
pub(in crate::agent) const LOOK_EVERY: Duration = Duration::from_millis(200);

/// The processes that a task answers for.
pub(in crate::agent) trait Workload {
    /// Takes the orders that concern the start, the input and the output.
    fn on_order(&mut self, _order: TaskOrder) {}

    /// Starts one process if one is due, and returns whether it did.
    fn start_next(&mut self) -> bool {
        false
    }

    /// Does what else is due while the task runs, and says when to call again.
    fn advance(&mut self, _now: Duration) -> Option<Duration> {
        None
    }

    /// Hears of each child of the agent that ends, whether or not it is of this workload.
    fn on_exit(&mut self, exit: Exit, is_stopping: bool);

    /// Whether all ranks have ended. What they have started may still run.
    fn have_ranks_ended(&self) -> bool {
        false
    }

    /// Is called about once a second.
    fn tend(&mut self) {}

    /// Is called once the caller will hear no more of these processes.
    fn orphan(&mut self);

    fn signal_ranks(&mut self, signal: Signal);

    /// Signals the ranks, and all else that belongs to the job.
    fn signal_all(&mut self, signal: Signal);

    fn has_processes(&mut self) -> bool;

    /// Whether any rank was ever seen on this node.
    fn had_ranks(&self) -> bool;

    /// Is called once no process is left. It lets go of the claim.
    fn finish(&mut self) -> LastOutput;
}

/// The tasks that send what a workload's processes have left in their pipes.
#[derive(Default)]
pub(in crate::agent) struct LastOutput(pub(super) Vec<JoinSet<()>>);

impl LastOutput {
    /// Waits until all of it has been sent, or dropped for lack of a reader.
    pub(in crate::agent) async fn sent(self) {
        for mut readers in self.0 {
            while readers.join_next().await.is_some() {}
        }
    }
}

/// What the agent gives to each workload.
pub(in crate::agent) struct Surroundings {
    pub(in crate::agent) claim: ClaimSockets,
    pub(in crate::agent) stop: StopPlan,
    pub(in crate::agent) children: Children,
    pub(in crate::agent) replies: Replies,
    pub(in crate::agent) waiters: Waiters,
    /// Makes the agent look at its tasks again.
    pub(in crate::agent) wake: Arc<Notify>,
}

impl Surroundings {
    /// Starts the guard that stops the workload, and holds its claim, if the agent is killed.
    pub(super) fn start_guard(&self, mark: &str, has_groups: bool) -> Result<Guard, Refusal> {
        let plan = GuardPlan {
            mark,
            has_groups,
            stop: Some(self.stop),
            claim: self.claim.clone(),
            ..GuardPlan::default()
        };
        let refusal = |error: io::Error| Refusal::of_exec(SHELL.as_ref(), &error);
        let guard = Guard::start(&plan).map_err(refusal)?;
        self.children.add(guard.id());
        Ok(guard)
    }

    /// Dismisses the guard, and lets go of the claim.
    pub(super) fn finish(&mut self, guard: Option<Guard>) {
        if let Some(guard) = guard {
            self.children.remove(guard.id());
            guard.dismiss();
        }
        self.claim = ClaimSockets::default();
    }
}
