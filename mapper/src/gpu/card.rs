//! A GPU that a request can have now, and how many ranks some of them can serve.

use super::grade::Grade;

/// Stands for the name of a model, within one mapping.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ModelId(pub(super) u32);

/// What the choice goes by. It is kept small, because a cluster may have 100,000 cards.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Card {
    pub(crate) grade: Grade,
    /// `None` if the node does not tell the model.
    pub(crate) model: Option<ModelId>,
    pub(crate) numa_node: Option<u32>,
    /// How many ranks can get the card. That is 1, unless the request takes shares of cards.
    pub(crate) slots: u32,
    /// The card's place among the GPUs of its node.
    pub(crate) position: u32,
    /// Whether other jobs hold shares of the card.
    pub(crate) is_shared: bool,
}

/// Which cards a job keeps to. The default is any.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CardLimit {
    pub(crate) least_grade: Option<Grade>,
    pub(crate) model: Option<ModelId>,
}

impl CardLimit {
    pub(crate) fn allows(&self, card: &Card) -> bool {
        Some(card.grade) >= self.least_grade
            && self.model.is_none_or(|model| card.model == Some(model))
    }
}

/// How many ranks of `gpus_per_rank` cards each can run on those of `cards` that are `wanted`.
pub(crate) fn ranks_on(cards: &[Card], gpus_per_rank: u32, wanted: impl Fn(&Card) -> bool) -> u32 {
    let slots = cards.iter().filter(|card| wanted(card));
    ranks_in_slots(slots.map(|card| card.slots), gpus_per_rank)
}

/// How many ranks can run on cards that have these numbers of slots. No rank gets a card twice.
pub(crate) fn ranks_in_slots(slots: impl Iterator<Item = u32> + Clone, gpus_per_rank: u32) -> u32 {
    let mut ranks = u32::MAX;
    loop {
        // A card can serve each rank once, so fewer ranks may leave some of its slots unused.
        let usable: u64 = slots.clone().map(|slots| u64::from(slots.min(ranks))).sum();
        let served = (usable / u64::from(gpus_per_rank)).min(ranks.into()) as u32;
        if served == ranks || served == 0 || gpus_per_rank == 1 {
            return served;
        }
        ranks = served;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_never_counts_two_slots_of_one_card() {
        for (slots, gpus_per_rank, ranks) in [
            (&[1, 1, 1, 1, 1][..], 2, 2),
            (&[4, 3], 1, 7),
            (&[8], 2, 0),
            (&[8, 1], 2, 1),
            (&[8, 2, 2], 2, 4),
            (&[], 1, 0),
        ] {
            assert_eq!(ranks_in_slots(slots.iter().copied(), gpus_per_rank), ranks);
        }
    }
}
