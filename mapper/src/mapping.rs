//! From what each node offers to a placement, or to a reason for each node.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Cluster, Node};

use crate::placement::{Assignment, MapError, NoFit, Placement};
use crate::policy::{self, Candidate, Policy, Speed};
use crate::rejection::{Cause, Rejection};
use crate::request::Request;
use crate::scheduler::{self, Scheduler};
use crate::{cores, filter, gpus, offer};

/// Why nodes get no rank, by their places in the cluster.
type Causes = Vec<(usize, Cause)>;

/// Candidates that a job may span, and how many ranks they would get.
struct Group {
    candidates: Vec<Candidate>,
    ranks: Option<u32>,
}

/// Places the request's ranks on nodes that are `up` and have room for them.
pub fn map(cluster: &Cluster, request: &Request) -> Result<Placement, NoFit> {
    let (groups, rejected) = choose(cluster, request)?;
    Ok(placement(cluster, request, groups, rejected))
}

/// As [`map`], but `scheduler` chooses among the nodes that fit. It is not asked if the ranks must share cores.
pub fn map_with(
    cluster: &Cluster,
    request: &Request,
    scheduler: &dyn Scheduler,
) -> Result<Placement, MapError> {
    let (mut groups, rejected) = choose(cluster, request)?;
    let Group { candidates, ranks } = &mut groups[0];
    if let Some(ranks) = ranks.filter(|ranks| room(candidates) >= (*ranks).into()) {
        candidates
            .iter_mut()
            .for_each(|candidate| candidate.is_too_slow = false);
        scheduler::place(scheduler, candidates, ranks, cluster).map_err(MapError::Scheduler)?;
    }
    Ok(placement(cluster, request, groups, rejected))
}

fn room(candidates: &[Candidate]) -> u64 {
    candidates
        .iter()
        .map(|candidate| u64::from(candidate.room))
        .sum()
}

fn candidate(place: usize, node: &Node, request: &Request) -> Result<Candidate, Cause> {
    let (room, crowded_room) = offer::now(node, request)?;
    let score = request
        .rank
        .as_ref()
        .map_or(Ok(0.0), |rank| filter::score(node, rank))?;
    Ok(Candidate {
        node: place,
        room,
        crowded_room,
        speed: Speed::of(node, request.bound, request.cores),
        score,
        ranks: 0,
        is_too_slow: false,
    })
}

fn group_of<'a>(node: &'a Node, request: &Request) -> Option<&'a str> {
    filter::label(node, request.within.as_ref()?)
}

/// The groups, with the chosen one first; and the nodes that can take no rank.
fn choose(cluster: &Cluster, request: &Request) -> Result<(Vec<Group>, Causes), NoFit> {
    let (mut by_label, mut rejected) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (place, node) in cluster.nodes.iter().enumerate() {
        match candidate(place, node, request) {
            Ok(candidate) => by_label
                .entry(group_of(node, request))
                .or_default()
                .push(candidate),
            Err(cause) => rejected.push((place, cause)),
        }
    }
    let mut rng = fastrand::Rng::with_seed(request.seed);
    let mut groups: Vec<_> = by_label
        .into_values()
        .map(|candidates| Group::placed(candidates, cluster, request, &mut rng))
        .collect();
    rng.shuffle(&mut groups);
    // Of the groups that take the most ranks without sharing cores, those that are as good as the best.
    let size = |group: &Group| {
        (
            group
                .ranks
                .is_some_and(|ranks| room(&group.candidates) >= ranks.into()),
            group.ranks,
        )
    };
    let largest = groups
        .iter()
        .map(size)
        .max()
        .filter(|(_, ranks)| ranks.is_some());
    let rivals = || {
        groups
            .iter()
            .enumerate()
            .filter(|(_, group)| Some(size(group)) == largest)
    };
    let best = rivals()
        .map(|(_, group)| group.worst(request))
        .fold(f64::NEG_INFINITY, f64::max);
    let least = if request.rank.is_some() {
        best
    } else {
        best * 0.9
    };
    let nodes = |group: &Group| {
        group.chosen().count() as i64
            * if request.policy == Policy::Spread {
                -1
            } else {
                1
            }
    };
    match rivals()
        .filter(|(_, group)| group.worst(request) >= least)
        .min_by_key(|(_, group)| nodes(group))
    {
        Some((place, _)) => groups.swap(0, place),
        None => return Err(no_fit(cluster, request, &groups, rejected)),
    }
    Ok((groups, rejected))
}

impl Group {
    fn placed(
        mut candidates: Vec<Candidate>,
        cluster: &Cluster,
        request: &Request,
        rng: &mut fastrand::Rng,
    ) -> Self {
        rng.shuffle(&mut candidates);
        let crowded_room: u64 = candidates
            .iter()
            .map(|candidate| u64::from(candidate.crowded_room))
            .sum();
        let ranks = request.ranks_in(room(&candidates));
        let crowded = request
            .fewest_ranks()
            .filter(|ranks| crowded_room >= (*ranks).into());
        match (ranks, crowded) {
            (Some(ranks), _) if request.rank.is_some() => {
                policy::ranked::place(&mut candidates, ranks)
            }
            (Some(ranks), _) => request.policy.place(&mut candidates, ranks, rng),
            (None, Some(ranks)) => {
                policy::oversubscribe::place(&mut candidates, ranks, cluster, request.cores)
            }
            (None, None) => {}
        }
        Self {
            candidates,
            ranks: ranks.or(crowded),
        }
    }

    fn chosen(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates
            .iter()
            .filter(|candidate| candidate.ranks > 0)
    }

    /// How good its worst rank is, by the measure that the request cares for.
    fn worst(&self, request: &Request) -> f64 {
        let merit = |one: &Candidate| match (&request.rank, request.policy) {
            (Some(_), _) => one.score,
            (None, Policy::Fastest) => one.speed.map_or(0.0, |speed| speed.with(one.ranks)),
            _ => 0.0,
        };
        self.chosen().map(merit).fold(f64::INFINITY, f64::min)
    }
}

/// In the cluster's order.
fn rejections(
    cluster: &Cluster,
    causes: impl IntoIterator<Item = (usize, Cause)>,
) -> Vec<Rejection> {
    let mut by_place: Vec<Option<Cause>> = cluster.nodes.iter().map(|_| None).collect();
    causes
        .into_iter()
        .for_each(|(place, cause)| by_place[place] = Some(cause));
    cluster
        .nodes
        .iter()
        .zip(by_place)
        .filter_map(|(node, cause)| {
            Some(Rejection {
                cause: cause?,
                name: node.name.clone(),
            })
        })
        .collect()
}

fn no_fit(cluster: &Cluster, request: &Request, groups: &[Group], rejected: Causes) -> NoFit {
    let mut at_best = Some(BTreeMap::<_, u64>::new());
    for node in &cluster.nodes {
        let lasting_rank = request.rank.as_ref().filter(|rank| !rank.is_changing());
        let best = offer::at_best(node, request).and_then(|ranks| {
            lasting_rank
                .map_or(Ok(0.0), |rank| filter::score(node, rank))
                .and(Ok(ranks))
        });
        match (best, &mut at_best) {
            (Ok((_, ranks)), Some(rooms)) => {
                *rooms.entry(group_of(node, request)).or_default() += u64::from(ranks)
            }
            (Err(Cause::Unreported(..) | Cause::NotAdmitted(None)), _) => at_best = None,
            _ => {}
        }
    }
    let too_few = groups
        .iter()
        .flat_map(|group| &group.candidates)
        .map(|one| {
            (
                one.node,
                Cause::NotEnough {
                    ranks: one.crowded_room,
                },
            )
        });
    let room = |group: &Group| {
        group
            .candidates
            .iter()
            .map(|one| u64::from(one.crowded_room))
            .sum()
    };
    NoFit {
        asked: request.fewest_ranks().unwrap_or(request.min_ranks),
        room: groups.iter().map(room).max().unwrap_or(0),
        room_at_best: request.fewest_ranks().map_or(Some(0), |_| {
            at_best.map(|rooms| rooms.into_values().max().unwrap_or(0))
        }),
        within: request.within.clone(),
        rejected: rejections(cluster, rejected.into_iter().chain(too_few)),
    }
}

fn placement(
    cluster: &Cluster,
    request: &Request,
    groups: Vec<Group>,
    rejected: Causes,
) -> Placement {
    let mut chosen: Vec<_> = groups[0].chosen().collect();
    chosen.sort_unstable_by_key(|candidate| candidate.node);
    let unmeasured = chosen.iter().any(|candidate| candidate.speed.is_none());
    let weight = |one: &Candidate| {
        f64::from(one.ranks)
            * one
                .speed
                .filter(|_| !unmeasured)
                .map_or(1.0, |speed| speed.with(one.ranks))
    };
    let total: f64 = chosen.iter().copied().map(weight).sum();
    let nodes = chosen
        .iter()
        .map(|one| assignment(cluster, request, one, weight(one) / total))
        .collect();
    let passed_over = groups[0].candidates.iter().filter(|one| one.ranks == 0);
    let passed_over = passed_over.map(|one| {
        (
            one.node,
            if one.is_too_slow && one.room > 0 {
                Cause::Slower
            } else {
                Cause::NotNeeded
            },
        )
    });
    let elsewhere = groups[1..]
        .iter()
        .flat_map(|group| &group.candidates)
        .map(|one| (one.node, Cause::OtherGroup));
    Placement {
        nodes,
        rejected: rejections(cluster, rejected),
        spare: rejections(cluster, passed_over.chain(elsewhere)),
        unmeasured,
        cores_per_rank: request.cores,
        bytes_per_rank: request.memory.map(|memory| memory.0),
    }
}

fn assignment(
    cluster: &Cluster,
    request: &Request,
    candidate: &Candidate,
    share: f64,
) -> Assignment {
    let (node, ranks) = (&cluster.nodes[candidate.node], candidate.ranks as usize);
    let cards = if request.gpus > 0 {
        gpus::free(node, request).unwrap_or_default()
    } else {
        Vec::new()
    };
    let (core_ids, core_places) = cores::choose(node, ranks.saturating_mul(request.cores as usize))
        .into_iter()
        .unzip();
    Assignment {
        name: node.name.clone(),
        slots: candidate.ranks,
        gpus: cards
            .into_iter()
            .take(ranks.saturating_mul(request.gpus as usize))
            .map(str::to_owned)
            .collect(),
        share,
        room: candidate.room,
        core_ids,
        core_places,
        index: candidate.node,
        node: node.clone(),
    }
}
