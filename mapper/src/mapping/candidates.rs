//! Turns each node into a candidate with some room, or into a cause for rejecting it.

use std::collections::BTreeMap;

use rollcall_schemas::model::Node;
use rollcall_schemas::shared::Weight;

use crate::fit::{filter, room, weight};
use crate::gpu::{CardLimit, FreeGpu, FreeGpus, ModelId, ranks_on};
use crate::nodes::Nodes;
use crate::placement::Cause;
use crate::policy::Candidate;
use crate::request::Request;
use crate::speed::{Bound, Speed};

/// Why nodes get no rank. Each cause comes with its node's index in the cluster.
pub(super) type Causes = Vec<(usize, Cause)>;

/// Whether a placement says why each other node gets no rank. That takes a look at every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reasons {
    /// It does.
    Wanted,
    /// Its `spare` and `rejected` stay empty. A refusal has its reasons all the same.
    NotWanted,
}

/// What all nodes of one job must have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKey<'a> {
    label_value: Option<&'a str>,
    pub(super) gpu_model: Option<ModelId>,
}

/// What every node of a cluster has for a request.
pub(super) struct Candidates<'a> {
    /// A node with cards of several models may be in several groups.
    pub(super) by_group: BTreeMap<GroupKey<'a>, Vec<Candidate>>,
    pub(super) rejected: Causes,
    pub(super) gpus: FreeGpus<'a>,
}

/// The node's value of the label that the job must stay within, if there is such a label.
pub(super) fn group_name<'a>(node: &'a Node, request: &Request) -> Option<&'a str> {
    filter::label_value(node, request.within.as_ref()?)
}

/// The candidate that a node of this weight is, if it has room.
fn candidate_by_weight(node_index: usize, weight: &Weight, request: &Request) -> Option<Candidate> {
    let room = weight::ranks_in(weight, request);
    let speed = |core_speed| Speed::of_cores(core_speed, request.cores);
    (room > 0).then(|| Candidate {
        node_index,
        room,
        oversubscribed_room: room,
        speed: weight.core_speed.map(speed),
        score: 0.0,
        cards: 0..0,
        ranks: 0,
        is_too_slow: false,
    })
}

impl<'a> Candidates<'a> {
    pub(super) fn find(nodes: Nodes<'a>, request: &Request, reasons: Reasons) -> Self {
        Self::among(nodes, request, 0..nodes.len(), reasons)
    }

    /// Looks only at the nodes with these indices.
    pub(super) fn among(
        nodes: Nodes<'a>,
        request: &Request,
        node_indices: impl Iterator<Item = usize>,
        reasons: Reasons,
    ) -> Self {
        let mut found = Self {
            by_group: BTreeMap::new(),
            rejected: Causes::new(),
            gpus: FreeGpus::new(request.bound),
        };
        let mut free_gpus = Vec::new();
        let goes_by_weight = weight::decides(request);
        let skips_nodes_without_gpus = request.gpus > 0 && reasons == Reasons::NotWanted;
        for node_index in node_indices {
            if skips_nodes_without_gpus && !nodes.may_have_gpus(node_index) {
                continue;
            }
            if goes_by_weight && let Some(weight) = nodes.weight(node_index) {
                if let Some(candidate) = candidate_by_weight(node_index, weight, request) {
                    found.add(candidate, None, request);
                    continue;
                }
                if reasons == Reasons::NotWanted {
                    continue;
                }
            }
            let node = nodes.get(node_index);
            match found.candidate(node_index, node, request, &mut free_gpus) {
                Ok(candidate) => found.add(candidate, group_name(node, request), request),
                Err(cause) => found.rejected.push((node_index, cause)),
            }
        }
        found.gpus.rate_unmeasured(nodes);
        found
    }

    /// `free_gpus` is room to work in, which is used again for each node.
    fn candidate(
        &mut self,
        node_index: usize,
        node: &'a Node,
        request: &Request,
        free_gpus: &mut Vec<FreeGpu<'a>>,
    ) -> Result<Candidate, Cause> {
        free_gpus.clear();
        let room = room::now(node, request, free_gpus)?;
        let score = match request.rank_expression() {
            Some(rank) => filter::score(node, rank)?,
            None => 0.0,
        };
        let first_card = self.gpus.cards().len() as u32;
        for gpu in free_gpus.iter() {
            self.gpus.add(gpu);
        }
        Ok(Candidate {
            node_index,
            room: room.on_own_cores,
            oversubscribed_room: room.oversubscribed,
            speed: Speed::of(node, request.bound.unwrap_or(Bound::Compute), request.cores),
            score,
            cards: first_card..self.gpus.cards().len() as u32,
            ranks: 0,
            is_too_slow: false,
        })
    }

    fn add(&mut self, candidate: Candidate, label_value: Option<&'a str>, request: &Request) {
        let mut add_to = |gpu_model, candidate| {
            let key = GroupKey {
                label_value,
                gpu_model,
            };
            self.by_group.entry(key).or_default().push(candidate);
        };
        if !request.same_gpu_model {
            return add_to(None, candidate);
        }

        let all_cards = self.gpus.cards();
        for model in candidate.models(all_cards, CardLimit::default()).map(Some) {
            let cards = candidate.cards_in(all_cards);
            let room = ranks_on(cards, request.gpus, |card| card.model == model);
            if room > 0 {
                let of_model = Candidate {
                    room: candidate.room.min(room),
                    oversubscribed_room: candidate.oversubscribed_room.min(room),
                    ..candidate.clone()
                };
                add_to(model, of_model);
            }
        }
    }
}
