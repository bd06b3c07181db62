//! What is expected of each node's link: by its like nodes, and by what its port advertises.

use std::collections::BTreeMap;

use super::test::{Port, Test};

/// Fewer nodes than this are no standard for each other, since all their tests share a node.
const FEWEST_LIKE_NODES: usize = 3;
/// One TCP stream does not fill a faster port than this.
const FASTEST_FILLED_MBIT: u64 = 10_000;
/// A sound host gets at least this share of what its port advertises.
const SHARE_OF_ADVERTISED: f64 = 0.7;

impl Port {
    /// The bytes a second that one stream should get at least, if the port tells its speed.
    pub(super) fn promised_rate(&self) -> Option<f64> {
        let mbit = self.speed_mbit?.min(FASTEST_FILLED_MBIT);
        Some(mbit as f64 * 125_000.0 * SHARE_OF_ADVERTISED)
    }
}

/// The indices of the nodes that have each port.
pub(super) fn like_nodes(ports: &[Port]) -> BTreeMap<&Port, Vec<usize>> {
    let mut by_port = BTreeMap::<&Port, Vec<usize>>::new();
    for (node, port) in ports.iter().enumerate() {
        by_port.entry(port).or_default().push(node);
    }
    by_port
}

/// For each node, the bytes a second that are expected of it in either direction.
pub(super) fn expected_rates(ports: &[Port], tests: &[Test]) -> Vec<f64> {
    let mut best_sent = vec![None::<f64>; ports.len()];
    for test in tests {
        for node in test.pair {
            if let Some(sent) = test.sent_by(node) {
                best_sent[node] = Some(sent.bytes_per_s.max(best_sent[node].unwrap_or(0.0)));
            }
        }
    }
    let classes = like_nodes(ports);
    let usual_rate =
        |nodes: &[usize]| upper_quartile(nodes.iter().filter_map(|node| best_sent[*node]));
    // A rare port is tested against the common ones, and can show no more than they do.
    let common = classes
        .values()
        .filter(|nodes| nodes.len() >= FEWEST_LIKE_NODES);
    let best_common_rate = common.map(|nodes| usual_rate(nodes)).reduce(f64::max);

    let mut expected = vec![0.0; ports.len()];
    for (port, nodes) in &classes {
        let promised = port.promised_rate().unwrap_or(0.0);
        let promised = promised.min(best_common_rate.unwrap_or(f64::INFINITY));
        let rate = match nodes.len() {
            FEWEST_LIKE_NODES.. => usual_rate(nodes),
            2 => usual_rate(nodes).max(promised),
            _ => promised,
        };
        for node in nodes {
            expected[*node] = rate;
        }
    }

    // The one node with the fastest port has no partner with which to show that.
    let mut sorted = expected.clone();
    sorted.sort_by(f64::total_cmp);
    let second_highest = sorted.iter().rev().nth(1).copied().unwrap_or(0.0);
    for rate in &mut expected {
        *rate = rate.min(second_highest);
    }
    expected
}

/// A bad node slows its partner too, so more than half of the first figures may be low.
fn upper_quartile(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() * 3 / 4).copied().unwrap_or(0.0)
}

/// The value that more than half of `values` have.
pub(super) fn majority(values: &[u32]) -> Option<u32> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    let middle = *sorted.get(sorted.len() / 2)?;
    let count = sorted.iter().filter(|value| **value == middle).count();
    (count * 2 > sorted.len()).then_some(middle)
}
