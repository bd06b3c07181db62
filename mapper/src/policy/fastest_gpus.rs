//! The policy `fastest` for a job with GPUs. It makes the slowest card as fast as it can be. Among
//! equal cards it prefers, in this order: one model for the whole job, few nodes, cards that share a
//! NUMA node, cards of which others already hold shares, and fast CPUs. Other ties are broken at
//! random.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rollcall_schemas::model::Cluster;

use super::candidate::Candidate;
use super::oversubscribe;
use crate::gpu::choice::Need;
use crate::gpu::{Card, CardLimit, Grade, ModelId, ranks_in_slots, ranks_on};
use crate::speed::EQUAL_SPEED_RATIO;

/// The free cards of the cluster, and what a job needs of them.
#[derive(Clone, Copy)]
pub(crate) struct GpuJob<'a> {
    pub(crate) cards: &'a [Card],
    pub(crate) ranks: u32,
    pub(crate) gpus_per_rank: u32,
}

/// Shares the job's ranks among the candidates, which have room for all of them. Returns the cards
/// that the job must keep to, of those that `limit` allows.
pub(crate) fn place(
    candidates: &mut [Candidate],
    job: GpuJob<'_>,
    limit: CardLimit,
    rng: &mut fastrand::Rng,
) -> CardLimit {
    let limit = job.best_limit(candidates, limit, |candidate| candidate.room, rng);
    let mut openings = Vec::new();
    for (index, candidate) in candidates.iter_mut().enumerate() {
        let room = job.room_within(candidate, limit, candidate.room);
        candidate.is_too_slow = room == 0;
        if room > 0 {
            openings.push(Opening { index, room });
        }
    }

    let planner = Planner::new(candidates, job, &openings);
    let mut plans = Vec::new();
    for (model, openings) in planner.openings_by_model(&openings, limit) {
        let model = Some(model);
        plans.extend(planner.plan(openings, CardLimit { model, ..limit }, rng));
    }
    if plans.is_empty() {
        plans.extend(planner.plan(openings, limit, rng));
    }

    rng.shuffle(&mut plans);
    let Some(best) = plans
        .into_iter()
        .min_by_key(|plan| (plan.parts.len(), plan.drawbacks))
    else {
        return limit;
    };
    for part in best.parts {
        candidates[part.index].ranks = part.room;
    }
    best.limit
}

/// As [`place`], for ranks that must share cores. Among equal cards, they crowd the cores least.
pub(crate) fn place_oversubscribed(
    candidates: &mut [Candidate],
    job: GpuJob<'_>,
    limit: CardLimit,
    cluster: &Cluster,
    cores_per_rank: u32,
    rng: &mut fastrand::Rng,
) -> CardLimit {
    let limit = job.best_limit(
        candidates,
        limit,
        |candidate| candidate.oversubscribed_room,
        rng,
    );
    let mut narrowed = candidates.to_vec();
    for candidate in &mut narrowed {
        let room = job.room_within(candidate, limit, candidate.oversubscribed_room);
        candidate.oversubscribed_room = room;
        candidate.room = candidate.room.min(room);
    }
    oversubscribe::place(&mut narrowed, job.ranks, cluster, cores_per_rank);
    for (candidate, narrowed) in candidates.iter_mut().zip(narrowed) {
        candidate.ranks = narrowed.ranks;
        candidate.is_too_slow = narrowed.oversubscribed_room == 0;
    }
    limit
}

/// A card in the search for the best grade.
#[derive(Clone, Copy)]
struct Contender {
    grade: Grade,
    slots: u32,
    /// The index of its candidate, and the most ranks that this can take.
    node: u32,
    node_room: u32,
}

impl GpuJob<'_> {
    fn room_within(self, candidate: &Candidate, limit: CardLimit, room: u32) -> u32 {
        let cards = candidate.cards_in(self.cards);
        room.min(ranks_on(cards, self.gpus_per_rank, |card| {
            limit.allows(card)
        }))
    }

    /// `limit`, with the best grade at which the whole job fits.
    fn best_limit(
        self,
        candidates: &[Candidate],
        limit: CardLimit,
        room_of: impl Fn(&Candidate) -> u32,
        rng: &mut fastrand::Rng,
    ) -> CardLimit {
        let mut contenders = Vec::new();
        for (node, candidate) in (0..).zip(candidates) {
            let cards = candidate.cards_in(self.cards).iter();
            contenders.extend(
                cards
                    .filter(|card| limit.allows(card))
                    .map(|card| Contender {
                        grade: card.grade,
                        slots: card.slots,
                        node,
                        node_room: room_of(candidate),
                    }),
            );
        }

        // Each try rules out half of the grades on average, which is quicker than sorting them.
        let mut untried: Vec<Grade> = contenders.iter().map(|card| card.grade).collect();
        let mut best = None;
        while let Some(&grade) = rng.choice(&untried) {
            if self.fits_at(grade, &contenders) {
                best = Some(grade);
                untried.retain(|other| *other > grade);
                contenders.retain(|card| card.grade > grade);
            } else {
                untried.retain(|other| *other < grade);
            }
        }
        CardLimit {
            grade: best,
            ..limit
        }
    }

    fn fits_at(self, grade: Grade, contenders: &[Contender]) -> bool {
        let mut room = 0;
        for of_node in contenders.chunk_by(|one, other| one.node == other.node) {
            let good = of_node.iter().filter(|card| card.grade >= grade);
            let by_cards = ranks_in_slots(good.map(|card| card.slots), self.gpus_per_rank);
            room += u64::from(by_cards.min(of_node[0].node_room));
            if room >= self.ranks.into() {
                return true;
            }
        }
        false
    }
}

/// Some ranks on the candidate with this index.
#[derive(Clone, Copy)]
struct Opening {
    index: usize,
    room: u32,
}

/// One way to place the job.
struct Plan {
    limit: CardLimit,
    parts: Vec<Opening>,
    /// Those of the node that takes the last ranks. A job on one node has no other.
    drawbacks: Drawbacks,
}

/// What speaks against a node, with the weightiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Drawbacks {
    spans_numa_nodes: bool,
    has_no_shared_card: bool,
    cpu_slowness: u32,
}

struct Planner<'a> {
    candidates: &'a [Candidate],
    job: GpuJob<'a>,
    /// Of the nodes that have good enough cards.
    best_cpu_speed: f64,
}

impl<'a> Planner<'a> {
    fn new(candidates: &'a [Candidate], job: GpuJob<'a>, openings: &[Opening]) -> Self {
        let speeds = openings
            .iter()
            .filter_map(|opening| candidates[opening.index].speed);
        Self {
            candidates,
            job,
            best_cpu_speed: speeds.fold(0.0, |best, speed| speed.alone.max(best)),
        }
    }

    /// The room that each model of cards has by itself.
    fn openings_by_model(
        &self,
        openings: &[Opening],
        limit: CardLimit,
    ) -> BTreeMap<ModelId, Vec<Opening>> {
        let mut by_model = BTreeMap::<_, Vec<_>>::new();
        for &Opening { index, room } in openings {
            let candidate = &self.candidates[index];
            for model in candidate.models(self.job.cards, limit) {
                let of_model = CardLimit {
                    model: Some(model),
                    ..limit
                };
                let room = self.job.room_within(candidate, of_model, room);
                if room > 0 {
                    by_model
                        .entry(model)
                        .or_default()
                        .push(Opening { index, room });
                }
            }
        }
        by_model
    }

    /// Fills the roomiest nodes until one node can hold all that is left, and ends on the best of
    /// those. Returns `None` if the openings are too few.
    fn plan(
        &self,
        mut openings: Vec<Opening>,
        limit: CardLimit,
        rng: &mut fastrand::Rng,
    ) -> Option<Plan> {
        openings.sort_by_cached_key(|opening| (Reverse(opening.room), self.cpu_slowness(opening)));
        let mut ranks_left = self.job.ranks;
        let mut filled = 0;
        while openings.get(filled)?.room < ranks_left {
            ranks_left -= openings[filled].room;
            filled += 1;
        }

        let mut large_enough = openings.split_off(filled);
        large_enough.retain(|opening| opening.room >= ranks_left);
        rng.shuffle(&mut large_enough);
        let (drawbacks, index) = large_enough
            .iter()
            .map(|opening| (self.drawbacks(opening, ranks_left, limit), opening.index))
            .min_by_key(|(drawbacks, _)| *drawbacks)?;
        openings.push(Opening {
            index,
            room: ranks_left,
        });
        Some(Plan {
            limit,
            parts: openings,
            drawbacks,
        })
    }

    fn drawbacks(&self, opening: &Opening, ranks: u32, limit: CardLimit) -> Drawbacks {
        let cards = self.candidates[opening.index].cards_in(self.job.cards);
        let need = Need {
            ranks,
            gpus_per_rank: self.job.gpus_per_rank,
        };
        Drawbacks {
            spans_numa_nodes: !need.fits_one_numa_node(cards, limit),
            has_no_shared_card: !cards
                .iter()
                .any(|card| card.is_shared && limit.allows(card)),
            cpu_slowness: self.cpu_slowness(opening),
        }
    }

    /// By how many steps of 10% the node's CPUs are slower than the best.
    fn cpu_slowness(&self, opening: &Opening) -> u32 {
        match self.candidates[opening.index].speed {
            Some(speed) => (speed.alone / self.best_cpu_speed).log(EQUAL_SPEED_RATIO) as u32,
            None => u32::MAX,
        }
    }
}
