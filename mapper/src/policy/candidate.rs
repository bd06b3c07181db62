//! What a policy knows of a node, and a step that several policies share.

use std::cmp::Reverse;
use std::ops::Range;

use crate::gpu::{Card, CardLimit, ModelId};
use crate::speed::Speed;

/// A node that can take at least one rank now.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    /// The node's index in the cluster.
    pub(crate) node_index: usize,
    /// The ranks that it can take on cores of their own.
    pub(crate) room: u32,
    /// The ranks that it can take if they share cores. This exceeds `room` only if the request
    /// allows oversubscribing.
    pub(crate) oversubscribed_room: u32,
    pub(crate) speed: Option<Speed>,
    /// The value of the request's `rank` expression for this node.
    pub(crate) score: f64,
    /// Where its free GPUs are among those of the whole cluster.
    pub(crate) cards: Range<u32>,
    /// The ranks that the policy has given it.
    pub(crate) ranks: u32,
    /// Whether the policy has passed it over for being slow.
    pub(crate) is_too_slow: bool,
}

impl Candidate {
    /// Its free GPUs, from those of the whole cluster.
    pub(crate) fn cards_in<'a>(&self, all_cards: &'a [Card]) -> &'a [Card] {
        &all_cards[self.cards.start as usize..self.cards.end as usize]
    }

    /// The models of those of its free GPUs that `limit` allows, each once.
    pub(crate) fn models<'a>(
        &self,
        all_cards: &'a [Card],
        limit: CardLimit,
    ) -> impl Iterator<Item = ModelId> + use<'a> {
        let cards = self.cards_in(all_cards);
        let allowed = move || cards.iter().filter(move |card| limit.allows(card));
        allowed().enumerate().filter_map(move |(index, card)| {
            let is_first = !allowed()
                .take(index)
                .any(|earlier| earlier.model == card.model);
            card.model.filter(|_| is_first)
        })
    }
}

/// Places `ranks` on the fewest nodes, where each can take `room_of` ranks.
///
/// The roomiest nodes are filled until one node can hold all that is left. `pick_last` is told how
/// many nodes could, and returns the index of the one to take among those, from the roomiest.
pub(super) fn fill_fewest_nodes(
    candidates: &mut [Candidate],
    ranks: u32,
    room_of: impl Fn(&Candidate) -> u32,
    pick_last: impl FnOnce(usize) -> usize,
) {
    struct Opening {
        candidate: usize,
        room: u32,
    }

    let mut openings = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        let room = room_of(candidate);
        if room > 0 {
            openings.push(Opening {
                candidate: index,
                room,
            });
        }
    }
    openings.sort_by_key(|opening| Reverse(opening.room));

    let mut ranks_left = ranks;
    for (filled, roomiest) in openings.iter().enumerate() {
        if roomiest.room >= ranks_left {
            let unfilled = &openings[filled..];
            let large_enough = unfilled.partition_point(|opening| opening.room >= ranks_left);
            let last = &unfilled[pick_last(large_enough)];
            candidates[last.candidate].ranks = ranks_left;
            return;
        }
        candidates[roomiest.candidate].ranks = roomiest.room;
        ranks_left -= roomiest.room;
    }
}
