//! Takes a job's claims on all its nodes, or on none.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rollcall_claims::on_node::Bid;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::base::outcome::{Cause, Refusal};
use crate::pool::{Connection, Handle, HandleEvent, HandleKind, Pool, Route};
use crate::wire::{Reply, Request};

/// How long a job that has ended waits to hear that its claims have.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the nodes have to say that they have suspended their tasks and leases.
pub(super) const SUSPEND_TIMEOUT: Duration = Duration::from_secs(1);

/// What a job asks of one node.
#[derive(Debug)]
pub struct NodeBid {
    /// The node's name, for messages.
    pub name: String,
    /// The way to the node's agent.
    pub route: Route,
    /// What the agent is asked for.
    pub bid: Bid,
}

/// The outcome of a job's bids.
pub enum Contest {
    /// No other job was in the way. Some nodes may have failed, though.
    Won(Reservation),
    /// Other claims have taken the room on some node. The job holds nothing.
    Lost(LostBid),
}

/// The first of a job's bids that was lost.
pub struct LostBid {
    /// The bid's index.
    pub index: usize,
    /// The connections stay open for the job's next bids, which may well go to the same nodes.
    _connections: Vec<Connection>,
}

/// A job's claims on its nodes, in the order of its bids. They end with the job's tasks, or when
/// this is dropped. The default has no nodes.
pub struct Reservation {
    pub(super) nodes: Vec<ReservedNode>,
    /// Whether the claims outlast the tasks, for the job's next attempt.
    pub(super) outlasts_tasks: bool,
    events: Mutex<UnboundedReceiver<(usize, HandleEvent)>>,
}

pub(super) struct ReservedNode {
    pub(super) name: String,
    is_this_machine: bool,
    pub(super) bid: Bid,
    pub(super) claim: NodeClaim,
}

pub(super) enum NodeClaim {
    Held(Handle),
    /// There is no agent to ask.
    NoLogin(Refusal),
    /// The agent was asked, and could not tell whether there is room.
    Failed(Refusal),
}

impl Default for Reservation {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            outlasts_tasks: false,
            events: Mutex::new(unbounded_channel().1),
        }
    }
}

impl Reservation {
    /// Bids on each node, and returns as soon as one bid is lost or all are decided.
    pub async fn take(pool: &Pool, bids: &[NodeBid]) -> Contest {
        // No bid is made before all logins are over, so that a slow one holds no room elsewhere.
        let logins = log_in_to_all(pool, bids).await;

        let (sender, events) = unbounded_channel();
        let mut nodes = Vec::new();
        for (index, (NodeBid { name, route, bid }, login)) in bids.iter().zip(logins).enumerate() {
            let sender = sender.clone();
            let on_event = move |event| {
                let _ = sender.send((index, event));
            };
            let request = Request::Claim(Box::new(bid.clone()));
            let claim = match login {
                Ok(agent) => NodeClaim::Held(agent.open(HandleKind::Leased, request, on_event)),
                Err(refusal) => NodeClaim::NoLogin(refusal),
            };
            nodes.push(ReservedNode {
                name: name.clone(),
                is_this_machine: *route == Route::Here,
                bid: bid.clone(),
                claim,
            });
        }
        let reservation = Self {
            nodes,
            outlasts_tasks: false,
            events: Mutex::new(events),
        };
        reservation.await_decisions(pool.answer_time()).await
    }

    async fn await_decisions(mut self, answer_time: Duration) -> Contest {
        let deadline = Instant::now() + answer_time;
        let mut undecided: HashSet<usize> = self.held().map(|(index, _)| index).collect();
        while !undecided.is_empty() {
            let Ok(Some((index, event))) = timeout_at(deadline, self.events.get_mut().recv()).await
            else {
                break;
            };
            match event {
                HandleEvent::Reply(Reply::ClaimLost) => return self.give_up(index),
                HandleEvent::Reply(Reply::ClaimWon) => {}
                event => match failure_in(event) {
                    Some(refusal) => self.nodes[index].claim = NodeClaim::Failed(refusal),
                    None => continue,
                },
            }
            undecided.remove(&index);
        }
        for index in undecided {
            let reason = format!("no answer within {} s", answer_time.as_secs());
            self.nodes[index].claim = NodeClaim::Failed(Refusal::new(Cause::Unreachable, reason));
        }
        Contest::Won(self)
    }

    fn give_up(self, index: usize) -> Contest {
        let connections = self.held().map(|(_, handle)| handle.connection().clone());
        Contest::Lost(LostBid {
            index,
            _connections: connections.collect(),
        })
    }

    fn held(&self) -> impl Iterator<Item = (usize, &Handle)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.filter_map(|(index, node)| match &node.claim {
            NodeClaim::Held(handle) => Some((index, handle)),
            NodeClaim::NoLogin(_) | NodeClaim::Failed(_) => None,
        })
    }

    /// Keeps the claims when the tasks have ended, so that no other job gets in before the next
    /// attempt.
    pub fn keep_for_next_attempt(&mut self) {
        self.outlasts_tasks = true;
    }

    /// Whether each node holds the job's claim.
    pub fn is_whole(&self) -> bool {
        self.held().count() == self.nodes.len()
    }

    /// Tells other jobs that this one has all its nodes, so that they need not wait for it to give
    /// up. The start of its ranks tells the same.
    pub fn settle(&self) {
        for (_, handle) in self.held() {
            handle.send(Request::Settle);
        }
    }

    /// The names of the nodes that took the job's claim.
    pub fn holders(&self) -> Vec<String> {
        let names = self.held().map(|(index, _)| self.nodes[index].name.clone());
        names.collect()
    }

    /// The name of each node without a login, and why it has none.
    pub fn without_login(&self) -> impl Iterator<Item = (&str, &str)> {
        self.nodes.iter().filter_map(|node| match &node.claim {
            NodeClaim::NoLogin(refusal) => Some((&*node.name, &*refusal.reason)),
            NodeClaim::Held(_) | NodeClaim::Failed(_) => None,
        })
    }

    /// Waits until a node may have let go of its claim unasked, and gives its name and the reason.
    pub async fn next_loss(&self) -> (&str, String) {
        let mut events = self.events.lock().await;
        while let Some((index, event)) = events.recv().await {
            if let Some(refusal) = failure_in(event) {
                return (&self.nodes[index].name, refusal.reason);
            }
        }
        std::future::pending().await
    }

    /// Tells the nodes that the job's processes are those with `mark`, and that it has started.
    pub(super) fn start_for_mark(&self, mark: &str) {
        for (_, handle) in self.held() {
            handle.send(Request::ClaimForMark(mark.into()));
        }
    }

    /// The claim on this machine, if the job has one.
    pub(super) fn on_this_machine(&self) -> Option<&Handle> {
        let mut held = self.held();
        let (_, handle) = held.find(|(index, _)| self.nodes[*index].is_this_machine)?;
        Some(handle)
    }

    /// Has the nodes keep the claims without word from this process, until they are resumed.
    pub(super) async fn suspend(&self) {
        for (_, handle) in self.held() {
            handle.connection().suspend();
        }
        let all_suspended = async {
            for (_, handle) in self.held() {
                handle.connection().until_suspended().await;
            }
        };
        let _ = timeout(SUSPEND_TIMEOUT, all_suspended).await;
    }

    pub(super) fn resume(&self) {
        for (_, handle) in self.held() {
            handle.connection().resume();
        }
    }

    /// A process that has these descriptors open keeps the claims for the link's grace time, even if
    /// this one is killed.
    pub(super) fn link_descriptors(&self) -> Vec<Arc<[OwnedFd]>> {
        let connections = self.held().map(|(_, handle)| handle.connection());
        connections.map(Connection::descriptors).collect()
    }

    /// Gives the claims up, and waits briefly for the nodes to have done so. A job that is started
    /// right after this one thus finds the room free.
    pub async fn release(self) {
        for (_, handle) in self.held() {
            handle.send(Request::Close);
        }
        let all_closed = async {
            let mut events = self.events.lock().await;
            while self.held().any(|(_, handle)| handle.is_open()) && events.recv().await.is_some() {
            }
        };
        let _ = timeout(RELEASE_TIMEOUT, all_closed).await;
    }
}

async fn log_in_to_all(pool: &Pool, bids: &[NodeBid]) -> Vec<Result<Connection, Refusal>> {
    let mut logins = JoinSet::new();
    for (index, bid) in bids.iter().enumerate() {
        let pool = pool.clone();
        let route = bid.route.clone();
        logins.spawn(async move { (index, pool.connect(&route).await) });
    }
    let mut logins = logins.join_all().await;
    logins.sort_by_key(|(index, _)| *index);
    let outcomes = logins
        .into_iter()
        .map(|(_, login)| login.map_err(Refusal::from));
    outcomes.collect()
}

/// The failure that an event of a claim reports, if it reports one.
fn failure_in(event: HandleEvent) -> Option<Refusal> {
    match event {
        HandleEvent::Reply(Reply::Failed(reason)) => Some(Refusal::new(Cause::NoClaim, reason)),
        HandleEvent::Leaving(loss) | HandleEvent::Lost(loss) => {
            Some(Refusal::new(Cause::Unreachable, loss.reason))
        }
        HandleEvent::Reply(_) | HandleEvent::Suspended => None,
    }
}
