//! The groups of nodes that a job may span, such as racks, and the choice among them.

use std::cmp::Reverse;

use rollcall_schemas::model::{Cluster, Node};

use crate::fit::filter;
use crate::policy::{self, Candidate, EQUAL_SPEED_RATIO, Policy};
use crate::request::{Choice, Request};

/// Candidates that one job may span, with the ranks that each would get.
pub(super) struct Group {
    pub(super) candidates: Vec<Candidate>,
    /// The ranks that the group takes, or `None` if the request does not fit it.
    pub(super) ranks: Option<u32>,
    /// Whether those ranks must share cores.
    pub(super) is_oversubscribed: bool,
}

/// The node's value of the label that the job must stay within, if there is such a label.
pub(super) fn group_name<'a>(node: &'a Node, request: &Request) -> Option<&'a str> {
    filter::label_value(node, request.within.as_ref()?)
}

impl Group {
    /// Places as many of the request's ranks on `candidates` as fit.
    pub(super) fn place(
        mut candidates: Vec<Candidate>,
        cluster: &Cluster,
        request: &Request,
        rng: &mut fastrand::Rng,
    ) -> Self {
        rng.shuffle(&mut candidates);
        let mut group = Self {
            candidates,
            ranks: None,
            is_oversubscribed: false,
        };
        if let Some(ranks) = request.most_ranks_in(group.room()) {
            match request.choice {
                Choice::Policy(policy) => policy.place(&mut group.candidates, ranks, rng),
                Choice::Rank(_) => policy::ranked::place(&mut group.candidates, ranks),
            }
            group.ranks = Some(ranks);
        } else if let Some(ranks) = request.fewest_ranks()
            && group.oversubscribed_room() >= ranks.into()
        {
            policy::oversubscribe::place(&mut group.candidates, ranks, cluster, request.cores);
            group.ranks = Some(ranks);
            group.is_oversubscribed = true;
        }
        group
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
/// The groups that take the most ranks come first, then those with the best merit, and then the
/// one that uses the fewest nodes, or the most if the policy spreads.
pub(super) fn best_index(groups: &[Group], request: &Request) -> Option<usize> {
    let choice = &request.choice;
    let largest_size = groups.iter().filter_map(Group::size).max()?;
    let largest = groups
        .iter()
        .enumerate()
        .filter(|(_, group)| group.size() == Some(largest_size));

    let merits = largest.clone().map(|(_, group)| group.merit(choice));
    let best_merit = merits.reduce(f64::max)?;
    let good_enough = match choice {
        Choice::Rank(_) => best_merit,
        Choice::Policy(_) => best_merit * EQUAL_SPEED_RATIO,
    };
    let finalists = largest.filter(|(_, group)| group.merit(choice) >= good_enough);

    let (index, _) = if matches!(choice, Choice::Policy(Policy::Spread)) {
        finalists.min_by_key(|(_, group)| Reverse(group.used().count()))?
    } else {
        finalists.min_by_key(|(_, group)| group.used().count())?
    };
    Some(index)
}
