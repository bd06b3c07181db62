//! What the tests so far show of each node. All of it is worked out anew after each round, since a
//! later test can raise what is expected.
//!
//! A node is *good* once it has had a test without a fault, at the speed that is expected of it.
//! A fault is a node's own once it has shown
//! against two good partners.

use std::collections::BTreeSet;

use super::standard::expected_rates;
use super::test::{Fault, Port, Test};
use crate::transfer::{LOSSY_FROM, SLOW_UNDER};

/// The faults that a test can show.
pub(super) const FAULTS_OF_TESTS: [Fault; 4] =
    [Fault::Blocked, Fault::Slow, Fault::Loss, Fault::BlackHole];

/// A way is to blame if it carries less than this share of what both of its ends have shown.
const SLOW_WAY_UNDER: f64 = 0.5;

/// Many pairs were slow together, and one of them was not when it ran alone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bottleneck {
    pub slow_pairs: usize,
    pub together_bytes_per_s: f64,
    pub alone_bytes_per_s: f64,
}

pub(super) struct Standings<'a> {
    pub(super) tests: &'a [Test],
    /// For each node, the indices of its tests.
    tests_by_node: Vec<Vec<usize>>,
    /// For each node, in bytes a second.
    pub(super) expected: Vec<f64>,
    pub(super) bottleneck: Option<Bottleneck>,
    is_good: Vec<bool>,
    good_nodes: usize,
}

/// The most that a node has shown in any test, in bytes a second.
#[derive(Clone, Copy, Default)]
pub(super) struct Proven {
    pub(super) send: f64,
    pub(super) receive: f64,
}

/// Whether so many of all pairs are too many to blame their own nodes without a closer look.
pub(super) fn are_many(some: usize, all: usize) -> bool {
    some >= 2 && some * 10 >= all
}

impl<'a> Standings<'a> {
    pub(super) fn new(ports: &[Port], tests: &'a [Test]) -> Self {
        let mut standings = Self {
            tests,
            tests_by_node: vec![Vec::new(); ports.len()],
            expected: expected_rates(ports, tests),
            bottleneck: None,
            is_good: vec![false; ports.len()],
            good_nodes: 0,
        };
        for (index, test) in tests.iter().enumerate() {
            for node in test.pair {
                standings.tests_by_node[node].push(index);
            }
        }
        let mut alone = tests.iter().filter(|test| test.is_alone);
        let shown = alone.find_map(|test| Some((test, standings.bottleneck_shown_by(test)?)));
        if let Some((test, bottleneck)) = shown {
            standings.bottleneck = Some(bottleneck);
            // What most nodes have had says nothing of their own links then.
            let slower_port = (&ports[test.pair[0]]).min(&ports[test.pair[1]]);
            for (port, expected) in ports.iter().zip(&mut standings.expected) {
                if port == slower_port {
                    *expected = expected.max(bottleneck.alone_bytes_per_s);
                }
            }
        }
        for test in tests {
            for node in test.pair {
                standings.is_good[node] |= standings.clears(test, node);
            }
        }
        standings.good_nodes = standings.is_good.iter().filter(|is_good| **is_good).count();
        standings
    }

    pub(super) fn is_good(&self, node: usize) -> bool {
        self.is_good[node]
    }

    pub(super) fn has_good_node(&self) -> bool {
        self.good_nodes > 0
    }

    pub(super) fn are_both_good(&self, test: &Test) -> bool {
        test.pair.iter().all(|node| self.is_good(*node))
    }

    pub(super) fn tests_of(&self, node: usize) -> impl Iterator<Item = &'a Test> {
        let tests = self.tests;
        self.tests_by_node[node]
            .iter()
            .map(move |index| &tests[*index])
    }

    /// All tests of the same two nodes, `test` among them.
    pub(super) fn tests_like(&self, test: &Test) -> impl Iterator<Item = &'a Test> {
        self.tests_of(test.pair[0])
            .filter(|other| other.is_of(test.pair))
    }

    pub(super) fn tests_with_good_partners(&self, node: usize) -> impl Iterator<Item = &'a Test> {
        self.tests_of(node)
            .filter(move |test| self.is_good(test.partner_of(node)))
    }

    /// The slower direction's rate, as a share of what is expected of the slower port.
    pub(super) fn share_of_expected(&self, test: &Test) -> Option<f64> {
        let expected = self.expected_of(test);
        Some(test.least_rate()? / expected).filter(|_| expected > 0.0)
    }

    pub(super) fn expected_of(&self, test: &Test) -> f64 {
        self.expected[test.pair[0]].min(self.expected[test.pair[1]])
    }

    pub(super) fn is_under_expected(&self, test: &Test) -> bool {
        self.share_of_expected(test)
            .is_some_and(|share| share < SLOW_UNDER)
    }

    pub(super) fn shows(&self, test: &Test, fault: Fault) -> bool {
        match fault {
            Fault::Blocked => test.figures().count() < test.sent.len(),
            Fault::Slow => self.is_under_expected(test) && !self.is_excused(test),
            Fault::Loss => test.figures().any(|figures| figures.loss >= LOSSY_FROM),
            Fault::BlackHole => test.figures().any(|figures| figures.is_black_hole),
            Fault::OddMtu => false,
        }
    }

    pub(super) fn is_clean(&self, test: &Test) -> bool {
        !FAULTS_OF_TESTS.iter().any(|fault| self.shows(test, *fault))
    }

    /// The faults that are the node's own.
    pub(super) fn own_faults(&self, node: usize) -> Vec<Fault> {
        if self.is_good(node) {
            return Vec::new();
        }
        let is_own = |fault: &Fault| {
            let tests = self.tests_with_good_partners(node);
            let sightings =
                tests.filter(|test| self.shows(test, *fault) && !self.has_slow_way(test));
            let partners = sightings.map(|test| test.partner_of(node));
            // With one partner alone, the way between the two could be to blame.
            BTreeSet::from_iter(partners).len() >= 2
        };
        FAULTS_OF_TESTS.into_iter().filter(is_own).collect()
    }

    /// Whether the two good nodes of `test` have shown `fault` in each of two tests or more.
    pub(super) fn is_fault_of_way(&self, test: &Test, fault: Fault) -> bool {
        self.are_both_good(test)
            && self.shows(test, fault)
            && self.tests_like(test).count() >= 2
            && self.tests_like(test).all(|other| self.shows(other, fault))
    }

    /// A test that a slower partner or a bottleneck has held back does not clear `node`.
    pub(super) fn clears(&self, test: &Test, node: usize) -> bool {
        self.is_clean(test) && test.least_rate() >= Some(self.expected[node] * SLOW_UNDER)
    }

    pub(super) fn has_failed(&self, node: usize) -> bool {
        self.tests_of(node).any(|test| !self.is_clean(test))
    }

    /// Whether the node has neither been cleared nor failed a test.
    pub(super) fn is_unchecked(&self, node: usize) -> bool {
        !self.is_good(node) && !self.has_failed(node)
    }

    pub(super) fn proven(&self, node: usize) -> Proven {
        let mut proven = Proven::default();
        for test in self.tests_of(node) {
            if let Some(sent) = test.sent_by(node) {
                proven.send = proven.send.max(sent.bytes_per_s);
            }
            if let Some(received) = test.received_by(node) {
                proven.receive = proven.receive.max(received.bytes_per_s);
            }
        }
        proven
    }

    /// Whether a direction of `test` was far slower than its sender and its receiver have each been
    /// with others. Such a test tells of neither node.
    pub(super) fn has_slow_way(&self, test: &Test) -> bool {
        test.pair.into_iter().any(|sender| {
            let receiver = test.partner_of(sender);
            let possible = self.proven(sender).send.min(self.proven(receiver).receive);
            let limit = possible.min(self.expected_of(test)) * SLOW_WAY_UNDER;
            test.sent_by(sender)
                .is_some_and(|sent| sent.bytes_per_s < limit)
        })
    }

    /// Behind a bottleneck, slowness counts only for pairs that have been slow in a test alone.
    fn is_excused(&self, test: &Test) -> bool {
        self.bottleneck.is_some() && !self.tests_like(test).any(|other| self.is_slow_alone(other))
    }

    fn is_slow_alone(&self, test: &Test) -> bool {
        test.is_alone && self.is_under_expected(test)
    }

    fn bottleneck_shown_by(&self, alone: &Test) -> Option<Bottleneck> {
        let alone_bytes_per_s = alone.least_rate()?;
        let is_held_back = |test: &&Test| {
            let is_comparable = self.expected_of(test) >= self.expected_of(alone);
            is_comparable
                && test
                    .least_rate()
                    .is_some_and(|rate| rate < alone_bytes_per_s * SLOW_UNDER)
        };
        let together = self
            .tests_like(alone)
            .filter(|test| !test.is_alone)
            .find(is_held_back)?;

        let in_same_round = || {
            self.tests
                .iter()
                .filter(|test| test.round == together.round)
        };
        let slow_pairs = in_same_round().filter(is_held_back).count();
        are_many(slow_pairs, in_same_round().count()).then_some(Bottleneck {
            slow_pairs,
            together_bytes_per_s: together.least_rate()?,
            alone_bytes_per_s,
        })
    }
}
