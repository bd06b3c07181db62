//! What a tournament has shown in the end.

use std::collections::BTreeSet;

use rollcall_schemas::model::LinkFigures;

use super::standard::{like_nodes, majority};
use super::standings::{Bottleneck, FAULTS_OF_TESTS, Standings};
use super::test::{Fault, Pair, Port, Test};
use crate::transfer::{Figures, LOSSY_FROM, SLOW_UNDER};

#[derive(Debug, Clone, PartialEq)]
pub struct Conclusion {
    /// For each node, the faults that are its own.
    pub faults: Vec<Vec<Fault>>,
    /// For each node, its figures, unless no test has told them from its partners'.
    pub figures: Vec<Option<LinkFigures>>,
    /// For each node, the rate that its like nodes or its port lead one to expect.
    pub expected_bytes_per_s: Vec<f64>,
    pub unattributed: Vec<Unattributed>,
    pub bottleneck: Option<Bottleneck>,
    /// The nodes that have shown no fault, but were tested only behind the bottleneck.
    pub unchecked: Vec<usize>,
    /// The ports on which even the good nodes get far less than is advertised, with what they get in
    /// bytes a second.
    pub weak_ports: Vec<(Port, f64)>,
}

/// A fault that is confirmed, and cannot be pinned on a node.
#[derive(Debug, Clone, PartialEq)]
pub struct Unattributed {
    pub fault: Fault,
    /// The pairs that show it.
    pub pairs: Vec<Pair>,
    /// Whether all those nodes are good with other partners, so that the fault lies between them.
    pub is_on_the_way: bool,
}

impl Conclusion {
    pub(super) fn of(ports: &[Port], standings: &Standings<'_>) -> Self {
        let nodes = 0..ports.len();
        let faults: Vec<_> = nodes
            .clone()
            .map(|node| standings.own_faults(node))
            .collect();
        let is_unchecked =
            |node: &usize| standings.bottleneck.is_some() && standings.is_unchecked(*node);
        let mut conclusion = Self {
            unchecked: nodes.clone().filter(is_unchecked).collect(),
            figures: nodes
                .map(|node| figures_of(node, &faults[node], standings))
                .collect(),
            unattributed: unattributed(standings, &faults),
            faults,
            expected_bytes_per_s: standings.expected.clone(),
            bottleneck: standings.bottleneck,
            weak_ports: Vec::new(),
        };
        for (port, nodes) in like_nodes(ports) {
            conclusion.compare_mtus(&nodes, standings);
            let rate = standings.expected[nodes[0]];
            let is_weak = port
                .promised_rate()
                .is_some_and(|promised| rate < promised * SLOW_UNDER);
            if is_weak && nodes.len() > 2 && rate > 0.0 && standings.bottleneck.is_none() {
                conclusion.weak_ports.push((port.clone(), rate));
            }
        }
        conclusion
    }

    /// A node's MTU is read from its kernel, so it needs no test to confirm it.
    fn compare_mtus(&mut self, like_nodes: &[usize], standings: &Standings<'_>) {
        let known = like_nodes
            .iter()
            .filter_map(|node| Some((*node, own_mtu(*node, standings)?)));
        let (nodes, mtus): (Vec<usize>, Vec<u32>) = known.unzip();
        let Some(usual) = majority(&mtus) else {
            let unlike = nodes.iter().zip(&mtus).filter(|(_, mtu)| **mtu != mtus[0]);
            let pairs: Vec<Pair> = unlike.map(|(node, _)| [nodes[0], *node]).collect();
            if !pairs.is_empty() {
                self.unattributed.push(Unattributed {
                    fault: Fault::OddMtu,
                    pairs,
                    is_on_the_way: false,
                });
            }
            return;
        };
        for (node, mtu) in nodes.into_iter().zip(mtus) {
            if mtu != usual
                && let Some(figures) = &mut self.figures[node]
                && !self.faults[node].contains(&Fault::BlackHole)
            {
                figures.expected_mtu = usual;
                self.faults[node].push(Fault::OddMtu);
            }
        }
    }
}

/// A router may have lowered the MTU of one route, so the highest is the interface's.
fn own_mtu(node: usize, standings: &Standings<'_>) -> Option<u32> {
    let sent = standings
        .tests_of(node)
        .filter_map(|test| test.sent_by(node));
    sent.map(|figures| figures.senders_mtu).max()
}

fn figures_of(node: usize, faults: &[Fault], standings: &Standings<'_>) -> Option<LinkFigures> {
    let tests: Vec<&Test> = if faults.is_empty() {
        let tests = standings.tests_of(node);
        tests.filter(|test| standings.clears(test, node)).collect()
    } else {
        standings.tests_with_good_partners(node).collect()
    };
    let rate = |figures: &Figures| figures.bytes_per_s;
    let sent = tests.iter().filter_map(|test| test.sent_by(node));
    let received = tests.iter().filter_map(|test| test.received_by(node));
    let send_bytes_per_s = sent.map(rate).reduce(f64::max)?;
    let receive_bytes_per_s = received.map(rate).reduce(f64::max)?;
    let least_rate = send_bytes_per_s.min(receive_bytes_per_s);
    let both_ways = || tests.iter().flat_map(|test| test.figures());

    let mut expected_bytes_per_s = standings.expected[node];
    if !faults.contains(&Fault::Slow) && least_rate < expected_bytes_per_s * SLOW_UNDER {
        expected_bytes_per_s = least_rate;
    }
    let losses = both_ways().map(|figures| figures.loss);
    let loss = if faults.contains(&Fault::Loss) {
        let losses: Vec<f64> = losses.filter(|loss| *loss >= LOSSY_FROM).collect();
        losses.iter().sum::<f64>() / losses.len() as f64
    } else {
        losses.filter(|loss| *loss < LOSSY_FROM).fold(0.0, f64::max)
    };
    let own_mtu = own_mtu(node, standings)?;
    let black_holes = both_ways().filter(|figures| figures.is_black_hole);
    let carried_mtu = black_holes.map(|figures| figures.path_mtu).max();
    Some(LinkFigures {
        send_bytes_per_s,
        receive_bytes_per_s,
        expected_bytes_per_s,
        latency_us: both_ways()
            .map(|figures| figures.latency_us)
            .reduce(f64::min)?,
        loss,
        mtu: carried_mtu
            .filter(|_| faults.contains(&Fault::BlackHole))
            .unwrap_or(own_mtu),
        expected_mtu: own_mtu,
    })
}

fn unattributed(standings: &Standings<'_>, own_faults: &[Vec<Fault>]) -> Vec<Unattributed> {
    let mut found = Vec::new();
    for fault in FAULTS_OF_TESTS {
        let is_unexplained = |test: &&Test| {
            standings.shows(test, fault)
                && test.pair.iter().all(|node| own_faults[*node].is_empty())
        };
        let (mut on_the_way, of_either): (Vec<&Test>, Vec<&Test>) = standings
            .tests
            .iter()
            .filter(is_unexplained)
            .partition(|test| standings.are_both_good(test));

        let is_seen_again = |node: &usize| {
            let sightings = standings.tests_of(*node).filter(is_unexplained);
            !standings.is_good(*node) && sightings.count() >= 2
        };
        if of_either
            .iter()
            .any(|test| test.pair.iter().any(is_seen_again))
        {
            found.push(Unattributed {
                fault,
                pairs: distinct_pairs(of_either),
                is_on_the_way: false,
            });
        }
        if on_the_way
            .iter()
            .any(|test| standings.is_fault_of_way(test, fault))
        {
            // A slow uplink is a bottleneck too, which must not excuse the other pairs that cross it.
            let held_back = standings.tests.iter().filter(|test| {
                fault == Fault::Slow
                    && standings.are_both_good(test)
                    && standings.is_under_expected(test)
            });
            on_the_way.extend(held_back);
            found.push(Unattributed {
                fault,
                pairs: distinct_pairs(on_the_way),
                is_on_the_way: true,
            });
        }
    }
    found
}

fn distinct_pairs(tests: Vec<&Test>) -> Vec<Pair> {
    let in_order = |[one, other]: Pair| [one.min(other), one.max(other)];
    let pairs: BTreeSet<Pair> = tests.iter().map(|test| in_order(test.pair)).collect();
    pairs.into_iter().collect()
}
