//! Writes down the outcome of mapping as a [`Placement`].

use super::assignment::{self, Part};
use super::candidates::{Causes, Reasons};
use super::group::Group;
use crate::gpu::FreeGpus;
use crate::nodes::Nodes;
use crate::placement::{Cause, Placement, Rejection};
use crate::policy::Candidate;
use crate::request::Request;

/// What has become of every node, for a request that fits.
pub(super) struct Selection<'a> {
    pub(super) chosen: Group,
    pub(super) other_groups: Vec<Group>,
    pub(super) rejected: Causes,
    pub(super) gpus: FreeGpus<'a>,
}

pub(super) fn placement(
    nodes: Nodes<'_>,
    request: &Request,
    selection: Selection<'_>,
    reasons: Reasons,
) -> Placement {
    let mut used: Vec<&Candidate> = selection.chosen.used().collect();
    used.sort_unstable_by_key(|candidate| candidate.node_index);
    let cards = selection.gpus.cards();
    let limit = selection.chosen.card_limit;
    let parts: Vec<Part> = used
        .iter()
        .map(|candidate| assignment::part(nodes, request, candidate, cards, limit))
        .collect();

    let goes_by_gpus = request.goes_by_gpu_speed();
    let gpu_speed = |part: &Part| part.gpu_speed.filter(|_| goes_by_gpus);
    let gpu_speeds: Option<Vec<f64>> = parts.iter().map(gpu_speed).collect();
    let core_speeds: Option<Vec<f64>> =
        used.iter().map(|candidate| core_speed(candidate)).collect();
    let unmeasured = gpu_speeds.is_none() && core_speeds.is_none();
    let unmeasured_gpus = goes_by_gpus && gpu_speeds.is_none();
    let weights = gpu_speeds.or(core_speeds).unwrap_or_else(|| {
        used.iter()
            .map(|candidate| candidate.ranks.into())
            .collect()
    });
    let total_weight: f64 = weights.iter().sum();
    let mut assignments = Vec::with_capacity(parts.len());
    for (mut part, weight) in parts.into_iter().zip(weights) {
        part.assignment.share = weight / total_weight;
        assignments.push(part.assignment);
    }

    let mut spare = Vec::new();
    let mut rejected = Vec::new();
    if reasons == Reasons::Wanted {
        spare = spare_nodes(nodes, request, &selection, &used);
        rejected = rejections(nodes, selection.rejected);
    }
    Placement {
        nodes: assignments,
        spare,
        rejected,
        unmeasured,
        unmeasured_gpus,
        cores_per_rank: request.cores,
        bytes_per_rank: request.memory.map(|memory| memory.0),
        bytes_per_gpu: request.gpu_memory.map(|memory| memory.0),
        ranks_per_gpu: request.ranks_per_gpu,
        network: request.network.clone(),
    }
}

/// The speed of all the node's ranks together, by its cores or its link.
fn core_speed(candidate: &Candidate) -> Option<f64> {
    Some(f64::from(candidate.ranks) * candidate.speed?.per_rank(candidate.ranks))
}

/// The nodes that have room, and are not among the `used`, which are in the cluster's order.
fn spare_nodes(
    nodes: Nodes<'_>,
    request: &Request,
    selection: &Selection<'_>,
    used: &[&Candidate],
) -> Vec<Rejection> {
    let other_group = match request.within {
        Some(_) => Cause::OtherGroup,
        None => Cause::OtherGpuModel,
    };
    // A node with several models of GPUs may be in the chosen group and in others too.
    let is_unused = |candidate: &&Candidate| {
        let found = used.binary_search_by_key(&candidate.node_index, |used| used.node_index);
        found.is_err()
    };
    let in_other_groups = selection
        .other_groups
        .iter()
        .flat_map(|group| &group.candidates)
        .filter(is_unused)
        .map(|candidate| (candidate.node_index, other_group.clone()));
    let passed_over = selection
        .chosen
        .candidates
        .iter()
        .filter(|candidate| candidate.ranks == 0)
        .map(|candidate| (candidate.node_index, why_passed_over(candidate, selection)));
    let groups = selection.other_groups.iter().chain([&selection.chosen]);
    let suspects = groups
        .flat_map(|group| &group.suspects.passed_over)
        .filter(|index| {
            used.binary_search_by_key(*index, |used| used.node_index)
                .is_err()
        })
        .filter_map(|&index| {
            let finding = nodes.get(index).suspicion()?;
            Some((index, Cause::Suspect(finding.kind.as_str().into())))
        });
    rejections(nodes, in_other_groups.chain(suspects).chain(passed_over))
}

fn why_passed_over(candidate: &Candidate, selection: &Selection<'_>) -> Cause {
    if !candidate.is_too_slow || candidate.room == 0 {
        return Cause::NotNeeded;
    }
    // A rank may need several cards, so the best of all may be good enough.
    let limit = selection.chosen.card_limit;
    let cards = candidate.cards_in(selection.gpus.cards()).iter();
    let too_slow = cards.filter(|card| Some(card.grade) < limit.least_grade);
    match too_slow.max_by_key(|card| card.grade) {
        Some(card) => Cause::WorseGpus {
            model: card.model.map(|model| selection.gpus.model_name(model)),
            is_measured: card.grade.speed().is_some(),
        },
        None => Cause::Slower,
    }
}

/// Gives each cause its node's name, and puts them into the cluster's order. Of two causes for
/// one node, the later holds.
pub(super) fn rejections(
    nodes: Nodes<'_>,
    causes: impl IntoIterator<Item = (usize, Cause)>,
) -> Vec<Rejection> {
    // The candidates have been shuffled, and this is quicker than sorting them.
    let mut by_node_index: Vec<Option<Cause>> = Vec::new();
    by_node_index.resize_with(nodes.len(), || None);
    for (node_index, cause) in causes {
        by_node_index[node_index] = Some(cause);
    }

    let mut rejections = Vec::new();
    for (node, cause) in nodes.iter().zip(by_node_index) {
        if let Some(cause) = cause {
            let name = node.name.clone();
            rejections.push(Rejection { name, cause });
        }
    }
    rejections
}
