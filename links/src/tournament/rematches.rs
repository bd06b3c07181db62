//! Gives a good node a faster partner, if its last one may have held it back.
//!
//! A test shows only the lesser of what the sender can send and the receiver can take. So a partner
//! that is a little slow, and no finding, would lower the node's figures too.

use std::collections::BTreeSet;

use super::pairing::nearest;
use super::standard::like_nodes;
use super::standings::{Proven, Standings};
use super::test::{Pair, Port};

/// A partner counts as faster from this ratio. Below it, a map would take the two for equal.
const FASTER_FROM: f64 = 1.08;

impl Proven {
    fn takes_more_than(self, sender: Self) -> bool {
        self.receive > sender.send * FASTER_FROM
    }

    fn sends_more_than(self, receiver: Self) -> bool {
        self.send > receiver.receive * FASTER_FROM
    }
}

/// Pairs of good like nodes, among those for which `is_free` holds.
pub(super) fn pairs(
    standings: &Standings<'_>,
    ports: &[Port],
    is_free: impl Fn(usize) -> bool,
) -> Vec<Pair> {
    let nodes = 0..ports.len();
    let proven: Vec<Proven> = nodes.map(|node| standings.proven(node)).collect();

    let mut pairs = Vec::new();
    for mut nodes in like_nodes(ports).into_values() {
        nodes.retain(|node| standings.is_good(*node) && is_free(*node));
        let mut free = BTreeSet::from_iter(nodes.iter().copied());
        for node in nodes {
            if free.contains(&node)
                && let Some(partner) = faster_partner(node, &free, &proven, standings)
            {
                free.remove(&node);
                free.remove(&partner);
                pairs.push([node, partner]);
            }
        }
    }
    pairs
}

/// The nearest free node that is faster in a direction in which `node` has met no faster one.
fn faster_partner(
    node: usize,
    free: &BTreeSet<usize>,
    proven: &[Proven],
    standings: &Standings<'_>,
) -> Option<usize> {
    let own = proven[node];
    let met = || {
        standings
            .tests_of(node)
            .map(|test| proven[test.partner_of(node)])
    };
    let is_send_settled = met().any(|partner| partner.takes_more_than(own));
    let is_receive_settled = met().any(|partner| partner.sends_more_than(own));
    nearest(node, free, |partner| {
        !is_send_settled && proven[partner].takes_more_than(own)
            || !is_receive_settled && proven[partner].sends_more_than(own)
    })
}
