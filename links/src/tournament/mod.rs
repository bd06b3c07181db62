//! Finds the bad links of a cluster in a number of rounds that does not grow with it.
//!
//! 1. All nodes are paired at once, or else all pairs are played in a round-robin.
//! 2. The slowest pair is tested alone, which shows whether the pairs share a bottleneck.
//! 3. Each node of a bad pair is tried against good nodes, until it passes or fails twice. Meanwhile
//!    good nodes meet faster partners, so that their figures are their own.

mod conclusion;
mod pairing;
mod rematches;
mod standard;
mod standings;
mod test;

use std::collections::{BTreeSet, VecDeque};

pub use self::conclusion::{Conclusion, Unattributed};
pub use self::standings::Bottleneck;
use self::standings::Standings;
pub use self::test::{Fault, Pair, Port, Test};
use crate::transfer::Transfer;

/// In a cluster of up to this size, one bad node may be in every pair of a round.
const ROUND_ROBIN_UP_TO: usize = 4;
const MOST_TRIAL_ROUNDS: usize = 10;
/// If no node has passed by then, more rounds would tell no more.
const MOST_TRIAL_ROUNDS_WITHOUT_GOOD_NODE: usize = 2;
const MOST_ROUNDS_WITH_REMATCHES: usize = 2;

/// Pairs that are tested at the same time.
#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    /// The round's number, from 1.
    pub number: usize,
    pub purpose: Purpose,
    pub pairs: Vec<Pair>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The round was planned from the start, as one of this many.
    Survey(usize),
    Alone,
    Trial,
}

/// The state of a search. Its nodes are known by their indices.
pub struct Tournament {
    ports: Vec<Port>,
    is_present: Vec<bool>,
    tests: Vec<Test>,
    planned_rounds: VecDeque<Vec<Pair>>,
    rounds_played: usize,
    stage: Stage,
}

/// What follows the planned rounds.
#[derive(Clone, Copy)]
enum Stage {
    SlowestAlone,
    /// This holds the pair that has been tested alone.
    AnotherAlone(Pair),
    /// This holds how many rounds of trials have been played.
    Trials(usize),
}

impl Tournament {
    /// A tournament of nodes with these ports, of which there must be at least two.
    pub fn new(ports: Vec<Port>, has_all_pairs: bool) -> Self {
        let planned_rounds = if has_all_pairs || ports.len() <= ROUND_ROBIN_UP_TO {
            pairing::round_robin(ports.len())
        } else {
            vec![pairing::neighbours(&ports)]
        };
        Self {
            is_present: vec![true; ports.len()],
            ports,
            tests: Vec::new(),
            planned_rounds: planned_rounds.into(),
            rounds_played: 0,
            stage: Stage::SlowestAlone,
        }
    }

    /// The round to play next, unless all is known that can be.
    pub fn next_round(&mut self) -> Option<Round> {
        loop {
            let (purpose, mut pairs) = self.next_pairs()?;
            pairs.retain(|pair| pair.iter().all(|node| self.is_present[*node]));
            if !pairs.is_empty() {
                self.rounds_played += 1;
                return Some(Round {
                    number: self.rounds_played,
                    purpose,
                    pairs,
                });
            }
        }
    }

    /// Notes what each node of one of the pairs of `round` has sent to the other.
    pub fn record(&mut self, round: &Round, pair: Pair, sent: [Transfer; 2]) {
        self.tests.push(Test {
            pair,
            sent,
            round: round.number,
            is_alone: round.pairs.len() == 1,
        });
    }

    /// Takes out a node that can no longer be tested, and forgets its tests: it may have been failing.
    pub fn withdraw(&mut self, node: usize) {
        self.is_present[node] = false;
        self.tests.retain(|test| !test.pair.contains(&node));
    }

    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    pub fn conclusion(&self) -> Conclusion {
        Conclusion::of(&self.ports, &Standings::new(&self.ports, &self.tests))
    }

    fn next_pairs(&mut self) -> Option<(Purpose, Vec<Pair>)> {
        if let Some(pairs) = self.planned_rounds.pop_front() {
            let planned = self.rounds_played + 1 + self.planned_rounds.len();
            return Some((Purpose::Survey(planned), pairs));
        }
        let standings = Standings::new(&self.ports, &self.tests);
        match self.stage {
            Stage::SlowestAlone => {
                let pair = pairing::slowest(&standings);
                self.stage = pair.map_or(Stage::Trials(0), Stage::AnotherAlone);
                Some((Purpose::Alone, Vec::from_iter(pair)))
            }
            Stage::AnotherAlone(first) => {
                self.stage = Stage::Trials(0);
                let pair = pairing::typical_of_slow(&standings, first);
                Some((Purpose::Alone, Vec::from_iter(pair)))
            }
            Stage::Trials(played) => {
                let witness = pairing::witness_of_bottleneck(&standings);
                if let Some(pair) = witness.filter(|_| played > 0) {
                    return Some((Purpose::Alone, vec![pair]));
                }
                let is_hopeless =
                    !standings.has_good_node() && played >= MOST_TRIAL_ROUNDS_WITHOUT_GOOD_NODE;
                if played >= MOST_TRIAL_ROUNDS || is_hopeless {
                    return None;
                }
                self.stage = Stage::Trials(played + 1);
                let mut pairs = pairing::trials(&standings, &self.ports, &self.is_present);
                if standings.bottleneck.is_some() {
                    pairs = Vec::from_iter(pairing::next_alone(&standings, &pairs));
                } else if played < MOST_ROUNDS_WITH_REMATCHES {
                    let in_trials = BTreeSet::from_iter(pairs.concat());
                    let is_free = |node| self.is_present[node] && !in_trials.contains(&node);
                    pairs.extend(rematches::pairs(&standings, &self.ports, is_free));
                }
                (!pairs.is_empty()).then_some((Purpose::Trial, pairs))
            }
        }
    }
}
