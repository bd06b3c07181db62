//! The answer to a request.

use std::fmt;

use rollcall_schemas::model::{Cluster, Node};
use rollcall_schemas::text::counted;
use serde::Serialize;

use crate::offer;
use crate::policy::{Candidate, fastest};
use crate::rejection::{Cause, Rejection};
use crate::request::Request;

/// The benchmark that stands for a core's speed.
const SPEED: &str = "flops.core";

/// Where a job's ranks go. Every node of the cluster is in one of the three lists, in the cluster's order.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The nodes that get ranks.
    pub nodes: Vec<Assignment>,
    /// The nodes that cannot take one.
    pub rejected: Vec<Rejection>,
    /// The nodes that could, and were not chosen.
    pub spare: Vec<Rejection>,
}

/// One node's part of a job.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Assignment {
    /// The node's name.
    pub name: String,
    /// How many ranks it gets.
    pub slots: u32,
    /// The UUIDs of the GPUs that its ranks get.
    pub gpus: Vec<String>,
    /// Its part of the job's total speed, from 0 to 1. Unless every chosen node is measured, its part of the
    /// ranks.
    pub share: f64,
    /// How many ranks it had room for.
    pub room: u32,
}

/// The request does not fit.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct NoFit {
    /// The fewest ranks that would do.
    pub asked: u32,
    /// The ranks for which there is room now.
    pub room: u64,
    /// The ranks for which there would be room with every node up and idle, if every node's capability is
    /// known.
    pub room_at_best: Option<u64>,
    /// Every node, with its reason.
    pub rejected: Vec<Rejection>,
}

impl NoFit {
    /// Whether waiting cannot help.
    pub fn is_never(&self) -> bool {
        self.room_at_best.is_some_and(|room| room < self.asked.into())
    }
}

impl fmt::Display for NoFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let asked = counted(self.asked.into(), "rank");
        match self.room_at_best.filter(|_| self.is_never()) {
            Some(room) => write!(f, "{asked} can never fit: even idle, these nodes have room for {room}"),
            None => write!(f, "{asked} cannot be placed now: there is room for {}", self.room),
        }
    }
}

/// Places the request's ranks on nodes that are `up` and have room for them.
pub fn map(cluster: &Cluster, request: &Request) -> Result<Placement, NoFit> {
    let offers: Vec<_> = cluster.nodes.iter().map(|node| offer::now(node, request)).collect();
    let room: u64 = offers.iter().flatten().map(|room| u64::from(*room)).sum();
    if room < request.min_ranks.into() {
        let reason = |(node, offer): (&Node, Result<u32, Cause>)| {
            rejection(node, offer.map_or_else(|cause| cause, |ranks| Cause::NotEnough { ranks }))
        };
        let rejected = cluster.nodes.iter().zip(offers).map(reason).collect();
        return Err(NoFit {
            asked: request.min_ranks,
            room,
            room_at_best: room_at_best(cluster, request),
            rejected,
        });
    }

    let (mut candidates, mut rejected) = (Vec::new(), Vec::new());
    for (index, (node, offer)) in cluster.nodes.iter().zip(offers).enumerate() {
        match offer {
            Ok(room) => candidates.push(Candidate { node: index, room, speed: speed(node), ranks: 0 }),
            Err(cause) => rejected.push(rejection(node, cause)),
        }
    }
    let ranks = room.min(request.max_ranks.into()) as u32;
    let least_speed = fastest::place(&mut candidates, ranks, &mut fastrand::Rng::with_seed(request.seed));
    candidates.sort_unstable_by_key(|candidate| candidate.node);
    let (chosen, others): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|candidate| candidate.ranks > 0);
    let spare = others.iter().map(|other| {
        let cause = if other.speed.unwrap_or(0.0) < least_speed { Cause::Slower } else { Cause::NotNeeded };
        rejection(&cluster.nodes[other.node], cause)
    });
    Ok(Placement { nodes: assignments(cluster, &chosen), rejected, spare: spare.collect() })
}

fn rejection(node: &Node, cause: Cause) -> Rejection {
    Rejection { name: node.name.clone(), cause }
}

/// The upper bound keeps sums of speeds finite, whatever a node says.
fn speed(node: &Node) -> Option<f64> {
    node.capability.as_ref()?.benchmark(SPEED).filter(|speed| *speed > 0.0 && *speed < 1e100)
}

fn room_at_best(cluster: &Cluster, request: &Request) -> Option<u64> {
    let room = |node| match offer::at_best(node, request) {
        Ok(ranks) => Some(u64::from(ranks)),
        Err(Cause::Unreported(..) | Cause::NotAdmitted(None)) => None,
        Err(_) => Some(0),
    };
    cluster.nodes.iter().map(room).sum()
}

fn assignments(cluster: &Cluster, chosen: &[Candidate]) -> Vec<Assignment> {
    let all_measured = chosen.iter().all(|candidate| candidate.speed.is_some());
    let weight = |candidate: &Candidate| {
        f64::from(candidate.ranks) * candidate.speed.filter(|_| all_measured).unwrap_or(1.0)
    };
    let total: f64 = chosen.iter().map(weight).sum();
    let assignment = |candidate: &Candidate| Assignment {
        name: cluster.nodes[candidate.node].name.clone(),
        slots: candidate.ranks,
        gpus: Vec::new(),
        share: weight(candidate) / total,
        room: candidate.room,
    };
    chosen.iter().map(assignment).collect()
}
