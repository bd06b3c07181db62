//! Picks the GPUs for the ranks on one node.
//!
//! Each step narrows the cards down, as far as they still serve all ranks: to the best, then to one
//! model, and then to one NUMA node.

use std::cmp::Reverse;

use super::card::{Card, CardLimit, ranks_on};

/// The ranks that one node must serve.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Need {
    pub(crate) ranks: u32,
    pub(crate) gpus_per_rank: u32,
}

impl Need {
    fn is_met_by(self, cards: &[Card], wanted: impl Fn(&Card) -> bool) -> bool {
        ranks_on(cards, self.gpus_per_rank, wanted) >= self.ranks
    }

    /// Whether the cards within `limit` that one NUMA node has would do.
    pub(crate) fn fits_one_numa_node(self, cards: &[Card], limit: CardLimit) -> bool {
        cards.iter().filter(|card| limit.allows(card)).any(|first| {
            self.is_met_by(cards, |card| {
                card.numa_node == first.numa_node && limit.allows(card)
            })
        })
    }
}

/// The cards of each rank in turn. Those of `cards` that are within `limit` must be enough, and
/// those that the caller prefers among equals must come first.
pub(crate) fn choose(cards: &[Card], limit: CardLimit, need: Need) -> Vec<Card> {
    let mut cards = cards.to_vec();
    cards.retain(|card| limit.allows(card));
    keep_the_best(&mut cards, need);

    // Shares are packed, so that whole cards stay free for the jobs that need them.
    cards.sort_by_key(|card| !card.is_shared);
    keep_one_kind(&mut cards, need, |card| card.model);
    if !keep_one_kind(&mut cards, need, |card| card.numa_node) {
        order_by_numa_node(&mut cards);
    }
    deal(&cards, need)
}

/// Drops the cards that are worse than the worst that is needed.
fn keep_the_best(cards: &mut Vec<Card>, need: Need) {
    let mut grades: Vec<_> = cards.iter().map(|card| card.grade).collect();
    grades.sort_unstable();
    let reachable =
        grades.partition_point(|&grade| need.is_met_by(cards, |card| card.grade >= grade));
    if let Some(worst_needed) = grades[..reachable].last() {
        cards.retain(|card| card.grade >= worst_needed.least_equal());
    }
}

/// Keeps the first kind of cards that is enough, and returns whether there is one.
fn keep_one_kind<K: PartialEq>(
    cards: &mut Vec<Card>,
    need: Need,
    kind_of: impl Fn(&Card) -> K,
) -> bool {
    let mut kinds = cards.iter().map(&kind_of);
    let Some(kind) = kinds.find(|kind| need.is_met_by(cards, |card| kind_of(card) == *kind)) else {
        return false;
    };
    cards.retain(|card| kind_of(card) == kind);
    true
}

/// Puts the NUMA nodes with the most cards first, so that the job spans as few as it can.
fn order_by_numa_node(cards: &mut [Card]) {
    let numa_nodes: Vec<_> = cards.iter().map(|card| card.numa_node).collect();
    cards.sort_by_cached_key(|card| {
        let neighbours = numa_nodes.iter().filter(|node| **node == card.numa_node);
        (Reverse(neighbours.count()), card.numa_node)
    });
}

/// Fills the slots of `cards` in their order.
fn deal(cards: &[Card], need: Need) -> Vec<Card> {
    let ranks = need.ranks as usize;
    let gpus_per_rank = need.gpus_per_rank as usize;
    let slots: Vec<Card> = cards
        .iter()
        .flat_map(|card| std::iter::repeat_n(*card, card.slots.min(need.ranks) as usize))
        .take(ranks.saturating_mul(gpus_per_rank))
        .collect();
    if cards.iter().all(|card| card.slots == 1) {
        return slots;
    }

    // A card stands in the list once for each rank at most, so a rank that takes every `ranks`th
    // slot gets no card twice.
    let slots_of = |rank| slots.iter().copied().skip(rank).step_by(ranks);
    (0..ranks).flat_map(slots_of).collect()
}
