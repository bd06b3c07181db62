//! Writes down why a request does not fit, as a [`NoFit`].

use std::collections::BTreeMap;

use rollcall_schemas::model::{Node, NodeState};

use super::answer::rejections;
use super::candidates::{Candidates, Causes, Reasons, group_name};
use super::group::Group;
use crate::fit::room::{self, Room};
use crate::fit::{filter, gpus};
use crate::nodes::Nodes;
use crate::placement::{Cause, ClaimsInTheWay, NoFit};
use crate::request::{Request, RequestError};

/// The refusal of a request that fits none of `groups`.
pub(super) fn no_fit(
    nodes: Nodes<'_>,
    request: &Request,
    groups: &[Group],
    rejected: Causes,
) -> NoFit {
    // A node may be in several groups, and the cause that comes last holds.
    let mut candidates: Vec<_> = groups.iter().flat_map(|group| &group.candidates).collect();
    candidates.sort_by_key(|candidate| candidate.oversubscribed_room);
    let with_some_room = candidates.into_iter().map(|candidate| {
        let room = candidate.oversubscribed_room;
        let is_limited = room::limits_user(nodes.get(candidate.node_index), request);
        (candidate.node_index, Cause::NotEnough { room, is_limited })
    });
    let most_room = groups.iter().map(Group::oversubscribed_room).max();
    NoFit {
        asked: request.fewest_ranks().unwrap_or(request.min_ranks),
        room: most_room.unwrap_or(0),
        room_at_best: most_room_at_best(nodes, request),
        within: request.within.clone(),
        rejected: rejections(nodes, rejected.into_iter().chain(with_some_room)),
        request_error: None,
        claims_in_the_way: claims_in_the_way(nodes, request),
        lacks_only_cores: lacks_only_cores(nodes, request),
        meets_sweeps: nodes.iter().any(has_sweep),
    }
}

fn has_sweep(node: &Node) -> bool {
    let mut claims = node.availability.iter().flat_map(|report| &report.claims);
    claims.any(|claim| claim.yields == Some(true))
}

fn lacks_only_cores(nodes: Nodes<'_>, request: &Request) -> bool {
    if request.gpus == 0 || request.oversubscribes {
        return false;
    }
    let found = Candidates::find(
        nodes,
        &request.clone().oversubscribe(true),
        Reasons::NotWanted,
    );
    let rooms = found.by_group.values().map(|candidates| {
        let rooms = candidates
            .iter()
            .map(|candidate| candidate.oversubscribed_room);
        rooms.map(u64::from).sum()
    });
    request.most_ranks_in(rooms.max().unwrap_or(0)).is_some()
}

fn claims_in_the_way(nodes: Nodes<'_>, request: &Request) -> ClaimsInTheWay {
    let mut found = ClaimsInTheWay::Absent;
    for node in nodes.iter() {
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
pub(super) fn bad_request(nodes: Nodes<'_>, request: &Request, error: RequestError) -> NoFit {
    let every_node = (0..nodes.len()).map(|index| (index, Cause::BadRequest));
    NoFit {
        asked: request.fewest_ranks().unwrap_or(request.min_ranks),
        room: 0,
        room_at_best: Some(0),
        within: request.within.clone(),
        rejected: rejections(nodes, every_node),
        request_error: Some(Box::new(error)),
        claims_in_the_way: ClaimsInTheWay::Absent,
        lacks_only_cores: false,
        meets_sweeps: false,
    }
}

/// The room of the roomiest group if every node were up and idle, or `None` if that is unknown.
fn most_room_at_best(nodes: Nodes<'_>, request: &Request) -> Option<u64> {
    let mut by_label_and_model = BTreeMap::<_, u64>::new();
    for node in nodes.iter() {
        match room_at_best(node, request) {
            Ok(room) => {
                let by_model = if request.same_gpu_model {
                    gpus::ranks_at_best_by_model(node, request)
                } else {
                    [("", u32::MAX)].into()
                };
                for (model, ranks) in by_model {
                    let key = (group_name(node, request), model);
                    let total = by_label_and_model.entry(key).or_default();
                    *total += u64::from(room.oversubscribed.min(ranks));
                }
            }
            Err(Cause::Unreported { .. } | Cause::NotAdmitted { user: None }) => return None,
            Err(_) => {}
        }
    }
    Some(by_label_and_model.into_values().max().unwrap_or(0))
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
