//! One slot, from its bid to its end.

use std::path::PathBuf;
use std::time::Duration;

use rollcall_claims::on_node::Bid;
use tokio::sync::mpsc::UnboundedSender;

use super::events::SlotId;
use crate::base::clock::uptime;
use crate::base::outcome::Refusal;
use crate::base::stop::StopPlan;
use crate::pool::{Connection, Handle, HandleEvent, HandleKind, Route};
use crate::wire::Request;
use crate::wire::task::{SeriesPlan, TaskOrder, TaskPlan, Work};

/// What comes from the nodes, for all slots in one queue.
pub(super) enum Message {
    /// The login for these slots is over.
    LoggedIn(Vec<SlotId>, Result<(Connection, SlotDirectory), Refusal>),
    Of(SlotId, Subject, HandleEvent),
}

/// Which of a slot's handles an event is of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Claim,
    /// The question which claims have outbid the slot.
    Rivals,
    Series,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    LoggingIn,
    /// The agent decides on the bid, and then looks for the directory and the program.
    Opening,
    Serving,
    Stopping,
    /// No process is left, but output may be.
    Gone,
}

pub(super) struct Slot {
    id: SlotId,
    pub(super) route: Route,
    pub(super) stage: Stage,
    /// When the node is overdue with the next stage.
    pub(super) due_at: Option<Duration>,
    /// Why the agent stops the slot unasked, if it does.
    pub(super) agents_reason: Option<String>,
    /// These two are taken when they are sent.
    bid: Option<Bid>,
    plan: Option<SeriesPlan>,
    claim: Option<Handle>,
    /// The series, or else the question for the rivals.
    pub(super) work: Option<Handle>,
    messages: UnboundedSender<Message>,
}

/// Where the commands of a node's slots start.
#[derive(Debug, Clone)]
pub enum SlotDirectory {
    /// In the job's directory.
    Usual,
    /// In this directory.
    Shared(PathBuf),
    /// Each slot gets a tree of its own in `snapshot`, and starts in `inside` of that.
    #[allow(missing_docs)]
    Own { snapshot: PathBuf, inside: PathBuf },
}

impl Slot {
    pub(super) fn new(
        id: SlotId,
        route: Route,
        bid: Bid,
        plan: SeriesPlan,
        messages: UnboundedSender<Message>,
    ) -> Self {
        Self {
            id,
            route,
            stage: Stage::LoggingIn,
            due_at: None,
            agents_reason: None,
            bid: Some(bid),
            plan: Some(plan),
            claim: None,
            work: None,
            messages,
        }
    }

    pub(super) fn connection(&self) -> Option<&Connection> {
        self.claim.as_ref().map(Handle::connection)
    }

    pub(super) fn start_in(&mut self, directory: &SlotDirectory) {
        let Some(plan) = &mut self.plan else { return };
        match directory {
            SlotDirectory::Usual => {}
            SlotDirectory::Shared(path) => plan.setting.directory = path.into(),
            SlotDirectory::Own { snapshot, inside } => {
                plan.snapshot = Some(snapshot.into());
                plan.setting.directory = inside.into();
            }
        }
    }

    pub(super) fn bid(&mut self, connection: &Connection, answer_time: Duration) {
        let Some(bid) = self.bid.take() else { return };
        self.claim = Some(self.open(connection, Subject::Claim, Request::Claim(Box::new(bid))));
        self.stage = Stage::Opening;
        self.due_at = Some(uptime() + answer_time);
    }

    pub(super) fn ask_for_rivals(&mut self) {
        if let Some(connection) = self.connection() {
            self.work = Some(self.open(connection, Subject::Rivals, Request::ListClaims));
        }
    }

    pub(super) fn prepare_series(&mut self, stop: StopPlan) {
        if let Some(claim) = &self.claim
            && let Some(series) = self.plan.take()
        {
            let request = Request::Prepare(Box::new(TaskPlan {
                work: Work::Serve(series),
                stop,
                claim: Some(claim.id()),
                keeps_claim: false,
            }));
            self.work = Some(self.open(claim.connection(), Subject::Series, request));
        }
    }

    pub(super) fn tell(&self, order: TaskOrder) {
        if self.stage >= Stage::Serving
            && let Some(series) = &self.work
        {
            series.send(Request::Task(order));
        }
    }

    fn open(&self, connection: &Connection, subject: Subject, request: Request) -> Handle {
        let kind = match subject {
            Subject::Rivals => HandleKind::Passive,
            Subject::Claim | Subject::Series => HandleKind::Leased,
        };
        let id = self.id;
        let messages = self.messages.clone();
        connection.open(kind, request, move |event| {
            let _ = messages.send(Message::Of(id, subject, event));
        })
    }
}
