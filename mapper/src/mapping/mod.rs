//! The steps from a cluster and a request to a placement, or to a reason for each node.
//!
//! 1. Each node becomes a candidate with some room, or is rejected with a cause.
//! 2. The candidates are grouped by the label that the job must stay within. Without such a label
//!    they form one group.
//! 3. The policy places the ranks in each group, and the best group is chosen.
//! 4. The answer is written down, with a reason for each node that gets no rank.

mod answer;
mod group;

use std::collections::BTreeMap;

use rollcall_schemas::model::{Cluster, Node};

use crate::fit::{filter, room};
use crate::placement::{Cause, MapError, NoFit, Placement};
use crate::policy::{Candidate, Speed};
use crate::request::Request;
use crate::scheduler::{self, Scheduler};
use answer::{Causes, Selection};
use group::{Group, group_name};

/// Places the request's ranks on nodes that are `up` and have room for them.
///
/// A request that fails [`Request::check`] can never fit, and the message says what is wrong.
pub fn map(cluster: &Cluster, request: &Request) -> Result<Placement, NoFit> {
    let selection = select(cluster, request)?;
    Ok(answer::placement(cluster, request, selection))
}

/// As [`map`], but `scheduler` chooses among the nodes that fit.
///
/// The scheduler is not asked if the ranks must share cores.
pub fn map_with(
    cluster: &Cluster,
    request: &Request,
    scheduler: &dyn Scheduler,
) -> Result<Placement, MapError> {
    let mut selection = select(cluster, request)?;
    let group = &mut selection.chosen;
    if let Some(ranks) = group.ranks
        && !group.is_oversubscribed
    {
        scheduler::place(scheduler, &mut group.candidates, ranks, cluster)
            .map_err(|error| MapError::Scheduler(error.to_string()))?;
    }
    Ok(answer::placement(cluster, request, selection))
}

/// Gives the nodes of `choice` the same ranks again, or returns `None` if one of them has no room
/// for them any more. The ranks may get other cores and GPUs.
///
/// `cluster` must have the nodes that `choice` was made on, in the same order.
pub fn repeat(cluster: &Cluster, request: &Request, mut choice: Placement) -> Option<Placement> {
    for assignment in &mut choice.nodes {
        let node = cluster.nodes.get(assignment.node_index)?;
        let room = room::now(node, request).ok()?;
        let was_oversubscribed = assignment.slots > assignment.room;
        let most_ranks = if was_oversubscribed {
            room.oversubscribed
        } else {
            room.on_own_cores
        };
        if assignment.slots > most_ranks {
            return None;
        }
        assignment.room = room.on_own_cores;
        assignment.node = node.clone();
        answer::choose_cores_and_gpus(assignment, request);
    }
    Some(choice)
}

fn select(cluster: &Cluster, request: &Request) -> Result<Selection, NoFit> {
    if let Err(error) = request.check() {
        return Err(answer::bad_request(cluster, request, error));
    }

    let mut by_group_name: BTreeMap<Option<&str>, Vec<Candidate>> = BTreeMap::new();
    let mut rejected = Causes::new();
    for (node_index, node) in cluster.nodes.iter().enumerate() {
        match candidate(node_index, node, request) {
            Ok(candidate) => {
                let name = group_name(node, request);
                by_group_name.entry(name).or_default().push(candidate);
            }
            Err(cause) => rejected.push((node_index, cause)),
        }
    }

    let mut rng = fastrand::Rng::with_seed(request.seed);
    let mut groups = Vec::with_capacity(by_group_name.len());
    for candidates in by_group_name.into_values() {
        groups.push(Group::place(candidates, cluster, request, &mut rng));
    }
    // The first of equally good groups is chosen, so this breaks ties at random.
    rng.shuffle(&mut groups);

    match group::best_index(&groups, request) {
        Some(best) => Ok(Selection {
            chosen: groups.swap_remove(best),
            other_groups: groups,
            rejected,
        }),
        None => Err(answer::no_fit(cluster, request, &groups, rejected)),
    }
}

fn candidate(node_index: usize, node: &Node, request: &Request) -> Result<Candidate, Cause> {
    let room = room::now(node, request)?;
    let score = match request.rank_expression() {
        Some(rank) => filter::score(node, rank)?,
        None => 0.0,
    };
    Ok(Candidate {
        node_index,
        room: room.on_own_cores,
        oversubscribed_room: room.oversubscribed,
        speed: Speed::of(node, request.bound, request.cores),
        score,
        ranks: 0,
        is_too_slow: false,
    })
}
