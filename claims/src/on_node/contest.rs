//! Whether a claim that has been published may stay. It does no I/O.
//!
//! If two pending claims do not both fit, the job that began to ask first waits, and the other one
//! gives way. Jobs thus wait only for younger jobs, so none can deadlock. And a job keeps its ticket
//! when it maps again, so it cannot lose to newcomers for ever.

use serde::{Deserialize, Serialize};

use super::record::{FoundClaim, Terms};
use crate::count::Viewpoint;
use crate::share;

/// A job's request for a part of one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    pub terms: Terms,
    pub ceiling: Ceiling,
    /// When the job began to ask, in milliseconds by its caller's clock. It is the same on each
    /// node, so a wrong clock makes the order unfair but never inconsistent.
    pub ticket: u64,
    /// The id of the job's earlier claim, which it gives up once it has this one.
    pub replaces: Option<String>,
}

/// The most that all claims on a node may hold together: what they held when the job was placed,
/// plus what was free then. `None` is no limit, for a job that oversubscribes or asks for no memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub cores: Option<u32>,
    pub bytes: Option<u64>,
}

/// What a bidder must do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judgement {
    /// It keeps its claim.
    Won,
    /// Only pending claims of younger jobs are in its way. It keeps its claim, and looks again.
    Wait,
    /// It gives its claim up.
    Lost,
}

/// Judges the bid of the user `uid`, against the `claims` that were read after it was published.
pub fn judge(bid: &Bid, uid: u32, claims: &[FoundClaim]) -> Judgement {
    let mut rivals: Vec<_> = claims.iter().collect();
    rivals.retain(|claim| bid.is_rivalled_by(claim, uid));
    if bid.fits_beside(&rivals) {
        return Judgement::Won;
    }
    rivals.retain(|claim| !bid.outranks(claim));
    if bid.fits_beside(&rivals) {
        Judgement::Wait
    } else {
        Judgement::Lost
    }
}

impl Bid {
    fn is_rivalled_by(&self, claim: &FoundClaim, own_uid: u32) -> bool {
        let may_be_own = claim.uid.is_none_or(|uid| uid == own_uid);
        if may_be_own && claim.terms.id == self.terms.id {
            return false;
        }
        let viewpoint = Viewpoint {
            allocation: self.terms.allocation.as_deref(),
            replaced: self.replaces.as_deref().filter(|_| may_be_own),
            ..Viewpoint::default()
        };
        viewpoint.is_bound_by(&claim.terms.id, claim.terms.allocation.as_deref())
    }

    fn outranks(&self, claim: &FoundClaim) -> bool {
        match claim.pending_ticket {
            Some(ticket) => (self.ticket, &self.terms.id) < (ticket, &claim.terms.id),
            None => false,
        }
    }

    fn fits_beside(&self, rivals: &[&FoundClaim]) -> bool {
        let own = &self.terms;
        let mut cores = own.cores;
        let mut bytes = own.bytes;
        for FoundClaim { terms, .. } in rivals {
            let has_our_core = terms.core_ids.iter().any(|id| own.core_ids.contains(id));
            if has_our_core && self.ceiling.cores.is_some() {
                return false;
            }
            cores = cores.saturating_add(terms.cores);
            bytes = bytes.saturating_add(terms.bytes);
        }
        self.ceiling.cores.is_none_or(|ceiling| cores <= ceiling)
            && self.ceiling.bytes.is_none_or(|ceiling| bytes <= ceiling)
            && own
                .gpus
                .iter()
                .all(|uuid| self.gpu_fits_beside(uuid, rivals))
    }

    /// A GPU can have several claims only if all are shares, and they keep the bid's limit on memory
    /// and every job's limit on ranks.
    fn gpu_fits_beside(&self, uuid: &String, rivals: &[&FoundClaim]) -> bool {
        let all_terms = rivals.iter().map(|rival| &rival.terms);
        let mut on_card = all_terms.filter(|terms| terms.gpus.contains(uuid));
        let Some(own) = share::of_card(&self.terms.gpu_shares, uuid) else {
            return on_card.next().is_none();
        };
        let mut sum = own.clone();
        for terms in on_card {
            match share::of_card(&terms.gpu_shares, uuid) {
                Some(share) => sum.add(share),
                None => return false,
            }
        }
        sum.ranks <= sum.max_ranks && sum.bytes <= own.max_bytes
    }
}
