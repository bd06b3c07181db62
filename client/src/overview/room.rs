//! How much a job could get of a node, and of all nodes together.

use std::collections::BTreeMap;

use rollcall_schemas::model::{Cluster, Node, NodeState};
use serde::Serialize;

use super::card_state::{CardState, why_cards_are_unlisted};
use crate::slurm::Unallocated;

/// How much of something is free, and how much there is. It is never more free than there is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Amount {
    pub free: f64,
    pub total: f64,
}

impl Amount {
    fn new(free: f64, total: f64) -> Self {
        Self {
            free: free.min(total),
            total,
        }
    }
}

/// What is free for a job: idle, not claimed, not allocated by Slurm, and on a node that is up.
/// An amount is `None` if it is unknown, or if there is none of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Room {
    pub cores: Option<Amount>,
    pub bytes: Option<Amount>,
    /// The GPUs whose state is known.
    pub gpus: Option<Amount>,
    /// How many more GPUs there are.
    pub unknown_gpus: usize,
    /// How many nodes have failed to list their GPUs, and so may have more still.
    pub nodes_with_unlisted_gpus: usize,
}

impl Room {
    pub fn of(node: &Node) -> Self {
        let mut room = Self::default();
        let Some(capability) = node.capability.as_ref() else {
            return room;
        };
        if node.state != NodeState::Up {
            return room;
        }

        let unallocated = Unallocated::of(node).unwrap_or(Unallocated::ALL);
        if let Some((free, total)) = node.free_cores().zip(capability.usable_cores()) {
            room.cores = Some(Amount::new(free.min(unallocated.cores), total.into()));
        }
        if let Some((free, total)) = node.free_bytes().zip(capability.usable_bytes()) {
            room.bytes = Some(Amount::new(
                free.min(unallocated.bytes) as f64,
                total as f64,
            ));
        }
        for gpu in node.gpu_uses() {
            match CardState::of(node, gpu) {
                CardState::Unknown => room.unknown_gpus += 1,
                CardState::Free => add(&mut room.gpus, Some(Amount::new(1.0, 1.0))),
                _ => add(&mut room.gpus, Some(Amount::new(0.0, 1.0))),
            }
        }
        room.nodes_with_unlisted_gpus = why_cards_are_unlisted(node).is_some().into();
        room
    }
}

fn add(sum: &mut Option<Amount>, more: Option<Amount>) {
    if let Some(more) = more {
        let sum = sum.get_or_insert_default();
        sum.free += more.free;
        sum.total += more.total;
    }
}

/// The summary of a cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Totals {
    pub nodes: usize,
    /// How many nodes are in each state that occurs.
    pub states: BTreeMap<NodeState, usize>,
    /// The sums over the nodes that are up.
    pub room: Room,
}

impl Totals {
    pub fn of(cluster: &Cluster) -> Self {
        let mut totals = Self {
            nodes: cluster.nodes.len(),
            ..Self::default()
        };
        for node in &cluster.nodes {
            *totals.states.entry(node.state).or_default() += 1;
            let room = Room::of(node);
            add(&mut totals.room.cores, room.cores);
            add(&mut totals.room.bytes, room.bytes);
            add(&mut totals.room.gpus, room.gpus);
            totals.room.unknown_gpus += room.unknown_gpus;
            totals.room.nodes_with_unlisted_gpus += room.nodes_with_unlisted_gpus;
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node of four idle cores and two cards, of which only the first has been read.
    fn node(state: &str, more: &str) -> String {
        format!(
            "<node name='n' state='{state}'>
               <capability><cpu usable_cores='4'/><gpu uuid='a'/><gpu uuid='b'/></capability>
               <availability><cpu free_cores='4'/><gpu uuid='a' processes='0'/></availability>
               {more}
             </node>"
        )
    }

    #[test]
    fn only_what_a_job_could_get_is_free() {
        let held_by_slurm = "<slurm cpus='8' allocated_cpus='6' allocated_gpus='1'/>";
        let nodes = [
            node("up", ""),
            node("unready", ""),
            node("up", held_by_slurm),
        ];
        let xml = format!("<cluster>{}</cluster>", nodes.concat());

        let totals = Totals::of(&Cluster::from_xml(xml.as_bytes()).unwrap());
        assert_eq!(totals.states[&NodeState::Up], 2);
        assert_eq!(totals.room.cores, Some(Amount::new(5.0, 8.0)));
        assert_eq!(totals.room.gpus, Some(Amount::new(1.0, 2.0)));
        assert_eq!(totals.room.unknown_gpus, 2);
        assert_eq!(totals.room.bytes, None);
    }
}
