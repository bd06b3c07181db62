//! The claims that the agent holds for its caller, and the bids that it has yet to decide.

use std::collections::HashMap;
use std::time::Duration;

use rollcall_claims::on_node::{
    Bid, ClaimReader, ClaimSockets, FoundClaim, HeldClaim, Judgement, judge,
};
use rollcall_support::Backoff;
use rollcall_support::os::error_text;

use super::children::Children;
use super::link::Notices;
use crate::base::clock::uptime;
use crate::os::guard::{Guard, GuardPlan, SHELL};
use crate::os::marked;
use crate::os::processes::Exit;
use crate::wire::{HandleId, Reply};

/// How long a bid waits for a younger one to give way. That one's caller may hang.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The pauses between looks during that wait.
const LOOK_DELAYS: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(50));

pub(super) struct Claims {
    claims: HashMap<HandleId, Claim>,
    reader: ClaimReader,
    notices: Notices,
    children: Children,
}

struct Claim {
    held: HeldClaim,
    /// It is `None` once the claim has been won.
    bidding: Option<Bidding>,
    keeper: Option<Keeper>,
}

struct Bidding {
    bid: Bid,
    look_at: Duration,
    delays: Backoff,
    give_up_at: Duration,
}

/// Keeps a claim for as long as processes with a mark run, whatever becomes of the agent.
struct Keeper {
    mark: String,
    /// Whether the job's command runs on this node.
    has_command: bool,
    guard: Guard,
}

impl Claims {
    pub(super) fn new(notices: Notices, children: Children) -> Self {
        Self {
            claims: HashMap::new(),
            reader: ClaimReader::default(),
            notices,
            children,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.claims.len()
    }

    /// Tells the caller the claims of all users.
    pub(super) fn list(&mut self, id: HandleId) {
        let reply = match self.reader.read() {
            Ok(claims) => Reply::Claims(claims),
            Err(error) => Reply::Failed(error.to_string()),
        };
        self.notices.about(id).finish_with(reply);
    }

    /// Publishes a claim. [`Claims::decide_bids`] then finds out whether it may stay.
    pub(super) fn publish(&mut self, id: HandleId, bid: Bid) {
        let held = match HeldClaim::publish(&bid.terms, bid.ticket) {
            Ok(held) => held,
            Err(error) => return self.refuse(id, Reply::Failed(error.to_string())),
        };
        let bidding = Bidding {
            bid,
            look_at: Duration::ZERO,
            delays: LOOK_DELAYS,
            give_up_at: uptime() + LONGEST_WAIT,
        };
        let claim = Claim {
            held,
            bidding: Some(bidding),
            keeper: None,
        };
        self.claims.insert(id, claim);
    }

    /// Judges the bids that are due, and says when the next one is.
    pub(super) fn decide_bids(&mut self, now: Duration) -> Option<Duration> {
        let is_due = |claim: &Claim| claim.look_at().is_some_and(|at| at <= now);
        let due = self.claims.iter().filter(|(_, claim)| is_due(claim));
        let due_ids: Vec<_> = due.map(|(id, _)| *id).collect();
        if !due_ids.is_empty() {
            let others = self.reader.read();
            for id in due_ids {
                match &others {
                    Ok(others) => self.decide(id, others, now),
                    Err(error) => {
                        let reason = format!("its claims cannot be read: {error}");
                        self.refuse(id, Reply::Failed(reason));
                    }
                }
            }
        }
        self.claims.values().filter_map(Claim::look_at).min()
    }

    fn decide(&mut self, id: HandleId, others: &[FoundClaim], now: Duration) {
        let Some(claim) = self.claims.get_mut(&id) else {
            return;
        };
        let Some(bidding) = &mut claim.bidding else {
            return;
        };
        match judge(&bidding.bid, nix::unistd::geteuid().as_raw(), others) {
            Judgement::Won => {
                claim.bidding = None;
                claim.held.mark_won();
                self.notices.about(id).send(Reply::ClaimWon);
            }
            Judgement::Wait if now < bidding.give_up_at => {
                bidding.look_at = now + bidding.delays.next_delay();
            }
            Judgement::Wait | Judgement::Lost => self.refuse(id, Reply::ClaimLost),
        }
    }

    fn refuse(&mut self, id: HandleId, reply: Reply) {
        self.claims.remove(&id);
        self.notices.about(id).finish_with(reply);
    }

    /// The sockets of a claim that has been won.
    pub(super) fn sockets(&self, id: HandleId) -> Option<ClaimSockets> {
        let claim = self.claims.get(&id)?;
        claim.bidding.is_none().then(|| claim.held.sockets())
    }

    pub(super) fn mark_started(&mut self, id: HandleId) {
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.held.mark_started();
        }
    }

    /// Makes a claim outlast the agent for as long as a process has `mark`.
    pub(super) fn keep_for_mark(&mut self, id: HandleId, mark: String) {
        let Some(claim) = self.claims.get_mut(&id) else {
            return;
        };
        claim.held.mark_started();
        let plan = GuardPlan {
            mark: &mark,
            claim: claim.held.sockets(),
            ..GuardPlan::default()
        };
        match Guard::start(&plan) {
            Ok(guard) => {
                self.children.add(guard.id());
                claim.keeper = Some(Keeper {
                    mark,
                    has_command: false,
                    guard,
                });
            }
            Err(error) => {
                let reason = format!("{SHELL}: {}", error_text(&error));
                self.refuse(id, Reply::Failed(reason));
            }
        }
    }

    /// Makes a claim that has a keeper last as long as this process too, or as long as none.
    pub(super) fn keep_for_command(&mut self, id: HandleId, command_id: Option<i32>) {
        if let Some(claim) = self.claims.get_mut(&id)
            && let Some(keeper) = &mut claim.keeper
        {
            keeper.has_command = command_id.is_some();
            keeper.guard.keep_only(command_id.as_slice());
        }
    }

    /// Gives a claim up. It ends once no process of its job is left, which is usually at once.
    pub(super) fn release(&mut self, id: HandleId) {
        let Some(Claim { held, keeper, .. }) = self.claims.remove(&id) else {
            return;
        };
        if let Some(keeper) = keeper
            && !keeper.has_command
            && marked::find(&keeper.mark).is_empty()
        {
            self.children.remove(keeper.guard.id());
            keeper.guard.dismiss();
        }
        drop(held);
        self.notices.about(id).send(Reply::Closed);
    }

    pub(super) fn release_all(&mut self) {
        for id in self.claims.keys().copied().collect::<Vec<_>>() {
            self.release(id);
        }
    }

    pub(super) fn on_exit(&mut self, exit: Exit) {
        for claim in self.claims.values_mut() {
            if let Some(keeper) = &mut claim.keeper {
                keeper.guard.on_exit(exit);
            }
        }
    }

    pub(super) fn clear_backlogs(&self) {
        for claim in self.claims.values() {
            claim.held.clear_backlog();
        }
    }
}

impl Claim {
    /// When the bid is judged next.
    fn look_at(&self) -> Option<Duration> {
        self.bidding.as_ref().map(|bidding| bidding.look_at)
    }
}
