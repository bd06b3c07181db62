//! Finds how good a job's worst GPU can be.

use super::candidate::Candidate;
use crate::gpu::{Card, CardLimit, Grade, ranks_in_slots, ranks_on};

/// The free cards of the cluster, and what a job needs of them.
#[derive(Clone, Copy)]
pub(crate) struct GpuJob<'a> {
    pub(crate) cards: &'a [Card],
    pub(crate) ranks: u32,
    pub(crate) gpus_per_rank: u32,
}

/// A card in the search for the best grade.
#[derive(Clone, Copy)]
struct Contender {
    grade: Grade,
    slots: u32,
    /// The index of its candidate.
    node: u32,
}

impl GpuJob<'_> {
    /// How much of `room` is left if the job keeps to the cards within `limit`.
    pub(super) fn room_within(self, candidate: &Candidate, limit: CardLimit, room: u32) -> u32 {
        let cards = candidate.cards_in(self.cards);
        room.min(ranks_on(cards, self.gpus_per_rank, |card| {
            limit.allows(card)
        }))
    }

    /// The best grade at which the whole job fits on cards within `limit`, if each candidate can take
    /// `room_of` ranks.
    pub(crate) fn best_grade(
        self,
        candidates: &[Candidate],
        limit: CardLimit,
        room_of: impl Fn(&Candidate) -> u32,
        rng: &mut fastrand::Rng,
    ) -> Option<Grade> {
        let rooms: Vec<u32> = candidates.iter().map(room_of).collect();
        let mut contenders =
            Vec::with_capacity(candidates.iter().map(|node| node.cards.len()).sum());
        for (node, candidate) in (0..).zip(candidates) {
            for card in candidate.cards_in(self.cards) {
                if limit.allows(card) {
                    let Card { grade, slots, .. } = *card;
                    contenders.push(Contender { grade, slots, node });
                }
            }
        }

        // Each try rules out half of the grades on average, which is quicker than sorting them.
        let mut best = None;
        let mut too_good = None;
        loop {
            let is_untried = |card: &&Contender| too_good.is_none_or(|grade| card.grade < grade);
            let (before, after) = contenders.split_at(rng.usize(..=contenders.len()));
            let Some(&Contender { grade, .. }) = after.iter().chain(before).find(is_untried) else {
                return best;
            };
            if self.fits_at(grade, &contenders, &rooms) {
                best = Some(grade);
                contenders.retain(|card| card.grade > grade);
            } else {
                too_good = Some(grade);
            }
        }
    }

    fn fits_at(self, grade: Grade, contenders: &[Contender], rooms: &[u32]) -> bool {
        let mut room = 0;
        for of_node in contenders.chunk_by(|one, other| one.node == other.node) {
            let good = of_node.iter().filter(|card| card.grade >= grade);
            let by_cards = ranks_in_slots(good.map(|card| card.slots), self.gpus_per_rank);
            room += u64::from(by_cards.min(rooms[of_node[0].node as usize]));
            if room >= self.ranks.into() {
                return true;
            }
        }
        false
    }
}
