//! The policy `fastest` for a job with GPUs.
//!
//! `gpu_job` finds how good the slowest card can be. Among the cards that count as equal to that or
//! are better, this prefers, in order: one model for the whole job, few nodes, cards that share a
//! NUMA node, cards of which others already hold shares, and fast CPUs. Other ties are broken at
//! random.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::gpu_job::GpuJob;
use super::oversubscribe;
use crate::gpu::choice::Need;
use crate::gpu::{CardLimit, ModelId};
use crate::nodes::Nodes;
use crate::speed::EQUAL_SPEED_RATIO;

/// What came of [`place`].
pub(crate) struct Outcome {
    /// The cards that the job must keep to.
    pub(crate) limit: CardLimit,
    pub(crate) drawbacks: Drawbacks,
}

/// What speaks against a way to place a job, with the weightiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Drawbacks {
    mixes_models: bool,
    nodes: usize,
    /// Those of the node that takes the last ranks. A job on one node has no other.
    of_last_node: NodeDrawbacks,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeDrawbacks {
    spans_numa_nodes: bool,
    has_no_shared_card: bool,
    cpu_slowness: u32,
}

/// Shares the job's ranks among the candidates, whose cards within `limit` have room for all of them.
pub(crate) fn place(
    candidates: &mut [Candidate],
    job: GpuJob<'_>,
    limit: CardLimit,
    rng: &mut fastrand::Rng,
) -> Option<Outcome> {
    let mut openings = Vec::new();
    for (index, candidate) in candidates.iter_mut().enumerate() {
        let room = job.room_within(candidate, limit, candidate.room);
        candidate.is_too_slow = room == 0;
        if room > 0 {
            openings.push(Opening { index, room });
        }
    }

    rng.shuffle(&mut openings);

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
    let best = plans
        .into_iter()
        .min_by_key(|plan| plan.outcome.drawbacks)?;
    for part in best.parts {
        candidates[part.index].ranks = part.room;
    }
    Some(best.outcome)
}

/// As [`place`], for ranks that must share cores. Among the cards within `limit`, they crowd the
/// cores least.
pub(crate) fn place_oversubscribed(
    candidates: &mut [Candidate],
    job: GpuJob<'_>,
    limit: CardLimit,
    nodes: Nodes<'_>,
    cores_per_rank: u32,
) {
    let mut narrowed = candidates.to_vec();
    for candidate in &mut narrowed {
        let room = job.room_within(candidate, limit, candidate.oversubscribed_room);
        candidate.oversubscribed_room = room;
        candidate.room = candidate.room.min(room);
    }
    oversubscribe::place(&mut narrowed, job.ranks, nodes, cores_per_rank);
    for (candidate, narrowed) in candidates.iter_mut().zip(narrowed) {
        candidate.ranks = narrowed.ranks;
        candidate.is_too_slow = narrowed.oversubscribed_room == 0;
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
    parts: Vec<Opening>,
    outcome: Outcome,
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
        let (of_last_node, index) = large_enough
            .iter()
            .map(|opening| (self.drawbacks(opening, ranks_left, limit), opening.index))
            .min_by_key(|(drawbacks, _)| *drawbacks)?;
        openings.push(Opening {
            index,
            room: ranks_left,
        });
        let drawbacks = Drawbacks {
            mixes_models: limit.model.is_none(),
            nodes: openings.len(),
            of_last_node,
        };
        Some(Plan {
            parts: openings,
            outcome: Outcome { limit, drawbacks },
        })
    }

    fn drawbacks(&self, opening: &Opening, ranks: u32, limit: CardLimit) -> NodeDrawbacks {
        let cards = self.candidates[opening.index].cards_in(self.job.cards);
        let need = Need {
            ranks,
            gpus_per_rank: self.job.gpus_per_rank,
        };
        NodeDrawbacks {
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
