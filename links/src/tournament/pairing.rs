//! The ways to choose the pairs of a round. No node is in two pairs of one round.

use std::collections::{BTreeMap, BTreeSet};

use super::standard::like_nodes;
use super::standings::{Standings, are_many};
use super::test::{Fault, Pair, Port, Test};

/// A node that neither passes nor repeats a fault is given up after so many tests with good partners.
const MOST_FAILURES: usize = 4;

/// Pairs each node with its neighbour among its like nodes, which is likely on the same switch. Those
/// that are left over are paired with each other.
pub(super) fn neighbours(ports: &[Port]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut left_over = Vec::new();
    for nodes in like_nodes(ports).values() {
        let (whole_pairs, rest) = nodes.as_chunks();
        pairs.extend(whole_pairs);
        left_over.extend(rest);
    }
    pairs.extend(left_over.as_chunks().0);
    pairs
}

/// The rounds in which each of `count` nodes meets each other once.
pub(super) fn round_robin(count: usize) -> Vec<Vec<Pair>> {
    // One seat stays while the others turn. With an odd count, its opponent pauses.
    let turning = count - 1 + count % 2;
    let mut rounds = Vec::new();
    for round in 0..turning {
        let mut pairs = Vec::new();
        if turning < count {
            pairs.push([round, turning]);
        }
        for step in 1..=turning / 2 {
            pairs.push([(round + step) % turning, (round + turning - step) % turning]);
        }
        rounds.push(pairs);
    }
    rounds
}

/// The pair to test alone first: the slowest. If that is fast alone, or even a usual one is much
/// faster, the pairs share a bottleneck.
pub(super) fn slowest(standings: &Standings<'_>) -> Option<Pair> {
    let tests = by_share(standings);
    // Between two good nodes, only the way can be slow.
    let of_good_nodes = tests
        .iter()
        .find(|test| standings.is_under_expected(test) && standings.are_both_good(test));
    Some(of_good_nodes.or(tests.first())?.pair)
}

/// The pair to test alone next, if the `slowest` was slow alone too and does not explain the others.
pub(super) fn typical_of_slow(standings: &Standings<'_>, slowest: Pair) -> Option<Pair> {
    let mut tests = by_share(standings);
    let all = tests.len();
    tests.retain(|test| {
        standings.is_under_expected(test) && !test.pair.iter().any(|node| slowest.contains(node))
    });
    let is_unexplained = standings.bottleneck.is_none() && are_many(tests.len() + 1, all);
    tests
        .get(tests.len() / 2)
        .map(|test| test.pair)
        .filter(|_| is_unexplained)
}

/// The pair to test alone, if later rounds have raised what is expected above what most pairs of the
/// first round had. A bad node in the slowest pair may have hidden a bottleneck until then.
pub(super) fn witness_of_bottleneck(standings: &Standings<'_>) -> Option<Pair> {
    let mut tests = by_share(standings);
    tests.retain(|test| test.round == 1);
    let all = tests.len();
    tests.retain(|test| standings.is_under_expected(test));
    let fastest = tests.last().filter(|_| tests.len() * 2 > all)?;
    let was_alone = standings.tests_like(fastest).any(|test| test.is_alone);
    (standings.bottleneck.is_none() && !was_alone).then_some(fastest.pair)
}

/// The tests that ran beside others, from the slowest.
fn by_share<'a>(standings: &Standings<'a>) -> Vec<&'a Test> {
    let share = |test: &Test| standings.share_of_expected(test).unwrap_or(1.0);
    let measured = standings
        .tests
        .iter()
        .filter(|test| test.least_rate().is_some());
    let mut tests: Vec<&Test> = measured.filter(|test| !test.is_alone).collect();
    tests.sort_by(|one, other| share(one).total_cmp(&share(other)));
    tests
}

/// Tries each doubtful node against a good one that it has not met, and repeats each test that has
/// shown a fault between two good nodes. `is_present` says which nodes can still be tested.
pub(super) fn trials(standings: &Standings<'_>, ports: &[Port], is_present: &[bool]) -> Vec<Pair> {
    let failures = |node| {
        let tests = standings.tests_with_good_partners(node);
        tests.filter(|test| !standings.is_clean(test)).count()
    };
    let mut free_good = BTreeMap::<&Port, BTreeSet<usize>>::new();
    let mut doubtful = Vec::new();
    for node in (0..ports.len()).filter(|node| is_present[*node]) {
        if standings.is_good(node) {
            free_good.entry(&ports[node]).or_default().insert(node);
        } else if standings.own_faults(node).is_empty() && failures(node) < MOST_FAILURES {
            doubtful.push(node);
        }
    }
    // Where good nodes are scarce, all take turns.
    doubtful.sort_by_key(|node| standings.tests_with_good_partners(*node).count());

    // All good nodes may lie beyond a slow uplink, and other doubtful ones on this side of it.
    let is_cut_off = |node: &usize| {
        let tests = standings.tests_of(*node);
        tests.filter(|test| standings.has_slow_way(test)).count() >= 2
    };
    let cut_off = doubtful.iter().copied().filter(is_cut_off);
    let mut pairs = among_themselves(cut_off.collect(), standings);
    let paired = BTreeSet::from_iter(pairs.concat());
    doubtful.retain(|node| !paired.contains(node));

    let mut without_partner = Vec::new();
    for node in doubtful {
        match take_partner(node, standings, ports, &mut free_good) {
            Some(partner) => pairs.push([node, partner]),
            None => without_partner.push(node),
        }
    }
    pairs.extend(among_themselves(without_partner, standings));

    for test in standings
        .tests
        .iter()
        .filter(|test| needs_repeating(test, standings))
    {
        let is_free = |node: &usize| {
            free_good
                .get(&ports[*node])
                .is_some_and(|free| free.contains(node))
        };
        if test.pair.iter().all(is_free) {
            for node in test.pair {
                free_good.entry(&ports[node]).or_default().remove(&node);
            }
            pairs.push(test.pair);
        }
    }
    pairs
}

/// The one pair to test next behind a bottleneck, where two would slow each other. Nodes that have
/// failed come first, and then the slowest of the pairs that have run only beside others.
pub(super) fn next_alone(standings: &Standings<'_>, trials: &[Pair]) -> Option<Pair> {
    let is_unchecked = |node: &usize| standings.is_unchecked(*node);
    let is_of_failed = |pair: &Pair| !standings.is_good(pair[0]) && standings.has_failed(pair[0]);
    let mut crowded = by_share(standings).into_iter().map(|test| test.pair);

    let of_failed = trials.iter().copied().find(is_of_failed);
    of_failed
        .or_else(|| crowded.find(|pair| pair.iter().all(is_unchecked)))
        .or(trials.first().copied())
}

/// The nearest free good node that `node` has not met: a like node, or else one with the fastest port.
fn take_partner(
    node: usize,
    standings: &Standings<'_>,
    ports: &[Port],
    free_good: &mut BTreeMap<&Port, BTreeSet<usize>>,
) -> Option<usize> {
    let is_new = |partner: usize| meetings(standings, [node, partner]) == 0;
    let mut classes: Vec<_> = free_good.iter_mut().collect();
    classes.sort_by_key(|(port, _)| (**port == &ports[node], port.speed_mbit));
    for (_, free) in classes.into_iter().rev() {
        if let Some(partner) = nearest(node, free, is_new) {
            free.remove(&partner);
            return Some(partner);
        }
    }
    None
}

/// The node among `free` that is nearest to `node` in the list, and `suits` it.
pub(super) fn nearest(
    node: usize,
    free: &BTreeSet<usize>,
    suits: impl Fn(usize) -> bool,
) -> Option<usize> {
    let before = free.range(..node).rev().find(|other| suits(**other));
    let after = free.range(node + 1..).find(|other| suits(**other));
    let both = before.into_iter().chain(after).copied();
    both.min_by_key(|other| other.abs_diff(node))
}

/// Two sound nodes that each had a bad partner clear each other. A pair meets again only if its nodes
/// are the last two, to confirm what it has shown.
fn among_themselves(mut nodes: Vec<usize>, standings: &Standings<'_>) -> Vec<Pair> {
    let most_meetings = if nodes.len() == 2 { 2 } else { 1 };
    let mut pairs = Vec::new();
    while let Some(node) = nodes.pop() {
        let may_meet = |partner: &usize| meetings(standings, [node, *partner]) < most_meetings;
        if let Some(position) = nodes.iter().rposition(may_meet) {
            pairs.push([nodes.remove(position), node]);
        }
    }
    pairs
}

fn meetings(standings: &Standings<'_>, pair: Pair) -> usize {
    standings
        .tests_of(pair[0])
        .filter(|test| test.is_of(pair))
        .count()
}

/// Whether `test` is the only one of two good nodes, and has a fault that no other test has confirmed
/// yet. Slowness is confirmed by a test alone instead.
fn needs_repeating(test: &Test, standings: &Standings<'_>) -> bool {
    let is_confirmed = |fault| {
        let mut tests = standings.tests.iter();
        tests.any(|other| standings.is_fault_of_way(other, fault))
    };
    let faults = [Fault::Blocked, Fault::Loss, Fault::BlackHole];
    standings.are_both_good(test)
        && standings.tests_like(test).count() == 1
        && faults
            .into_iter()
            .any(|fault| standings.shows(test, fault) && !is_confirmed(fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_round_robin_all_meet_once_and_nobody_twice_in_a_round() {
        for count in 2..12 {
            let rounds = round_robin(count);
            assert_eq!(rounds.len(), count - 1 + count % 2);
            let mut met = BTreeSet::new();
            for pairs in &rounds {
                let nodes: BTreeSet<_> = pairs.iter().flatten().collect();
                assert_eq!(nodes.len(), 2 * pairs.len());
                assert!(nodes.iter().all(|node| **node < count));
                for [one, other] in pairs {
                    assert!(met.insert((one.min(other), one.max(other))));
                }
            }
            assert_eq!(met.len(), count * (count - 1) / 2);
        }
    }
}
