//! The groups of nodes that a job may span, such as racks, and the choice among them.

use std::cmp::Reverse;

use super::suspects::{self, Suspects};
use crate::gpu::{Card, CardLimit, Grade};
use crate::nodes::Nodes;
use crate::policy::fastest_gpus::{self, Drawbacks};
use crate::policy::{self, Candidate, GpuJob, Policy};
use crate::request::{Choice, Request};
use crate::speed::{Bound, EQUAL_SPEED_RATIO, Speed};

/// Candidates that one job may span, with the ranks that each would get.
pub(super) struct Group {
    pub(super) candidates: Vec<Candidate>,
    /// The GPUs that the job keeps to.
    pub(super) card_limit: CardLimit,
    /// The ranks that the group takes, or `None` if the request does not fit it.
    pub(super) ranks: Option<u32>,
    /// Whether those ranks must share cores.
    pub(super) is_oversubscribed: bool,
    pub(super) suspects: Suspects,
}

/// Places the job in the group that it should get, and returns that group's index, or `None` if it
/// fits none. `cards` are the free GPUs of the cluster.
///
/// The groups that take the most ranks come first. Among those the policy decides, and the first of
/// equally good groups is taken.
pub(super) fn place_in_best(
    groups: &mut [Group],
    nodes: Nodes<'_>,
    cards: &[Card],
    request: &Request,
    rng: &mut fastrand::Rng,
) -> Option<usize> {
    let largest_size = groups.iter().filter_map(Group::size).max()?;
    let mut largest: Vec<(usize, &mut Group)> = groups.iter_mut().enumerate().collect();
    largest.retain(|(_, group)| group.size() == Some(largest_size));
    let (_, ranks, _) = largest_size;

    let goes_by_gpus = request.goes_by_gpu_speed();
    if goes_by_gpus && request.choice == Choice::Policy(Policy::Fastest) {
        let job = GpuJob {
            cards,
            ranks,
            gpus_per_rank: request.gpus,
        };
        return place_by_gpus(largest, job, nodes, request, rng);
    }
    for (_, group) in &mut largest {
        group.place_by_nodes(ranks, nodes, request, rng);
    }
    best_by_merit(&largest, &request.choice)
}

/// Of the groups whose worst card can be as good as in any, takes the one with the least drawbacks.
fn place_by_gpus(
    groups: Vec<(usize, &mut Group)>,
    job: GpuJob<'_>,
    nodes: Nodes<'_>,
    request: &Request,
    rng: &mut fastrand::Rng,
) -> Option<usize> {
    let grades: Vec<_> = groups
        .iter()
        .map(|(_, group)| group.best_grade(job, rng))
        .collect();
    let least_grade = grades.iter().flatten().max()?.least_equal();

    let mut finalists = Vec::new();
    for ((index, group), grade) in groups.into_iter().zip(grades) {
        if grade >= Some(least_grade) {
            group.card_limit.least_grade = Some(least_grade);
            finalists.push((group.place_by_gpus(job, nodes, request, rng), index));
        }
    }
    let (_, index) = finalists.into_iter().min()?;
    Some(index)
}

/// Of the groups with the best merit, takes the one that uses the fewest nodes, or the most if the
/// policy spreads.
fn best_by_merit(groups: &[(usize, &mut Group)], choice: &Choice) -> Option<usize> {
    let merits = groups.iter().map(|(_, group)| group.merit(choice));
    let best_merit = merits.reduce(f64::max)?;
    let good_enough = match choice {
        Choice::Rank(_) => best_merit,
        Choice::Policy(_) => best_merit * EQUAL_SPEED_RATIO,
    };
    let finalists = groups
        .iter()
        .filter(|(_, group)| group.merit(choice) >= good_enough);

    let (index, _) = if matches!(choice, Choice::Policy(Policy::Spread)) {
        finalists.min_by_key(|(_, group)| Reverse(group.used().count()))?
    } else {
        finalists.min_by_key(|(_, group)| group.used().count())?
    };
    Some(*index)
}

impl Group {
    /// A group whose ranks are counted, and not yet placed.
    pub(super) fn new(
        candidates: Vec<Candidate>,
        card_limit: CardLimit,
        nodes: Nodes<'_>,
        request: &Request,
    ) -> Self {
        let mut group = Self {
            candidates,
            card_limit,
            ranks: None,
            is_oversubscribed: false,
            suspects: Suspects::default(),
        };
        group.ranks = group.count_ranks(request);
        if let Some(ranks) = group.ranks {
            group.suspects =
                suspects::hold_back(&mut group.candidates, ranks, group.is_oversubscribed, nodes);
        }
        group
    }

    fn place_by_nodes(
        &mut self,
        ranks: u32,
        nodes: Nodes<'_>,
        request: &Request,
        rng: &mut fastrand::Rng,
    ) {
        let candidates = &mut self.candidates;
        rng.shuffle(candidates);
        if request.bound == Some(Bound::Network) {
            for candidate in candidates
                .iter_mut()
                .filter(|candidate| candidate.room >= ranks)
            {
                candidate.speed = Some(Speed::WITHOUT_NETWORK);
            }
        }
        match request.choice {
            _ if self.is_oversubscribed => {
                policy::oversubscribe::place(candidates, ranks, nodes, request.cores);
            }
            Choice::Policy(policy) => policy.place(candidates, ranks, rng),
            Choice::Rank(_) => policy::ranked::place(candidates, ranks),
        }
    }

    fn best_grade(&self, job: GpuJob<'_>, rng: &mut fastrand::Rng) -> Option<Grade> {
        let room_of = |candidate: &Candidate| {
            if self.is_oversubscribed {
                candidate.oversubscribed_room
            } else {
                candidate.room
            }
        };
        job.best_grade(&self.candidates, self.card_limit, room_of, rng)
    }

    fn place_by_gpus(
        &mut self,
        job: GpuJob<'_>,
        nodes: Nodes<'_>,
        request: &Request,
        rng: &mut fastrand::Rng,
    ) -> Option<Drawbacks> {
        let candidates = &mut self.candidates;
        let limit = self.card_limit;
        if self.is_oversubscribed {
            rng.shuffle(candidates);
            fastest_gpus::place_oversubscribed(candidates, job, limit, nodes, request.cores);
            return None;
        }
        let outcome = fastest_gpus::place(candidates, job, limit, rng)?;
        self.card_limit = outcome.limit;
        Some(outcome.drawbacks)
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
    /// on cores of their own beat any number of ranks that share cores. Of equally many
    /// ranks, the fewer on suspects the better.
    fn size(&self) -> Option<(bool, u32, Reverse<u32>)> {
        Some((
            !self.is_oversubscribed,
            self.ranks?,
            Reverse(self.suspects.ranks),
        ))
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
