//! Gives the ranks on one node their cores and GPUs.

use std::cmp::Reverse;

use rollcall_schemas::model::{GpuUse, Node};

use crate::fit::cores;
use crate::gpu::choice::{self, Need};
use crate::gpu::{Card, CardLimit};
use crate::nodes::Nodes;
use crate::placement::{Assignment, cuda_index};
use crate::policy::Candidate;
use crate::request::Request;

/// One node's part of a job, without its share.
pub(super) struct Part {
    pub(super) assignment: Assignment,
    /// The sum of the speeds of its GPUs, if it has some and all are known.
    pub(super) gpu_speed: Option<f64>,
}

/// `cards` are the free cards of the whole cluster.
pub(super) fn part(
    nodes: Nodes<'_>,
    request: &Request,
    candidate: &Candidate,
    cards: &[Card],
    limit: CardLimit,
) -> Part {
    let node = nodes.get(candidate.node_index);
    let mut assignment = Assignment {
        name: node.name.clone(),
        slots: candidate.ranks,
        gpus: Vec::new(),
        gpu_indices: Vec::new(),
        share: 0.0,
        room: candidate.room,
        core_ids: Vec::new(),
        core_indices: Vec::new(),
        node_index: candidate.node_index,
        node: nodes.copy(candidate.node_index),
    };

    let mut gpu_speed = None;
    let mut numa_nodes_of_gpus = vec![None; candidate.ranks as usize];
    if request.gpus > 0 {
        let need = Need {
            ranks: candidate.ranks,
            gpus_per_rank: request.gpus,
        };
        let chosen = choose_gpus(node, candidate.cards_in(cards), limit, need);
        name_gpus(&mut assignment, &chosen, request);
        let first_cards = chosen.iter().step_by(request.gpus as usize);
        for (numa_node, card) in numa_nodes_of_gpus.iter_mut().zip(first_cards) {
            *numa_node = card.numa_node;
        }
        gpu_speed = total_speed(chosen);
    }

    let cores = cores::choose(node, request, &numa_nodes_of_gpus);
    assignment.core_ids = cores.iter().map(|core| core.id).collect();
    assignment.core_indices = cores.iter().map(|core| core.index).collect();
    Part {
        assignment,
        gpu_speed,
    }
}

/// Among cards that are equal in all else, the one with the most free memory is taken.
fn choose_gpus(node: &Node, cards: &[Card], limit: CardLimit, need: Need) -> Vec<Card> {
    let gpus: Vec<GpuUse<'_>> = node.gpu_uses().collect();
    let mut cards = cards.to_vec();
    cards.sort_by_key(|card| {
        let gpu = gpus[card.position as usize];
        (Reverse(gpu.free_bytes()), gpu.card.index, &gpu.card.uuid)
    });
    choice::choose(&cards, limit, need)
}

fn name_gpus(assignment: &mut Assignment, chosen: &[Card], request: &Request) {
    let node = &assignment.node;
    let Some(capability) = &node.capability else {
        return;
    };
    for card in chosen {
        let gpu = &capability.gpus[card.position as usize];
        assignment.gpus.extend(gpu.uuid.clone());
        if request.gpu_indices {
            assignment.gpu_indices.extend(cuda_index(node, gpu));
        }
    }
}

/// A card that several ranks share counts once.
fn total_speed(mut cards: Vec<Card>) -> Option<f64> {
    cards.sort_unstable_by_key(|card| card.position);
    cards.dedup_by_key(|card| card.position);
    cards.iter().map(|card| card.grade.speed()).sum()
}
