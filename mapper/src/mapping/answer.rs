//! Writes down the outcome of mapping as a [`Placement`] or a [`NoFit`].

use std::collections::BTreeMap;

use rollcall_schemas::model::{Cluster, Node, NodeState};

use super::group::{Group, group_name};
use crate::fit::room::{self, Room};
use crate::fit::{cores, filter, gpus};
use crate::placement::{Assignment, Cause, ClaimsInTheWay, NoFit, Placement, Rejection};
use crate::policy::Candidate;
use crate::request::{Request, RequestError};

/// Why nodes get no rank. Each cause comes with its node's index in the cluster.
pub(super) type Causes = Vec<(usize, Cause)>;

/// What has become of every node, for a request that fits.
pub(super) struct Selection {
    pub(super) chosen: Group,
    pub(super) other_groups: Vec<Group>,
    pub(super) rejected: Causes,
}

pub(super) fn placement(cluster: &Cluster, request: &Request, selection: Selection) -> Placement {
    let mut used: Vec<&Candidate> = selection.chosen.used().collect();
    used.sort_unstable_by_key(|candidate| candidate.node_index);

    let unmeasured = used.iter().any(|candidate| candidate.speed.is_none());
    let total_weight: f64 = used
        .iter()
        .map(|candidate| weight(candidate, unmeasured))
        .sum();
    let mut nodes = Vec::with_capacity(used.len());
    for candidate in used {
        let share = weight(candidate, unmeasured) / total_weight;
        nodes.push(assignment(cluster, request, candidate, share));
    }

    let passed_over = selection
        .chosen
        .candidates
        .iter()
        .filter(|candidate| candidate.ranks == 0)
        .map(|candidate| (candidate.node_index, why_passed_over(candidate)));
    let in_other_groups = selection
        .other_groups
        .iter()
        .flat_map(|group| &group.candidates)
        .map(|candidate| (candidate.node_index, Cause::OtherGroup));
    Placement {
        nodes,
        rejected: rejections(cluster, selection.rejected),
        spare: rejections(cluster, passed_over.chain(in_other_groups)),
        unmeasured,
        cores_per_rank: request.cores,
        bytes_per_rank: request.memory.map(|memory| memory.0),
    }
}

/// What a node's share of the job goes by: the speed of all its ranks together, or only their
/// count if any node of the job is unmeasured.
fn weight(candidate: &Candidate, any_is_unmeasured: bool) -> f64 {
    let ranks = f64::from(candidate.ranks);
    match candidate.speed {
        Some(speed) if !any_is_unmeasured => ranks * speed.per_rank(candidate.ranks),
        _ => ranks,
    }
}

fn why_passed_over(candidate: &Candidate) -> Cause {
    if candidate.is_too_slow && candidate.room > 0 {
        Cause::Slower
    } else {
        Cause::NotNeeded
    }
}

fn assignment(
    cluster: &Cluster,
    request: &Request,
    candidate: &Candidate,
    share: f64,
) -> Assignment {
    let node = &cluster.nodes[candidate.node_index];
    let mut assignment = Assignment {
        name: node.name.clone(),
        slots: candidate.ranks,
        gpus: Vec::new(),
        share,
        room: candidate.room,
        core_ids: Vec::new(),
        core_indices: Vec::new(),
        node_index: candidate.node_index,
        node: node.clone(),
    };
    choose_cores_and_gpus(&mut assignment, request);
    assignment
}

/// Gives the ranks of `assignment` their cores and GPUs, of those that its node has free.
pub(super) fn choose_cores_and_gpus(assignment: &mut Assignment, request: &Request) {
    let node = &assignment.node;
    let ranks = assignment.slots as usize;
    let cores = cores::choose(node, ranks.saturating_mul(request.cores as usize));
    assignment.core_ids = cores.iter().map(|core| core.id).collect();
    assignment.core_indices = cores.iter().map(|core| core.index).collect();
    if request.gpus > 0 {
        let mut uuids = gpus::free_uuids(node, request).unwrap_or_default();
        uuids.truncate(ranks.saturating_mul(request.gpus as usize));
        assignment.gpus = uuids.into_iter().map(str::to_owned).collect();
    }
}

/// The refusal of a request that fits none of `groups`.
pub(super) fn no_fit(
    cluster: &Cluster,
    request: &Request,
    groups: &[Group],
    rejected: Causes,
) -> NoFit {
    let with_some_room = groups
        .iter()
        .flat_map(|group| &group.candidates)
        .map(|candidate| {
            let room = candidate.oversubscribed_room;
            (candidate.node_index, Cause::NotEnough { room })
        });
    let most_room = groups.iter().map(Group::oversubscribed_room).max();
    NoFit {
        asked: request.fewest_ranks().unwrap_or(request.min_ranks),
        room: most_room.unwrap_or(0),
        room_at_best: most_room_at_best(cluster, request),
        within: request.within.clone(),
        rejected: rejections(cluster, rejected.into_iter().chain(with_some_room)),
        request_error: None,
        claims_in_the_way: claims_in_the_way(cluster, request),
    }
}

fn claims_in_the_way(cluster: &Cluster, request: &Request) -> ClaimsInTheWay {
    let mut found = ClaimsInTheWay::Absent;
    for node in &cluster.nodes {
        let Some(claimed) = &node.claimed else {
            continue;
        };
        let on_node = match claimed.pending {
            Some(true) => ClaimsInTheWay::Pending,
            _ => ClaimsInTheWay::Possible,
        };
        // The room may take expressions to work out, so that comes last.
        if on_node > found && node.state == NodeState::Up && room_at_best(node, request).is_ok() {
            found = on_node;
        }
    }
    found
}

/// The refusal of a request that fails its own check. No cluster would have room for it.
pub(super) fn bad_request(cluster: &Cluster, request: &Request, error: RequestError) -> NoFit {
    let every_node = (0..cluster.nodes.len()).map(|index| (index, Cause::BadRequest));
    NoFit {
        asked: request.fewest_ranks().unwrap_or(request.min_ranks),
        room: 0,
        room_at_best: Some(0),
        within: request.within.clone(),
        rejected: rejections(cluster, every_node),
        request_error: Some(Box::new(error)),
        claims_in_the_way: ClaimsInTheWay::Absent,
    }
}

/// The room of the roomiest group if every node were up and idle, or `None` if that is unknown.
fn most_room_at_best(cluster: &Cluster, request: &Request) -> Option<u64> {
    let mut by_group_name: BTreeMap<Option<&str>, u64> = BTreeMap::new();
    for node in &cluster.nodes {
        match room_at_best(node, request) {
            Ok(room) => {
                let total = by_group_name.entry(group_name(node, request)).or_default();
                *total += u64::from(room.oversubscribed);
            }
            Err(Cause::Unreported { .. } | Cause::NotAdmitted { user: None }) => return None,
            Err(_) => {}
        }
    }
    Some(by_group_name.into_values().max().unwrap_or(0))
}

fn room_at_best(node: &Node, request: &Request) -> Result<Room, Cause> {
    let room = room::at_best(node, request)?;
    // A node that cannot be ranked by its lasting figures will never be used.
    if let Some(rank) = request.rank_expression()
        && !rank.is_changing()
    {
        filter::score(node, rank)?;
    }
    Ok(room)
}

/// Gives each cause its node's name, and puts them into the cluster's order.
fn rejections(
    cluster: &Cluster,
    causes: impl IntoIterator<Item = (usize, Cause)>,
) -> Vec<Rejection> {
    // The candidates have been shuffled, and this is quicker than sorting them.
    let mut by_node_index: Vec<Option<Cause>> = Vec::new();
    by_node_index.resize_with(cluster.nodes.len(), || None);
    for (node_index, cause) in causes {
        by_node_index[node_index] = Some(cause);
    }

    let mut rejections = Vec::new();
    for (node, cause) in cluster.nodes.iter().zip(by_node_index) {
        if let Some(cause) = cause {
            let name = node.name.clone();
            rejections.push(Rejection { name, cause });
        }
    }
    rejections
}
