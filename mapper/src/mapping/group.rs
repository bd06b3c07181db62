//! The groups of nodes that a job may span, such as racks, and the choice among them.

use std::cmp::Reverse;

use rollcall_schemas::model::Cluster;

use crate::gpu::{Card, CardLimit};
use crate::policy::fastest_gpus::{self, GpuJob};
use crate::policy::{self, Candidate, Policy};
use crate::request::{Choice, Request};
use crate::speed::EQUAL_SPEED_RATIO;

/// Candidates that one job may span, with the ranks that each would get.
pub(super) struct Group {
    pub(super) candidates: Vec<Candidate>,
    /// The GPUs that the job keeps to.
    pub(super) card_limit: CardLimit,
    /// The ranks that the group takes, or `None` if the request does not fit it.
    pub(super) ranks: Option<u32>,
    /// Whether those ranks must share cores.
    pub(super) is_oversubscribed: bool,
}

impl Group {
    pub(super) fn new(candidates: Vec<Candidate>, card_limit: CardLimit) -> Self {
        Self {
            candidates,
            card_limit,
            ranks: None,
            is_oversubscribed: false,
        }
    }

    /// Places as many of the request's ranks as fit. `cards` are the free GPUs of the cluster.
    pub(super) fn place(
        &mut self,
        cluster: &Cluster,
        cards: &[Card],
        request: &Request,
        rng: &mut fastrand::Rng,
    ) {
        let Some(ranks) = self.count_ranks(request) else {
            return;
        };
        self.ranks = Some(ranks);
        let candidates = &mut self.candidates;
        rng.shuffle(candidates);

        if request.gpus > 0 && request.choice == Choice::Policy(Policy::Fastest) {
            let job = GpuJob {
                cards,
                ranks,
                gpus_per_rank: request.gpus,
            };
            let limit = self.card_limit;
            self.card_limit = if self.is_oversubscribed {
                fastest_gpus::place_oversubscribed(
                    candidates,
                    job,
                    limit,
                    cluster,
                    request.cores,
                    rng,
                )
            } else {
                fastest_gpus::place(candidates, job, limit, rng)
            };
        } else if self.is_oversubscribed {
            policy::oversubscribe::place(candidates, ranks, cluster, request.cores);
        } else {
            match request.choice {
                Choice::Policy(policy) => policy.place(candidates, ranks, rng),
                Choice::Rank(_) => policy::ranked::place(candidates, ranks),
            }
        }
    }

    /// The ranks that the group takes. This notes whether they must share cores.
    fn count_ranks(&mut self, request: &Request) -> Option<u32> {
        if let Some(ranks) = request.most_ranks_in(self.room()) {
            return Some(ranks);
        }
        let fewest = request.fewest_ranks()?;
        self.is_oversubscribed = self.oversubscribed_room() >= fewest.into();
        self.is_oversubscribed.then_some(fewest)
    }

    fn room(&self) -> u64 {
        let candidates = self.candidates.iter();
        candidates.map(|candidate| u64::from(candidate.room)).sum()
    }

    pub(super) fn oversubscribed_room(&self) -> u64 {
        self.candidates
            .iter()
            .map(|candidate| u64::from(candidate.oversubscribed_room))
            .sum()
    }

    /// The candidates that have been given ranks.
    pub(super) fn used(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates
            .iter()
            .filter(|candidate| candidate.ranks > 0)
    }

    /// A sort key for how much of the request the group meets, or `None` if it does not fit. Ranks
    /// on cores of their own beat any number of ranks that share cores.
    fn size(&self) -> Option<(bool, u32)> {
        Some((!self.is_oversubscribed, self.ranks?))
    }

    /// How good the group's worst rank is, by the measure that `choice` goes by.
    fn merit(&self, choice: &Choice) -> f64 {
        let mut worst = f64::INFINITY;
        for candidate in self.used() {
            let merit = match (choice, candidate.speed) {
                (Choice::Rank(_), _) => candidate.score,
                (Choice::Policy(Policy::Fastest), Some(speed)) => speed.per_rank(candidate.ranks),
                (Choice::Policy(_), _) => 0.0,
            };
            worst = worst.min(merit);
        }
        worst
    }
}

/// The index of the group that the job should get, or `None` if it fits none.
///
/// The groups that take the most ranks come first, then those with the best GPUs or else the best merit, and then the
/// one that uses the fewest nodes, or the most if the policy spreads.
pub(super) fn best_index(groups: &[Group], request: &Request) -> Option<usize> {
    let choice = &request.choice;
    let largest_size = groups.iter().filter_map(Group::size).max()?;
    let largest = groups
        .iter()
        .enumerate()
        .filter(|(_, group)| group.size() == Some(largest_size));

    let best_grade = largest
        .clone()
        .filter_map(|(_, group)| group.card_limit.grade)
        .max();
    let merits = largest.clone().map(|(_, group)| group.merit(choice));
    let best_merit = merits.reduce(f64::max)?;
    let good_enough = match choice {
        Choice::Rank(_) => best_merit,
        Choice::Policy(_) => best_merit * EQUAL_SPEED_RATIO,
    };
    let finalists = largest.filter(|(_, group)| match group.card_limit.grade.zip(best_grade) {
        Some((grade, best_grade)) => grade.is_as_good_as(best_grade),
        None => group.merit(choice) >= good_enough,
    });

    let (index, _) = if matches!(choice, Choice::Policy(Policy::Spread)) {
        finalists.min_by_key(|(_, group)| Reverse(group.used().count()))?
    } else {
        finalists.min_by_key(|(_, group)| group.used().count())?
    };
    Some(index)
}
