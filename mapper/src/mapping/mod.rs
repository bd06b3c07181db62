//! The steps from a cluster and a request to a placement, or to a reason for each node.
//!
//! 1. Each node becomes a candidate with some room, or is rejected with a cause.
//! 2. The candidates are grouped by the label that the job must stay within, and by the model of
//!    their GPUs if it must have one model. Otherwise they form one group.
//!    Suspects stay in a group only as far as the job needs them.
//! 3. The policy places the ranks in the groups that take the most, and the best is chosen.
//! 4. The answer is written down, with a reason for each node that gets no rank.

mod answer;
mod assignment;
mod candidates;
mod group;
mod refusal;
mod suspects;

use rollcall_schemas::model::Cluster;
use rollcall_schemas::shared::SharedNode;

use self::answer::Selection;
use self::candidates::Candidates;
pub use self::candidates::Reasons;
use self::group::Group;
use crate::fit::weight;
use crate::gpu::CardLimit;
use crate::nodes::Nodes;
use crate::placement::{Assignment, MapError, NoFit, Placement};
use crate::policy::Candidate;
use crate::request::Request;
use crate::scheduler::{self, Scheduler};

/// Places the request's ranks on nodes that are `up` and have room for them.
///
/// A node with a [`suspicion`](rollcall_schemas::model::Node::suspicion) gets only the ranks that the
/// others have no room for.
///
/// A request that fails [`Request::check`] can never fit, and the message says what is wrong.
pub fn map(cluster: &Cluster, request: &Request) -> Result<Placement, NoFit> {
    map_nodes(Nodes::Owned(&cluster.nodes), request, Reasons::Wanted)
}

/// As [`map`], on nodes that a live source shares. The answer is that for copies of them.
///
/// The nodes' weights must come from [`weigh`](crate::weigh). The request must have no expression,
/// since one could read a node's age or place.
pub fn map_shared(
    nodes: &[SharedNode],
    request: &Request,
    reasons: Reasons,
) -> Result<Placement, NoFit> {
    map_nodes(Nodes::Shared(nodes), request, reasons)
}

fn map_nodes(nodes: Nodes<'_>, request: &Request, reasons: Reasons) -> Result<Placement, NoFit> {
    let selection = select(nodes, request, reasons)?;
    Ok(answer::placement(nodes, request, selection, reasons))
}

/// As [`map`], but `scheduler` chooses among the nodes that fit.
///
/// The scheduler is not asked if the ranks must share cores.
pub fn map_with(
    cluster: &Cluster,
    request: &Request,
    scheduler: &dyn Scheduler,
) -> Result<Placement, MapError> {
    let nodes = Nodes::Owned(&cluster.nodes);
    let mut selection = select(nodes, request, Reasons::Wanted)?;
    let group = &mut selection.chosen;
    if let Some(ranks) = group.ranks
        && !group.is_oversubscribed
    {
        scheduler::place(scheduler, &mut group.candidates, ranks, nodes)
            .map_err(|error| MapError::Scheduler(error.to_string()))?;
        // The policy's choice of cards held for its own choice of nodes.
        group.card_limit.least_grade = None;
        group.card_limit.model = group.card_limit.model.filter(|_| request.same_gpu_model);
    }
    Ok(answer::placement(
        nodes,
        request,
        selection,
        Reasons::Wanted,
    ))
}

/// Gives the nodes of `choice` the same ranks again, or returns `None` if one of them has no room
/// for them any more. The ranks may get other cores and GPUs.
///
/// `cluster` must have the nodes that `choice` was made on, in the same order.
pub fn repeat(cluster: &Cluster, request: &Request, mut choice: Placement) -> Option<Placement> {
    let node_indices = choice.nodes.iter().map(|assignment| assignment.node_index);
    if node_indices
        .clone()
        .any(|index| index >= cluster.nodes.len())
    {
        return None;
    }
    let nodes = Nodes::Owned(&cluster.nodes);
    let found = Candidates::among(nodes, request, node_indices, Reasons::NotWanted);
    let (key, candidates) = found
        .by_group
        .iter()
        .find(|(_, candidates)| have_room_for(candidates, &choice.nodes))?;

    let limit = CardLimit {
        model: key.gpu_model,
        least_grade: None,
    };
    for (old, candidate) in choice.nodes.iter_mut().zip(candidates) {
        let candidate = Candidate {
            ranks: old.slots,
            ..candidate.clone()
        };
        let new = assignment::part(nodes, request, &candidate, found.gpus.cards(), limit);
        *old = Assignment {
            share: old.share,
            ..new.assignment
        };
    }
    Some(choice)
}

/// Whether there is a candidate for each assignment, with room for its ranks.
fn have_room_for(candidates: &[Candidate], assignments: &[Assignment]) -> bool {
    let has_room = |(candidate, assignment): (&Candidate, &Assignment)| {
        let was_oversubscribed = assignment.slots > assignment.room;
        let room = if was_oversubscribed {
            candidate.oversubscribed_room
        } else {
            candidate.room
        };
        assignment.slots <= room
    };
    candidates.len() == assignments.len() && candidates.iter().zip(assignments).all(has_room)
}

fn select<'a>(
    nodes: Nodes<'a>,
    request: &Request,
    reasons: Reasons,
) -> Result<Selection<'a>, NoFit> {
    if let Err(error) = request.check() {
        return Err(refusal::bad_request(nodes, request, error));
    }
    let Candidates {
        by_group,
        rejected,
        gpus,
    } = Candidates::find(nodes, request, reasons);

    let mut rng = fastrand::Rng::with_seed(request.seed);
    let mut groups = Vec::with_capacity(by_group.len());
    for (key, candidates) in by_group {
        let card_limit = CardLimit {
            model: key.gpu_model,
            least_grade: None,
        };
        groups.push(Group::new(candidates, card_limit, nodes, request));
    }
    // The first of equally good groups is chosen, so this breaks ties at random.
    rng.shuffle(&mut groups);

    match group::place_in_best(&mut groups, nodes, gpus.cards(), request, &mut rng) {
        Some(best) => Ok(Selection {
            chosen: groups.swap_remove(best),
            other_groups: groups,
            rejected,
            gpus,
        }),
        // A refusal has a reason for every node, so those that were passed over are looked at.
        None if reasons == Reasons::NotWanted && weight::can_rule_out(request) => {
            select(nodes, request, Reasons::Wanted)
        }
        None => Err(refusal::no_fit(nodes, request, &groups, rejected)),
    }
}
